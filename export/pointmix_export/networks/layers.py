"""Layers that both networks use."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn


class LinearBatchNorm(nn.Module):
    """A linear layer on the last axis, then batch norm, which evaluation mode folds into it."""

    def __init__(self, in_features: int, out_features: int, *, bias: bool = True) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features, bias=bias)
        self.norm = nn.BatchNorm1d(out_features)

    def compute_weight_and_bias(self) -> tuple[Tensor, Tensor]:
        """Return the linear layer's weight and bias, with batch norm folded in for evaluation."""
        weight, norm = self.linear.weight, self.norm
        bias = torch.zeros_like(norm.bias) if self.linear.bias is None else self.linear.bias
        if self.training or norm.running_mean is None or norm.running_var is None:
            return weight, bias
        scale = norm.weight / torch.sqrt(norm.running_var + norm.eps)
        shift = (bias - norm.running_mean) * scale + norm.bias
        # In half precision the statistics are still float32.
        return (weight * scale[:, None]).to(weight.dtype), shift.to(weight.dtype)

    def apply_training_norm(self, x: Tensor) -> Tensor:
        """Apply batch norm in training mode, in which it is not folded into the weight."""
        return self.norm(x.flatten(0, -2)).view_as(x) if self.training else x

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.compute_weight_and_bias()
        if not torch.is_autocast_enabled(x.device.type):
            x = x.to(weight.dtype)
        return self.apply_training_norm(nn.functional.linear(x, weight, bias))


def max_pool(x: Tensor) -> Tensor:
    """Reduce (..., N, F) to its (..., F) maxima. `amax` exports as fewer operators."""
    if not x.requires_grad:
        return x.amax(x.ndim - 2)
    return max_pool_with_indices(x)[0] if x.is_cpu else x.max(-2).values


def max_pool_with_indices(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (..., F) maxima of (..., N, F), and their row indices in `x.flatten(0, -2)`.

    On a CPU, the pooling kernel is vectorized and `max` is not.
    """
    row_count = x.shape[-2]
    output_shape = (*x.shape[:-2], x.shape[-1])
    image = x.reshape(1, -1, *x.shape[-2:]).permute(0, 3, 1, 2)
    maxima, indices = nn.functional.max_pool2d(image, (1, row_count), return_indices=True)
    return (
        maxima.permute(0, 2, 3, 1).reshape(output_shape),
        indices.permute(0, 2, 3, 1).reshape(output_shape),
    )


def max_pool_linear(x: Tensor, linear: nn.Linear) -> Tensor:
    """Return `max_pool(linear(x))` for (B, N, F) `x` and a `linear` without a bias.

    Only each channel's argmax point has a gradient, so only those enter the autograd graph.
    """
    with torch.no_grad():
        _, argmax_indices = max_pool_with_indices(linear(x))
    argmax_features = nn.functional.embedding(argmax_indices, x.flatten(0, 1))
    return (argmax_features * linear.weight.to(x.dtype)).sum(2)


def build_classification_head(
    widths: Sequence[int],
    class_count: int,
    create_activation: Callable[[], nn.Module],
    *,
    batch_norm: bool = True,
    dropout: float = 0.5,
    first_bias: bool = True,
) -> nn.Sequential:
    """Return an MLP from widths[0] features to class logits, with dropout after hidden layers."""
    layer_class = LinearBatchNorm if batch_norm else nn.Linear
    layers: list[nn.Module] = []
    for index, (in_features, out_features) in enumerate(pairwise(widths)):
        layer = layer_class(in_features, out_features, bias=first_bias or index > 0)
        layers += [layer, create_activation(), nn.Dropout(dropout)]
    return nn.Sequential(*layers, nn.Linear(widths[-1], class_count))
