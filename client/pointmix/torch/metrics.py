"""Cross-entropy and accuracy for soft labels, classes and pairs of classes."""

from collections.abc import Sequence
from typing import Literal, get_args

from torch import Tensor

from pointmix_proto.validation import validate_choice, validate_float

from .targets import convert_to_weights

Reduction = Literal["mean", "sum", "none"]


def soft_cross_entropy(
    output: Tensor,
    target: Tensor | Sequence[Tensor],
    *,
    label_smoothing: float = 0.0,
    ignore_label: int | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """Compute the cross-entropy of a classifier's output, for mixed or unmixed labels.

    A row is ignored if its soft label is all zeros, or its class is negative or `ignore_label`.
    Such a row has no loss and no gradient, and does not count in the mean. The function reads no
    value back from a GPU.

    Args:
        output: (B, C) logits or log-probabilities, which give the same result. A class of zero
            weight may have −inf.
        target: (B, C) soft labels, (B,) or (B, 1) integer classes, or the tuple
            `(label_a, label_b, weight)` of `target="pair"`.
        label_smoothing: The fraction of each label that is spread evenly over all C classes, from
            0 to 1, as in `torch.nn.functional.cross_entropy`. Default: 0.
        ignore_label: A class to ignore, such as 255. Default: None.
        reduction: `"mean"`, which is 0 if all rows are ignored; `"sum"`; or `"none"` for the (B,)
            values of the rows. Default: `"mean"`.

    Returns:
        The loss on the device of `output`: float64 if that is, and otherwise float32.

    Raises:
        InvalidInput: An argument has the wrong shape, type or value. On a GPU, a class of C or
            more is a device-side assertion instead.

    Example:
        >>> for points, target in loader:
        ...     soft_cross_entropy(model(points), target, label_smoothing=0.2).backward()
    """
    smoothing = validate_float("label_smoothing", label_smoothing, 0, 1)
    weights = convert_to_weights(output, target, ignore_label)
    is_labeled = weights.any(1)
    if smoothing:
        weights = weights.lerp(weights.mean(1, keepdim=True), smoothing)
    # The masks keep 0 × inf out of the loss and its gradient.
    logits = output.where(is_labeled[:, None], 0)
    log_probabilities = logits.log_softmax(1, dtype=weights.dtype).where(weights != 0, 0)
    return _reduce_rows((weights * -log_probabilities).sum(1), is_labeled, reduction)


def soft_accuracy(
    output: Tensor,
    target: Tensor | Sequence[Tensor],
    *,
    ignore_label: int | None = None,
    reduction: Reduction = "mean",
) -> Tensor:
    """Compute the weight that the labels give to the predicted classes, from 0 to 1.

    For unmixed labels, that is the usual top-1 accuracy. A row of 70% chair and 30% table scores
    0.7 for the prediction chair, so the accuracy of mixed batches stays below 1. Rows are ignored,
    and errors raised, as by `soft_cross_entropy`.

    Args:
        output: (B, C) logits, log-probabilities or probabilities.
        target: (B, C) soft labels, (B,) or (B, 1) integer classes, or the tuple
            `(label_a, label_b, weight)` of `target="pair"`.
        ignore_label: A class to ignore, such as 255. Default: None.
        reduction: `"mean"`, which is 0 if all rows are ignored; `"sum"`; or `"none"` for the (B,)
            values of the rows. Default: `"mean"`.

    Returns:
        The accuracy on the device of `output`: float64 if that is, and otherwise float32.
    """
    weights = convert_to_weights(output, target, ignore_label)
    scores = weights.gather(1, output.argmax(1, keepdim=True)).squeeze(1)
    return _reduce_rows(scores, weights.any(1), reduction)


def _reduce_rows(values: Tensor, is_labeled: Tensor, reduction: Reduction) -> Tensor:
    validate_choice("reduction", reduction, get_args(Reduction))
    if reduction == "none":
        return values
    return values.sum() if reduction == "sum" else values.sum() / is_labeled.sum().clamp(min=1)
