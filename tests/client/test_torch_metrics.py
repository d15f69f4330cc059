"""`soft_cross_entropy` and `soft_accuracy`, against PyTorch's losses."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from pointmix import InvalidInput, Mixer, PointCutMix
from pointmix.torch import soft_accuracy, soft_cross_entropy

CLASSES = torch.tensor([0, 3, 1, 1, 2, 3])
SOFT_LABELS = 0.7 * torch.eye(4)[CLASSES] + 0.3 * torch.eye(4)[CLASSES.flip(0)]
PAIR = (CLASSES, CLASSES.flip(0), torch.full((6,), 0.7))


@pytest.fixture
def logits():
    return torch.randn(6, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_loss_and_gradient_match_cross_entropy(logits, smoothing, reduction):
    options = {"label_smoothing": smoothing, "reduction": reduction}
    for target, reference_target in [
        (CLASSES, CLASSES),
        (CLASSES[:, None].to(torch.uint8), CLASSES),
        (CLASSES.numpy(), CLASSES),
        (functional.one_hot(CLASSES), CLASSES),
        (SOFT_LABELS, SOFT_LABELS),
        (PAIR, SOFT_LABELS),
        (list(PAIR), SOFT_LABELS),
    ]:
        expected = functional.cross_entropy(logits, reference_target, **options)
        expected_gradient = torch.autograd.grad(expected.sum(), logits)
        for output in (logits, logits.log_softmax(1)):
            actual = soft_cross_entropy(output, target, **options)
            assert_close(actual, expected)
            assert_close(torch.autograd.grad(actual.sum(), logits), expected_gradient)


@pytest.mark.parametrize("ignore_label", [-1, 255])
@pytest.mark.parametrize("target_form", ["soft", "pair", "hard"])
def test_rows_that_the_mixer_ignores_do_not_count(logits, target_form, ignore_label):
    classes = torch.tensor([0, ignore_label, 1, ignore_label, 2, 3])
    mixer = Mixer(PointCutMix(prob=0), num_classes=4, ignore_label=ignore_label)
    _, target = mixer.on(target=target_form)((torch.rand(6, 16, 3), classes))
    options = {"ignore_label": 255} if ignore_label == 255 else {}
    assert_close(
        soft_cross_entropy(logits, target, label_smoothing=0.1, **options),
        functional.cross_entropy(logits, classes, ignore_index=ignore_label, label_smoothing=0.1),
    )
    expected_accuracy = (logits.argmax(1) == classes).sum() / 4
    assert_close(soft_accuracy(logits, target, **options), expected_accuracy)


@pytest.mark.parametrize("target", [torch.zeros(2, 3), torch.tensor([-1, -100])])
def test_batch_of_ignored_rows_gives_zero_even_for_non_finite_output(target):
    output = torch.tensor([[-torch.inf] * 3, [torch.nan, 0, 1]], requires_grad=True)
    loss = soft_cross_entropy(output, target, label_smoothing=0.1)
    loss.backward()
    assert loss == 0 == soft_accuracy(output, target)
    assert not output.grad.any()


def test_impossible_class_counts_only_if_it_has_weight():
    output = torch.tensor([[0.25, 0.75, 0]]).log().requires_grad_()
    loss = soft_cross_entropy(output, torch.tensor([[0.0, 1, 0]]))
    loss.backward()
    assert_close(loss, functional.nll_loss(output, torch.tensor([1])))
    assert_close(output.grad, torch.tensor([[0.25, -0.25, 0]]))
    assert soft_cross_entropy(output, torch.tensor([2])) == torch.inf


@pytest.mark.parametrize("uses_autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_evaluated_in_float32(logits, dtype, uses_autocast):
    output = (25_000 * logits).to(dtype)  # the sum of the losses exceeds the range of float16
    with torch.autocast("cpu", dtype, enabled=uses_autocast):
        actual = soft_cross_entropy(output, SOFT_LABELS)
    assert_close(actual, functional.cross_entropy(output.float(), SOFT_LABELS))


@pytest.mark.slow
@pytest.mark.parametrize("target", [CLASSES, SOFT_LABELS, PAIR])
def test_no_value_is_read_from_the_device(logits, target):
    """Reading a value of a meta tensor raises an error."""
    assert soft_cross_entropy(logits.to("meta"), target, label_smoothing=0.1).is_meta
    assert soft_accuracy(logits.to("meta"), target, ignore_label=255).is_meta


def test_accuracy_is_the_weight_of_the_predicted_class():
    output = torch.eye(4)[[0, 2, 3, 1, 0, 3]]
    expected = torch.tensor([0.7, 0.3, 0, 1, 0, 0.7])
    for target in (SOFT_LABELS, PAIR):
        assert_close(soft_accuracy(output, target, reduction="none"), expected)
        assert_close(soft_accuracy(output, target), expected.mean())


@pytest.mark.parametrize("function", [soft_cross_entropy, soft_accuracy])
@pytest.mark.parametrize(
    ("output", "target", "message"),
    [
        (torch.zeros(6, 4, 9), CLASSES, r"output must .* got shape \(6, 4, 9\)"),
        ((torch.zeros(6, 4), None), CLASSES, "pass its logits"),
        (torch.zeros(6, 5), SOFT_LABELS, r"\(6, 5\); got shape \(6, 4\)"),
        (torch.zeros(5, 4), CLASSES, r"\(5, 4\); got shape \(6,\)"),
        (torch.zeros(6, 4), CLASSES.float(), "integer classes.*float32"),
        (torch.zeros(6, 4), PAIR[:2], "label_a, label_b, weight"),
        (torch.zeros(6, 4), (*PAIR[:2], torch.ones(5)), r"got shape \(5,\)"),
        (torch.zeros(6, 3), CLASSES, "class 3, but output has only 3"),
    ],
)
def test_invalid_arguments_are_rejected(function, output, target, message):
    with pytest.raises(InvalidInput, match=message):
        function(output, target)
