"""Fixtures for the server tests."""

import pytest

from tests.engine_stub import BlockingEngineStub


@pytest.fixture
def engine_stub(monkeypatch):
    stub = BlockingEngineStub(monkeypatch)
    yield stub
    stub.unblock()
