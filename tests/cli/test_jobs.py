"""Errors of the worker processes of `pointmix evaluate`."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from pointmix import MixError
from pointmix_cli.evaluation import jobs
from pointmix_cli.evaluation.models import check_logits


@pytest.mark.parametrize(
    ("error", "job_count", "remedy"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), 4, r"a lower --jobs \(now 4\)"),
        (RuntimeError("CUDA error: out of memory"), 4, r"a lower --jobs \(now 4\)"),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED"), 1, "smaller batches"),
    ],
)
def test_full_gpu_is_not_reported_as_an_invalid_model(error, job_count, remedy, monkeypatch):
    monkeypatch.setattr(jobs, "ProcessPoolExecutor", lambda count, *_: ThreadPoolExecutor(count))
    network = torch.nn.Linear(3, 2)
    network.forward = Mock(side_effect=error)

    def check_network():
        check_logits("model", network, np.zeros((2, 8, 3), np.float32), 2, "transpose the input")

    with pytest.raises(MixError, match=f"ran out of memory .* rerun with {remedy}"):
        jobs.call_in_workers([check_network], job_count, None)
