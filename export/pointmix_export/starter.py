"""Training the starter bundle: `python -m pointmix_export.starter`."""

from pointmix_runtime.bundle import STARTER_DIRECTORY, STARTER_ORIGIN
from pointmix_runtime.shapes import CLASS_NAMES, generate_shapes

from .training.data import LabeledClouds
from .training.fit import FitSettings, fit_bundle


def main() -> None:
    training = LabeledClouds(*generate_shapes(400 * len(CLASS_NAMES), seed=1, random_pose=True))
    validation = LabeledClouds(*generate_shapes(50 * len(CLASS_NAMES), seed=2, random_pose=True))
    fit_bundle(
        training,
        STARTER_DIRECTORY,
        FitSettings(epochs=12, origin=STARTER_ORIGIN),
        validation,
        overwrite=True,
    )


if __name__ == "__main__":
    main()
