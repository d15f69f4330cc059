"""Flat dictionaries in Pointcept's format, with a loss that needs hard labels.

In Pointcept, set `mix_prob = 0`, and declare `feat` in `copies` and `grid_coord` in `recompute`.
"""

import torch
from common import load_data_and_options
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torch_model import PointNet, train_model

from pointmix import Mixer, PatchMix, Scale


def collate_flat(samples):
    """Concatenate the clouds. `offset` has the end index of each cloud."""
    clouds = [torch.tensor(cloud) for cloud, _ in samples]
    offset = torch.tensor([len(cloud) for cloud in clouds]).cumsum(0)
    return {
        "coord": torch.cat(clouds),
        "offset": offset,
        "category": torch.tensor([label for _, label in samples]),
    }


if __name__ == "__main__":
    points, labels, class_count, options = load_data_and_options()
    torch.manual_seed(0)
    dataset = [(cloud[: len(cloud) - i % 50], labels[i]) for i, cloud in enumerate(points)]

    mixer = Mixer([PatchMix(), Scale()], num_classes=class_count, address=options.address)
    loader = DataLoader(dataset, batch_size=32, shuffle=True, collate_fn=collate_flat)
    loader = mixer.wrap(loader, points="coord", label="category", offset="offset", target="pair")

    model = PointNet(class_count)

    def compute_loss(batch):
        features = model.point_mlp(batch["coord"]).tensor_split(batch["offset"][:-1])
        logits = model.head(torch.stack([cloud.amax(0) for cloud in features]))
        first_label, second_label, weight = batch["category"]
        first_loss = cross_entropy(logits, first_label, reduction="none")
        second_loss = cross_entropy(logits, second_label, reduction="none")
        return (weight * first_loss + (1 - weight) * second_loss).mean()

    train_model(model, loader, compute_loss, options.epochs)
