"""Skips these tests without a GPU, or fails them if POINTMIX_TEST_GPU is set."""

import os

import pytest
import torch


@pytest.fixture(autouse=True)
def require_gpu():
    if not torch.cuda.is_available():
        skip_or_fail = pytest.fail if os.environ.get("POINTMIX_TEST_GPU") else pytest.skip
        skip_or_fail("needs torch with CUDA, and a GPU")
