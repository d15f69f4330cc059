"""The teacher and the divider against network-free baselines, with less noise than training runs.

    python -m benchmarks.networks TRAIN RUN PARTS [BUNDLE ...]

RUN is the directory of a baseline transformer that `pointmix evaluate` trained on TRAIN, without
mixed clouds. It is the reference classifier for the mixed clouds here. PARTS is an npz file with
`points`, `labels` and per-point `parts`.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from tabulate import tabulate

from pointmix import Mixer, MixSwap, PatchMix
from pointmix_export.classifiers import build_small_transformer
from pointmix_export.training.data import LabeledClouds
from pointmix_runtime.datasets import read_dataset

TEMPERATURES = 1, 2, 3, 5
SLICE_AXES = {"horizontal": 2, "vertical": 0}  # the axis along which each divides a cloud


class ReferenceClassifier:
    """The baseline transformer, and the clouds that it was trained on."""

    def __init__(self, training_path, run_directory):
        dataset = read_dataset(training_path)
        self.training = LabeledClouds.from_clouds(dataset.clouds, dataset.labels, 1024)
        self.class_count = len(dataset.class_names)
        self.network = build_small_transformer(self.class_count).eval()
        state = load_file(run_directory / "state.safetensors")
        prefix = "network/classifier."
        self.network.load_state_dict(
            {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
        )

    def mix_training_clouds(self, step, bundle=None):
        with Mixer(step, num_classes=self.class_count, bundle=bundle) as mixer:
            return mixer(self.training.points, self.training.labels, key=0)

    @torch.no_grad()
    def compute_logits(self, points):
        batches = torch.from_numpy(points).split(8)
        return torch.cat([self.network(batch) for batch in batches]).numpy()

    def compute_mixed_accuracy(self, step, bundle):
        """Return the fraction of mixed clouds that it assigns to the base cloud's class."""
        logits = self.compute_logits(self.mix_training_clouds(step, bundle).points)
        return np.mean(logits.argmax(1) == self.training.labels)


def measure_label_errors(classifier, bundles):
    """Yield table rows: a name, then the RMS error of the label weights at each temperature.

    The reference is the classifier's probability of `label_a`, relative to both mixed classes.
    """
    # The labels do not change the points, so all rows share this mix's logits.
    linear = classifier.mix_training_clouds(PatchMix(prob=1, labels="linear"))
    rows = np.flatnonzero(linear.label_a != linear.label_b)
    logits = classifier.compute_logits(linear.points)
    log_odds = logits[rows, linear.label_a[rows]] - logits[rows, linear.label_b[rows]]
    reference_weights = 1 / (1 + np.exp(-log_odds))

    def compute_rms_error(mixed):
        return np.sqrt(np.mean(np.square(mixed.weight[rows] - reference_weights)))

    yield "linear", *[compute_rms_error(linear)] * len(TEMPERATURES)
    for name, bundle in bundles.items():
        steps = (PatchMix(prob=1, temperature=temperature) for temperature in TEMPERATURES)
        mixes = (classifier.mix_training_clouds(step, bundle) for step in steps)
        yield name, *map(compute_rms_error, mixes)


def compute_part_agreement(divisions, parts, labels):
    """Return the fraction of points whose part is the most common in their class and division."""
    counts = np.zeros((labels.max() + 1, divisions.max() + 1, parts.max() + 1))
    np.add.at(counts, (labels[:, None], divisions, parts), 1)
    return counts.max(2).sum() / counts.sum()


def measure_divisions(classifier, bundles, parts_path):
    """Yield table rows: a name, the accuracy without and with alignment, and the part agreement."""
    with np.load(parts_path) as arrays:
        points, parts, labels = arrays["points"], arrays["parts"], arrays["labels"]
    points = points.astype(np.float32)
    axis_thirds = points.argsort(1).argsort(1) * 3 // points.shape[1]  # (B, N, 3), from 0 to 2

    def measure_row(name, division_mode, bundle, divisions):
        steps = (MixSwap(prob=1, divisions=division_mode, align=align) for align in ("none", "up"))
        accuracies = [classifier.compute_mixed_accuracy(step, bundle) for step in steps]
        return name, *accuracies, compute_part_agreement(divisions, parts, labels)

    single_division = np.zeros_like(axis_thirds[..., 0])
    yield "undivided", None, None, compute_part_agreement(single_division, parts, labels)
    for name, axis in SLICE_AXES.items():
        yield measure_row(name, name, None, axis_thirds[..., axis])
    for name, bundle in bundles.items():
        divisions = Mixer([], num_classes=1, bundle=bundle).analyze(points).divisions
        yield measure_row(name, "learned", bundle, divisions)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "run", "parts"):
        parser.add_argument(name, type=Path)
    parser.add_argument("bundles", nargs="*", type=Path)
    arguments = parser.parse_args()
    classifier = ReferenceClassifier(arguments.train, arguments.run)
    bundles = {"starter": None} | {str(path): path for path in arguments.bundles}
    headers = "label error", *(f"temperature {temperature}" for temperature in TEMPERATURES)
    print(tabulate(measure_label_errors(classifier, bundles), headers, "github", ".3f"), end="\n\n")
    headers = "divisions", "swaps recognized", "with align=up", "agreement with parts"
    rows = measure_divisions(classifier, bundles, arguments.parts)
    print(tabulate(rows, headers, "github", ".1%"))


if __name__ == "__main__":
    main()
