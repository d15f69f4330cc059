"""The C++ client's failover constants and response limit match those of the Python client."""

import re

import pytest

from pointmix.backends import connection
from pointmix_proto import limits
from tests.support import ROOT


def read_cpp_constant(name):
    source = (ROOT / "client/cpp/src/client.cc").read_text()
    cpp_name = "k" + name.title().replace("_", "")
    [value] = re.findall(rf"constexpr int {cpp_name} = ([\d']+);", source)
    return int(value.replace("'", ""))


def test_cpp_client_accepts_largest_response():
    assert read_cpp_constant("MAX_REPLY_BYTES") == limits.MAX_REPLY_BYTES


@pytest.mark.parametrize(
    "name",
    [
        "_MIN_PING_TIMEOUT_MS",
        "_MAX_PING_TIMEOUT_MS",
        "_MAX_CONNECT_TIMEOUT_MS",
        "_MIN_BDP_PROBE_TIMEOUT_SECONDS",
        "_MAX_ATTEMPTS_PER_TIMEOUT",
    ],
)
def test_cpp_client_has_failover_constant_of_python_client(name):
    assert read_cpp_constant(name) == getattr(connection, name)
