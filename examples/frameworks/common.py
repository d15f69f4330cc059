"""The command line of these examples: `python EXAMPLE.py DATA.npz [--address HOST:PORT]`."""

import argparse

import numpy as np


def load_data_and_options():
    """Return (S, N, 3) float32 points, (S,) int64 labels, the class count and the options."""
    parser = argparse.ArgumentParser()
    parser.add_argument("data", help="an .npz file with the arrays points and labels")
    parser.add_argument("--address", default="127.0.0.1:50051")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    with np.load(options.data) as data:
        points, labels = data["points"].astype(np.float32), data["labels"].astype(np.int64)
    return points, labels, int(labels.max()) + 1, options
