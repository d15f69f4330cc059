"""A dataset that transforms a copy of each stored sample."""

from copy import deepcopy

from .transform import Compose


class Dataset:
    def __init__(self, splits, split, transform):
        self.data_list, self.transform = splits[split], Compose(transform)

    def __len__(self):
        return len(self.data_list)

    def __getitem__(self, index):
        return self.transform(deepcopy(self.data_list[index]))
