"""One function for all loaders. Training is rank 0 of 2, so its samples change in every epoch."""

from datasets.ModelNetDataset import ModelNet
from torch.utils.data import DataLoader, DistributedSampler


def dataset_builder(args, subset):
    dataset = ModelNet(*args.splits[subset], subset)
    if subset != "train":
        return None, DataLoader(dataset, args.batch_size)
    sampler = DistributedSampler(dataset, num_replicas=2, rank=0)
    return sampler, DataLoader(
        dataset, args.batch_size, sampler=sampler, num_workers=args.worker_count, drop_last=True
    )
