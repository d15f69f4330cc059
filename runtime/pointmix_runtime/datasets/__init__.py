"""Readers of point clouds, meshes and datasets. Each format's library is imported on first use."""

from .dataset import Dataset, read_dataset

__all__ = ["Dataset", "read_dataset"]
