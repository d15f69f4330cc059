"""Semantic segmentation with Mix3D, on a loader that has its own `collate_fn`.

Each scene is an object on a noisy floor, and each point is labeled as floor (0) or object (1).
"""

import torch
from common import load_data_and_options
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from torch_model import train_model

from pointmix import Flip, Mix3D, Mixer, WithDonors


def build_scene(cloud):
    floor = torch.randn(100, 3) * torch.tensor([1, 1, 0.01])
    raised_cloud = torch.tensor(cloud - [0, 0, cloud[:, 2].min() - 0.1], dtype=torch.float32)
    coord = torch.cat([floor, raised_cloud])
    return {"coord": coord, "segment": (torch.arange(len(coord)) >= len(floor)).long()}


def collate_flat(samples):
    """Concatenate each field. `offset` has the end index of each scene."""
    batch = {name: torch.cat([sample[name] for sample in samples]) for name in samples[0]}
    return batch | {"offset": torch.tensor([len(sample["coord"]) for sample in samples]).cumsum(0)}


if __name__ == "__main__":
    points, _, _, options = load_data_and_options()
    torch.manual_seed(0)
    dataset = WithDonors([build_scene(cloud) for cloud in points[:32]])

    mixer = Mixer([Flip(), Mix3D(frame="keep")], address=options.address)
    loader = DataLoader(dataset, batch_size=2, shuffle=True, collate_fn=mixer.collate(collate_flat))

    model = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 2))

    def compute_loss(batch):
        return cross_entropy(model(batch["coord"]), batch["segment"])

    train_model(model, loader, compute_loss, options.epochs)
