"""Donors, passed to a call or added by `WithDonors`, are used as partners and not returned."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils.data import DataLoader, TensorDataset

from pointmix import InvalidInput, MixSwap, PatchMix, RSMix, WithDonors
from pointmix_runtime.shapes import generate_shapes


@pytest.mark.parametrize("step", [PatchMix(prob=1, frame="keep"), MixSwap(prob=1, frame="keep")])
def test_donors_are_partners_and_are_not_returned(make_remote_mixer, batch, step):
    points, labels = batch
    donors = (list(points[4:, :900]), labels[4:])
    result = make_remote_mixer(step)(points[:4], labels[:4], donors=donors, key=1)
    assert result.points.shape == (4, 1024, 3)
    assert result.mixed.all()
    assert (result.source_cloud >= 4).any()
    assert_array_equal(result.points, points[result.source_cloud, result.source_point])
    with pytest.raises(InvalidInput, match="donors must match the batch"):
        make_remote_mixer(step)(points[:4], labels[:4], donors=(points[4:], labels[5:]))
    with pytest.raises(InvalidInput, match="donors: cloud 0 has nan"):
        make_remote_mixer(step)(points[:4], labels[:4], donors=(points[4:] * np.nan, labels[4:]))


def test_partner_is_uniform_over_other_clouds_and_donors(make_remote_mixer, batch):
    mixer = make_remote_mixer(RSMix(prob=1), address=None)
    points = batch[0][:5, :8]
    results = [mixer(points[:3], range(3), donors=(points[3:], [3, 4])) for _ in range(1200)]
    partner_rates = np.mean([result.labels[:, :5] > 0 for result in results], 0)
    assert_allclose(partner_rates[~np.eye(3, 5, dtype=bool)], 0.25, atol=0.04)


def test_with_donors_mixes_every_cloud_of_shuffled_loader(make_remote_mixer):
    points, labels = map(torch.tensor, generate_shapes(72, 128))
    cloud_indices = torch.arange(72)
    dataset = TensorDataset(points, labels, cloud_indices, cloud_indices[:, None].repeat(1, 128))
    collate = make_remote_mixer(MixSwap(prob=1)).collate(carry=[3])
    loader = DataLoader(
        WithDonors(dataset, labels), 5, shuffle=True, num_workers=2, collate_fn=collate
    )
    _, soft_labels, base_indices, source_indices = map(torch.cat, zip(*loader, strict=True))
    assert sorted(base_indices) == list(range(72))
    assert torch.equal(soft_labels.argmax(1), labels[base_indices])
    assert (labels[source_indices] == labels[base_indices, None]).all()
    assert (source_indices != base_indices[:, None]).any(1).all()


def test_with_donors_draws_other_same_class_samples_on_every_access():
    dataset = WithDonors(range(21), [0] * 18 + [1, 1, 2])
    assert (dataset[18].donors, dataset[-1].donors) == ([19], [])
    draws = [dataset[3].donors for _ in range(200)]
    assert set(np.ravel(draws)) == set(range(18)) - {3}
