"""Hugging Face datasets: mix when collating. `Dataset.map` would cache one mix for all epochs."""

import datasets
import torch
from common import load_data_and_options
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torch_model import PointNet, train_model

from pointmix import Mixer, PatchMix, Scale

if __name__ == "__main__":
    points, labels, class_count, options = load_data_and_options()
    torch.manual_seed(0)
    features = datasets.Features(
        xyz=datasets.Array2D(points.shape[1:], "float32"), y=datasets.Value("int64")
    )
    dataset = datasets.Dataset.from_dict({"xyz": points, "y": labels}, features)
    dataset = dataset.with_format("torch")

    mixer = Mixer([PatchMix(), Scale()], num_classes=class_count, address=options.address)
    loader = DataLoader(
        dataset, batch_size=32, shuffle=True, collate_fn=mixer.collate(points="xyz", label="y")
    )

    model = PointNet(class_count)
    train_model(
        model, loader, lambda batch: cross_entropy(model(batch["xyz"]), batch["y"]), options.epochs
    )
