"""Writers of small datasets, for the tests of `read_dataset`."""

import h5py
import numpy as np

POINTS = np.random.default_rng(0).normal(size=(4, 9, 3)).astype(np.float32)


def write_clouds(root, *names):
    """Write each named file as a cloud whose x coordinate is its index in `names`."""
    for index, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{index} 0.5 0\n{index} 1.5 1\n")
    return root


def get_classes_by_file(dataset):
    """Return the class name of each cloud, by the file index that `write_clouds` stored."""
    pairs = zip(dataset.clouds, dataset.labels, strict=True)
    return {int(cloud[0, 0]): dataset.class_names[label] for cloud, label in pairs}


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
