"""Train a small PointNet on batches that a pointmix server mixes.

pointmix serve &
python examples/train_pytorch.py ModelNet40/
python examples/train_pytorch.py train.npz test.npz
"""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, random_split

from pointmix import Mixer, PatchMix, Scale, Translate
from pointmix.torch import PointCloudDataset, soft_accuracy, soft_cross_entropy


def load_datasets(train_path, test_path, point_count):
    """Return the training data, the test data and the number of classes."""
    # The model gets every cloud in the unit sphere, wherever it is and whatever its size.
    options = {"num_points": point_count, "frame": "normalize"}
    dataset = PointCloudDataset(train_path, **options)
    options["class_names"] = dataset.class_names
    test_dataset = PointCloudDataset(test_path, **options) if test_path else dataset
    if len(test_dataset.splits) > 1:
        split = test_dataset.splits[-1]  # "test", or else "val"
        test_dataset = PointCloudDataset(test_path or train_path, split=split, **options)
    if test_dataset is dataset:
        if torch.is_tensor(dataset[0][1]):
            raise SystemExit("the clouds of a mixed file share points; pass separate test data")
        print("no test data: holding out 20% of the clouds")
        return *random_split(dataset, [0.8, 0.2]), dataset.num_classes
    return dataset, test_dataset, dataset.num_classes


def build_pointnet(class_count):
    def make_layer(in_channels, out_channels):
        return nn.Conv1d(in_channels, out_channels, 1), nn.BatchNorm1d(out_channels), nn.ReLU()

    backbone = (
        *make_layer(3, 32),
        *make_layer(32, 64),
        *make_layer(64, 128),
        nn.AdaptiveMaxPool1d(1),
        nn.Flatten(),
    )
    return nn.Sequential(*backbone, nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, class_count))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", help="a directory or file that the pointmix commands read")
    parser.add_argument("test", nargs="?", help="default: the test split, or 20%% of the clouds")
    parser.add_argument("--address", default="127.0.0.1:50051")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--points", type=int, default=1024, help="points in each cloud")
    args = parser.parse_args()
    torch.manual_seed(0)
    train_dataset, test_dataset, class_count = load_datasets(args.train, args.test, args.points)

    mixer = Mixer([PatchMix(), Scale(), Translate()], num_classes=class_count, address=args.address)
    loader = DataLoader(
        train_dataset,
        batch_size=32,
        shuffle=True,
        num_workers=2,
        persistent_workers=True,
        collate_fn=mixer.collate(),
    )

    model = build_pointnet(class_count)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, args.epochs * len(loader))
    for epoch in range(args.epochs):
        loss_sum = 0.0
        for points, soft_labels in loader:
            loss = soft_cross_entropy(model(points.mT), soft_labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
            loss_sum += loss.item()
        print(f"epoch {epoch + 1}: loss {loss_sum / len(loader):.3f}")

    model.eval()
    correct_count = 0
    with torch.no_grad():
        for points, labels in DataLoader(test_dataset, batch_size=32):
            correct_count += soft_accuracy(model(points.mT), labels, reduction="sum").item()
    print(f"test accuracy {correct_count / len(test_dataset):.1%}")


if __name__ == "__main__":
    main()
