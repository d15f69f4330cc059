"""Stored clouds with normals, which each read normalizes in place."""

import warnings

import numpy as np

from tests.porting.components import normalize_cloud as pc_normalize

# fmt: off
warnings.filterwarnings('ignore')
# fmt: on


class ModelNetDataLoader:
    def __init__(self, clouds, labels, channel_count):
        self.clouds, self.labels = clouds.copy(), labels.astype(np.int32)
        self.channel_count = channel_count

    def __len__(self):
        return len(self.clouds)

    def __getitem__(self, index):
        point_set = self.clouds[index]
        point_set[:, 0:3] = pc_normalize(point_set[:, 0:3])
        return point_set[:, : self.channel_count], self.labels[index]
