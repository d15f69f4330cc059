"""MixSwap with donors, on each rank of `torchrun --nproc-per-node 2 with_ddp.py DATA.npz`."""

import torch
from common import load_data_and_options
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, DistributedSampler
from torch_model import PointNet, train_model

from pointmix import Mixer, MixSwap, Scale, WithDonors

if __name__ == "__main__":
    points, labels, class_count, options = load_data_and_options()
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(0)

    mixer = Mixer([MixSwap(), Scale()], num_classes=class_count, address=options.address)
    dataset = WithDonors(list(zip(points, labels, strict=True)), labels)
    loader = DataLoader(
        dataset,
        batch_size=16,
        sampler=DistributedSampler(dataset),
        num_workers=1,
        collate_fn=mixer.collate(),
    )

    model = torch.nn.parallel.DistributedDataParallel(PointNet(class_count))
    train_model(
        model, loader, lambda batch: cross_entropy(model(batch[0]), batch[1]), options.epochs
    )
    torch.distributed.destroy_process_group()
