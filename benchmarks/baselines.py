"""Baseline implementations, written from the papers and as fast as their procedures allow."""

import fpsample
import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist


def extract_patches_with_torch(points, patch_count=64, patch_size=32):
    """Return (B, G, K) point indices, by farthest-point sampling and a neighbor search."""
    points = torch.from_numpy(points)
    planar, rows = points.mT.contiguous(), torch.arange(len(points))
    min_distances = torch.full(points.shape[:2], torch.inf)
    centers = [points[:, 0]]
    for _ in range(patch_count - 1):
        squared_distances = (planar - centers[-1][:, :, None]).square().sum(1)
        min_distances = torch.minimum(min_distances, squared_distances)
        centers.append(points[rows, min_distances.argmax(1)])
    distances = torch.cdist(torch.stack(centers, 1), points)
    return distances.topk(patch_size, largest=False, sorted=False).indices


def extract_patches_with_fpsample(points, patch_count=64, patch_size=32):
    """Return each cloud's (G, K) point indices, by fpsample and SciPy's k-d tree."""
    patches = []
    for cloud in points:
        centers = cloud[fpsample.fps_sampling(cloud, patch_count, 0)]
        patches.append(cKDTree(cloud, balanced_tree=False).query(centers, patch_size)[1])
    return patches


def apply_published_patch_mix(patches, centers, scores, labels, class_count, rng):
    """PointPatchMix on stored (B, G, K, 3) patches, (B, G, 3) centers and (B, G) scores."""
    cloud_count, patch_count = scores.shape
    rows, partners = np.arange(cloud_count), rng.permutation(cloud_count)
    matches = np.stack(
        [linear_sum_assignment(cdist(centers[a], centers[b]))[1] for a, b in enumerate(partners)]
    )
    ranks = rng.random((cloud_count, patch_count)).argsort(1)
    is_replaced = ranks < max(1, int(patch_count * rng.beta(1.5, 1.5)))
    source_clouds = np.where(is_replaced, partners[:, None], rows[:, None])
    source_patches = np.where(is_replaced, matches, np.arange(patch_count))
    soft_labels = np.zeros((cloud_count, class_count), np.float32)
    source_scores = scores[source_clouds, source_patches]
    soft_labels[rows, labels] += (source_scores * ~is_replaced).sum(1)
    soft_labels[rows, labels[partners]] += (source_scores * is_replaced).sum(1)
    return patches[source_clouds, source_patches].reshape(cloud_count, -1, 3), soft_labels


def apply_published_mix_swap(points, divisions, groups, rng):
    """Point MixSwap on stored (B, N) divisions, for (B / R, R) `groups` of same-class clouds."""
    point_count, division_count = points.shape[1], groups.shape[1]
    division_order, output = rng.permutation(division_count), np.empty_like(points)
    for group in groups:
        for shift, row in enumerate(group):
            pool = np.concatenate(
                [
                    points[cloud][divisions[cloud] == division_order[(i - shift) % division_count]]
                    for i, cloud in enumerate(group)
                ]
            )
            indices = rng.permutation(len(pool))
            is_enough = len(pool) >= point_count
            output[row] = pool[
                indices[:point_count] if is_enough else np.resize(indices, point_count)
            ]
    return output


def compute_optimal_matching_cost(first_cloud, second_cloud):
    """Return the least summed distance of a one-to-one matching between two clouds."""
    costs = cdist(first_cloud, second_cloud)
    return costs[linear_sum_assignment(costs)].sum()
