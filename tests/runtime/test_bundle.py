"""Opening bundles: the starter, and damaged ones."""

import shutil

import pytest

from pointmix import BundleError, Mixer, PatchMix
from pointmix_export.training.collapse import compute_well_divided_fraction
from pointmix_runtime.bundle import STARTER_DIRECTORY


def test_starter_is_small_and_logs_its_origin(caplog):
    assert sum(path.stat().st_size for path in STARTER_DIRECTORY.iterdir()) < 5e6
    with caplog.at_level("INFO", "pointmix"):
        description = Mixer([], num_classes=1).describe()
    assert (
        description.groups,
        description.group_size,
        description.divisions,
        description.teacher_origin,
    ) == (
        64,
        32,
        3,
        "starter",
    )
    assert "pointmix fit" in caplog.text


@pytest.mark.parametrize("axes", [[0, 1, 2], [1, 2, 0]], ids=["z up", "y up"])
def test_starter_divides_modelnet(modelnet, axes):
    divisions = Mixer([], num_classes=1).analyze(modelnet[0][..., axes]).divisions
    assert compute_well_divided_fraction(divisions, 3) >= 0.9


@pytest.mark.parametrize(
    ("filename", "corrupt", "message"),
    [
        (
            "teacher.onnx",
            lambda data: data[:-1],
            "teacher.onnx is missing or differs from its checksum",
        ),
        ("manifest.json", lambda data: data[:50], "not a manifest"),
        ("manifest.json", lambda data: data.replace(b'"format": 1', b'"format": 2'), "upgrade"),
        (
            "manifest.json",
            lambda data: data.replace(b'"group_size": 32', b'"group_size": 5000'),
            "exceed",
        ),
    ],
)
def test_damaged_bundle_is_rejected(tmp_path, batch, filename, corrupt, message):
    path = shutil.copytree(STARTER_DIRECTORY, tmp_path / "bundle") / filename
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(BundleError, match=message):
        Mixer(PatchMix(prob=1), num_classes=4, bundle=path.parent)(*batch)


def test_directory_without_manifest_is_rejected(tmp_path):
    with pytest.raises(BundleError, match=f"{tmp_path} is not a bundle"):
        Mixer([], num_classes=1, bundle=tmp_path)
