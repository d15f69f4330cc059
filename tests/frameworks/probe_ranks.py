"""Prints CRC-32s of a batch as this rank mixes it: without workers, forked and spawned."""

import os
import sys
import zlib

import numpy as np
import torch
from torch.utils.data import DataLoader

from pointmix import Mixer, PatchMix

if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    del os.environ["RANK"]  # so that the rank can come only from the process group
    dataset = list(zip(np.random.default_rng(0).random((4, 99, 3)), range(4), strict=True))
    for seed, start_method in enumerate((None, "fork", "spawn")):
        torch.manual_seed(seed)
        collate = Mixer(PatchMix(prob=1), num_classes=4, address=sys.argv[1]).collate()
        [(points, _)] = DataLoader(
            dataset,
            4,
            collate_fn=collate,
            num_workers=1 if start_method else 0,
            multiprocessing_context=start_method,
        )
        print(zlib.crc32(points.numpy()))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
