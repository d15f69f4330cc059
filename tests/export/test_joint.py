"""Feature-level MixSwap: `swap_features` and `EncoderDecoder`."""

import numpy as np
import pytest
import torch

from pointmix import InvalidInput
from pointmix_export.joint import EncoderDecoder, classify_swapped, swap_features
from pointmix_export.networks.divider import Divider
from pointmix_export.training.presets import PRESETS


def test_three_same_class_clouds_swap_as_in_equation_4():
    rng = np.random.default_rng(0)
    labels = np.array([5, 2, 5, 5])
    divisions = torch.from_numpy(rng.permuted(np.tile(np.arange(30) % 3, (4, 1)), axis=1))
    log_map = torch.nn.functional.one_hot(divisions).transpose(1, 2).float()
    features = torch.arange(120.0).view(4, 30, 1).requires_grad_()  # each point's flat index
    swapped = swap_features(features, log_map, labels, 1.0, rng)
    source_indices = swapped.detach().long()[..., 0]
    assert torch.equal(source_indices[1], torch.arange(30, 60))  # the only cloud of its class
    assert torch.equal(source_indices.flatten().sort().values, torch.arange(120))  # each point once
    for row in source_indices[[0, 2, 3]]:
        sources = set(zip((row // 30).tolist(), divisions.flatten()[row].tolist(), strict=True))
        assert sorted(cloud for cloud, _ in sources) == [0, 2, 3]
        assert sorted(division for _, division in sources) == [0, 1, 2]
    swapped[0].sum().backward()
    assert features.grad.sum((1, 2)).tolist() == [10, 0, 10, 10]
    assert torch.equal(swap_features(features, log_map, labels, 0.0, rng), features)


def test_module_swaps_only_in_training_mode_after_warm_up():
    torch.manual_seed(0)
    module = EncoderDecoder(8, encoder=16, decoder=12, warm_up=2)
    features = torch.randn(3, 40, 8, requires_grad=True)
    labels = torch.zeros(3, 1).long()
    unswapped = module.eval()(features)
    assert unswapped.shape == (3, 40, 12)
    assert module.divisions(features).unique().tolist() == [0, 1, 2]
    assert torch.equal(module(features, labels, 9), unswapped)
    assert torch.equal(module.train()(features, labels, 1), unswapped)

    swapped = module(features, labels, 2)
    is_from_cloud = (swapped[0, :, None, None] == unswapped).all(3).any(2)  # (N, B)
    assert is_from_cloud.any(1).all()
    assert is_from_cloud.any(0).all()
    swapped.square().sum().backward()
    assert features.grad.any()
    # A key bias cancels in the softmax. Every other parameter must receive a gradient.
    unused_names = {name for name, weight in module.named_parameters() if weight.grad is None}
    assert all(name.endswith("fc_k.bias") for name in unused_names)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.zeros(3, 40, 8),), "epoch"),
        ((torch.zeros(3, 8, 40), [0, 0, 0], 0), "transpose"),
        ((torch.zeros(3, 40, 8), [0, 0], 0), "3 classes"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(InvalidInput, match=message):
        EncoderDecoder(8, encoder=16, decoder=12)(*arguments)


@pytest.mark.parametrize("name", ["features", "encoder", "decoder"])
@pytest.mark.parametrize("value", [0, -1, 8.0, "8", True, None, 10**9])
def test_invalid_width_is_rejected(name, value):
    with pytest.raises(InvalidInput, match=f"{name} must be an integer from 1 to 65536"):
        EncoderDecoder(**{"features": 8, name: value})


def test_classify_swapped_equals_classify_when_all_classes_differ():
    divider = Divider(PRESETS["compact"].divider(4)).eval()
    encoded = divider.encode(torch.randn(4, 50, 3))
    logits = classify_swapped(divider, encoded, np.arange(4), np.random.default_rng(0))
    assert torch.equal(logits, divider.classify(encoded))
