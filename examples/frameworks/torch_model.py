"""A tiny PointNet and a training loop, for the PyTorch examples."""

import torch
from torch import nn


class PointNet(nn.Module):
    def __init__(self, class_count):
        super().__init__()
        self.point_mlp = nn.Sequential(nn.Linear(3, 32), nn.ReLU(), nn.Linear(32, 64))
        self.head = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, class_count))

    def forward(self, points):
        return self.head(self.point_mlp(points).amax(1))


def train_model(model, loader, compute_loss, epoch_count):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for epoch in range(epoch_count):
        if hasattr(getattr(loader, "sampler", None), "set_epoch"):
            loader.sampler.set_epoch(epoch)
        losses = []
        for batch in loader:
            loss = compute_loss(batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        # One write that includes the newline, so that lines from different ranks do not interleave.
        print(f"epoch {epoch + 1}: loss {sum(losses) / len(losses):.3f}\n", end="", flush=True)
