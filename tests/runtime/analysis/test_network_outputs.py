"""Outputs of an engine that differ from the network's spec."""

import numpy as np
import pytest

from pointmix_proto.errors import EngineError
from pointmix_runtime.analysis.inference import create_analysis
from pointmix_runtime.network_spec import NETWORK_SPECS


def build_entries(role, **outputs):
    clouds = list(np.random.default_rng(0).random((2, 64, 3), np.float32))
    analysis = create_analysis(role, NETWORK_SPECS[role].config_class(points=64))
    return analysis.prepare_clouds(clouds).build_entries(outputs)


@pytest.mark.parametrize("shape", [(2, 3, 32), (2, 64, 3), (2, 5, 64), (1, 3, 64)])
def test_log_map_of_wrong_shape_is_rejected(shape):
    with pytest.raises(EngineError, match=r"'log_map' .* expected \(2, 3, 64\)"):
        build_entries("divider", log_map=np.zeros(shape, np.float32))


def test_scores_are_not_broadcast():
    with pytest.raises(EngineError, match=r"'scores' has shape \(2, 1\), expected \(2, 64\)"):
        build_entries("teacher", scores=np.ones((2, 1), np.float32))


def test_float64_log_map_gives_its_argmax():
    log_map = np.random.default_rng(0).random((2, 3, 64))
    cells = [
        np.frombuffer(cells, np.uint16) for _, cells in build_entries("divider", log_map=log_map)
    ]
    assert np.array_equal(cells, log_map.argmax(1))
