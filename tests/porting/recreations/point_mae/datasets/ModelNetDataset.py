"""Nested samples, from stored clouds that each read normalizes in place."""

import warnings

import numpy as np
import torch

from tests.porting.components import draw_permutation
from tests.porting.components import normalize_cloud as pc_normalize

# fmt: off
warnings.filterwarnings('ignore')
# fmt: on


class ModelNet:
    def __init__(self, clouds, labels, subset):
        self.clouds, self.labels, self.subset = clouds.copy(), labels.astype(np.int32), subset

    def __len__(self):
        return len(self.clouds)

    def __getitem__(self, index):
        point_set = self.clouds[index]
        point_set[:, 0:3] = pc_normalize(point_set[:, 0:3])
        if self.subset == "train":
            point_set = point_set[draw_permutation(len(point_set))]
        return "taxonomy", f"model-{index}", (torch.tensor(point_set[:, :3]), self.labels[index])
