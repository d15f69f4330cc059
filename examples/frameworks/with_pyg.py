"""PyTorch Geometric: its loader ignores `collate_fn`, so wrap it. Build edges after mixing."""

import torch
from common import load_data_and_options
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import global_max_pool
from torch_model import PointNet, train_model

from pointmix import Mixer, PatchMix, Scale

if __name__ == "__main__":
    points, labels, class_count, options = load_data_and_options()
    torch.manual_seed(0)
    dataset = [
        Data(pos=torch.tensor(cloud), y=torch.tensor([label]))
        for cloud, label in zip(points, labels, strict=True)
    ]

    mixer = Mixer([PatchMix(), Scale()], num_classes=class_count, address=options.address)
    loader = mixer.wrap(DataLoader(dataset, batch_size=32, shuffle=True))

    model = PointNet(class_count)

    def compute_loss(batch):
        pooled = global_max_pool(model.point_mlp(batch.pos), batch.batch)
        return torch.nn.functional.cross_entropy(model.head(pooled), batch.y)

    train_model(model, loader, compute_loss, options.epochs)
