"""Transforms of a dictionary of NumPy arrays, which a config lists by name."""

from functools import partial

import numpy as np
import torch

from tests.porting.components import draw_permutation, draw_uniform, normalize_cloud


def normalize_coordinates(sample):
    return sample | {"coord": normalize_cloud(sample["coord"])}


def scale_randomly(sample, low, high, factor_count):
    sample["coord"] *= draw_uniform(low, high, factor_count)
    return sample


def shift_randomly(sample, limit):
    sample["coord"] += draw_uniform(-limit, limit, 3)
    return sample


def sample_grid(sample, grid_size):
    """Keep one random point of each voxel."""
    voxels = np.floor(sample["coord"].astype(np.float64) / grid_size).astype(np.int64)
    sample["grid_coord"] = voxels - voxels.min(0)
    order = draw_permutation(len(voxels))
    indices = order[np.unique(voxels[order], axis=0, return_index=True)[1]]
    return {key: value if key == "category" else value[indices] for key, value in sample.items()}


def collect_fields(sample, keys, feat):
    fields = {key: sample[key] for key in keys}
    fields |= {"feat": np.hstack([sample[key] for key in feat]), "offset": [len(sample["coord"])]}
    return {key: torch.tensor(value) for key, value in fields.items()}


TRANSFORMS = {
    "NormalizeCoord": normalize_coordinates,
    "RandomScale": scale_randomly,
    "RandomShift": shift_randomly,
    "GridSample": sample_grid,
    "Collect": collect_fields,
}


class Compose:
    def __init__(self, configs):
        options = [dict(config) for config in configs]
        self.functions = [partial(TRANSFORMS[each.pop("type")], **each) for each in options]

    def __call__(self, sample):
        for function in self.functions:
            sample = function(sample)
        return sample
