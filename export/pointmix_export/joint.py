"""Feature-level MixSwap as published: the divisions are learned jointly with the classifier."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput
from pointmix_proto.steps import MixSwap
from pointmix_proto.validation import validate_float, validate_int
from pointmix_runtime.analysis.types import CanonicalClouds, Partition
from pointmix_runtime.kernels.source_indices import unpack_source_indices
from pointmix_runtime.mixing.methods.mix_swap import assign_divisions, draw_same_class_sources
from pointmix_runtime.mixing.plan import MixPlan, plan_from_cells

from .networks.divider import Divider, DividerSizes

DEFAULT_WARM_UP_EPOCHS = 20  # as in the paper
_MAX_WIDTH = 65_536


class EncoderDecoder(nn.Module):
    """Point MixSwap's attention module, for use between a backbone and its pooling.

    It maps per-point features of shape (B, N, `features`) to (B, N, `decoder`). In training mode,
    from epoch `warm_up` on, it also exchanges divisions of the output among clouds of the same
    class, by the rule of `MixSwap`. Labels do not change, and a cloud that is the only one of its
    class in the batch is not mixed. Randomness comes from torch's global generator, as in dropout.

    The default widths are those of the published network (Umam et al., ECCV 2022).

    Args:
        features: The width of the backbone's per-point features, from 1 to 65,536.
        divisions: R, the number of divisions of a cloud, from 2 to 8. Default: 3.
        encoder: The width of the encoder's self-attention, from 1 to 65,536. Default: 512.
        decoder: The width of the decoder, and of the output, from 1 to 65,536. Default: 1024.
        warm_up: The number of epochs before swapping starts, from 0 to 2³¹. Default: 20.
        prob: The probability that a cloud is mixed, from 0 to 1. Default: 1.

    Attributes:
        warm_up: The value of the argument.
        prob: The value of the argument.

    Raises:
        InvalidInput: If an argument has the wrong type or is out of range.
    """

    def __init__(
        self,
        features: int,
        *,
        divisions: int = DividerSizes.divisions,
        encoder: int = DividerSizes.encoder,
        decoder: int = DividerSizes.decoder,
        warm_up: int = DEFAULT_WARM_UP_EPOCHS,
        prob: float = 1.0,
    ) -> None:
        super().__init__()
        self.warm_up = validate_int("warm_up", warm_up, 0, 2**31)
        self.prob = validate_float("prob", prob, 0, 1)
        divisions = validate_int("divisions", divisions, 2, 8)
        features = validate_int("features", features, 1, _MAX_WIDTH)
        encoder = validate_int("encoder", encoder, 1, _MAX_WIDTH)
        decoder = validate_int("decoder", decoder, 1, _MAX_WIDTH)
        # The name `core` is the prefix of the keys in users' saved state dicts.
        self.core = Divider(
            DividerSizes(1, divisions, "pointnet", (features,), encoder=encoder, decoder=decoder)
        )
        # The caller's network supplies the backbone and the classification head.
        self.core.backbone = nn.Identity()
        self.core.head = nn.Sequential()

    def forward(self, features: Tensor, labels: Any = None, epoch: int | None = None) -> Tensor:
        """Decode the features and, in training mode after the warm-up, swap their divisions.

        Args:
            features: A float tensor of shape (B, N, `features`).
            labels: The class of each cloud, as a tensor, array or list of shape (B,) or (B, 1).
                Required in training mode, and ignored in evaluation mode.
            epoch: The current epoch, counted from 0. Required in training mode, and ignored in
                evaluation mode.

        Returns:
            A tensor of shape (B, N, `decoder`). The points of a mixed cloud are in random order,
            and gradients flow to every source cloud.

        Raises:
            InvalidInput: If `features` has the wrong shape or, in training mode, if `labels` or
                `epoch` is missing or `labels` has the wrong shape.
        """
        encoded = self._encode_features(features)
        decoded = self.core.decode(encoded)
        if not self.training:
            return decoded
        if labels is None or epoch is None:
            raise InvalidInput(
                "labels and epoch are required in training mode; "
                "call module(features, labels, epoch), or call module.eval() first"
            )
        classes = torch.as_tensor(labels).numpy(force=True)
        cloud_count = len(features)
        if classes.shape not in ((cloud_count,), (cloud_count, 1)):
            raise InvalidInput(
                f"labels must be {cloud_count} classes, got shape {classes.shape}; "
                "pass one class index per cloud"
            )
        if epoch < self.warm_up:
            return decoded
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        log_map = _compute_log_map(self.core, encoded)
        return swap_features(decoded, log_map, classes.ravel(), self.prob, rng)

    def divisions(self, features: Tensor) -> Tensor:
        """Return the division of each point.

        Args:
            features: A float tensor of shape (B, N, `features`).

        Returns:
            An int64 tensor of shape (B, N), with values from 0 to R − 1.

        Raises:
            InvalidInput: If `features` has the wrong shape.
        """
        return _compute_log_map(self.core, self._encode_features(features)).argmax(1)

    def _encode_features(self, features: Tensor) -> Tensor:
        width = self.core.sizes.widths[-1]
        if features.ndim != 3 or features.shape[2] != width:
            raise InvalidInput(
                f"features must be (B, N, {width}), got {tuple(features.shape)}; "
                "for (B, F, N) pass features.transpose(1, 2)"
            )
        return self.core.encode(features)


def classify_swapped(
    divider: Divider, encoded: Tensor, labels: Array, rng: np.random.Generator
) -> Tensor:
    """Return the logits of `divider.classify(encoded)`, with divisions swapped before pooling."""
    decoded = divider.decode(encoded)
    log_map = _compute_log_map(divider, encoded)
    return divider.classify_decoded(swap_features(decoded, log_map, labels, 1.0, rng))


def swap_features(
    features: Tensor, log_map: Tensor, labels: Array, probability: float, rng: np.random.Generator
) -> Tensor:
    """Return (B, N, F) `features` mixed by the rule of `MixSwap`, each cloud with `probability`.

    A point's division is the argmax over R of the (B, R, N) `log_map`.
    """
    cloud_count, _, point_count = log_map.shape
    row_indices = np.flatnonzero(rng.random(cloud_count) < probability)
    flat_indices = np.arange(cloud_count * point_count).reshape(cloud_count, point_count)
    plan = _plan_swap(log_map, labels, row_indices, rng) if len(row_indices) else None
    if plan is not None:
        packed_rows = plan.packed_source_indices[
            plan.packed_starts[:, None] + np.arange(point_count)
        ]
        slots, point_indices = unpack_source_indices(packed_rows)
        cloud_indices = np.take_along_axis(plan.sources, slots, 1)
        flat_indices[plan.sources[:, 0]] = cloud_indices * point_count + point_indices
    index = torch.from_numpy(flat_indices.ravel()).to(features.device)
    return features.flatten(0, 1).index_select(0, index).view_as(features)


@torch.no_grad()
def _compute_log_map(divider: Divider, encoded: Tensor) -> Tensor:
    return divider.compute_log_map(encoded)


def _plan_swap(
    log_map: Tensor, labels: Array, row_indices: Array, rng: np.random.Generator
) -> MixPlan | None:
    """Plan the rows as `plan_mix_swap` does, from a (B, R, N) `log_map` and no coordinates."""
    cloud_count, division_count, point_count = log_map.shape
    batch_sources, division_orders = draw_same_class_sources(
        labels, division_count, row_indices, rng
    )
    if not len(batch_sources):
        return None
    cloud_indices, sources = np.unique(batch_sources, return_inverse=True)
    sources = sources.reshape(batch_sources.shape)
    source_count = len(cloud_indices)

    # Sampling needs the points in random order, so a permutation replaces the canonical order.
    permutation = rng.permutation(point_count).astype(np.int32)
    divisions = log_map.argmax(1).numpy(force=True)
    cells = divisions[cloud_indices][:, permutation].astype(np.uint16).ravel()
    offsets = np.arange(source_count + 1) * point_count
    no_coordinates = np.empty((0, 3), np.float32)
    frames = np.ones((source_count, 4))  # only a nonzero radius matters
    clouds = CanonicalClouds(
        cloud_indices, offsets, np.tile(permutation, source_count), no_coordinates, frames
    )
    partition = Partition(clouds, cells, division_count)

    selection_mask = assign_divisions(cells, offsets, sources, division_orders)
    row_sizes = np.full(cloud_count, point_count)
    return plan_from_cells(MixSwap(), row_sizes, partition, sources, selection_mask, rng)
