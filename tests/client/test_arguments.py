"""An invalid argument of `Mixer` or of an adapter is rejected at once, by name."""

import numpy as np
import pytest
import torch

from pointmix import InvalidInput, Mixer, Tls, WithDonors

INVALID_MIXER_ARGUMENTS = {
    "timeout": [-5, 0, "1", None, float("nan"), True],
    "token": [123, b"secret", "two words"],
    "tls": ["ca.pem", True],
    "engine": ["onnx", None, 1, ["torch"]],
    "device": ["gpu", "cuda:x", "cpu,", 0, None],
    "threads": [0, 1.5, True],
    "cache_mb": [-1, "512"],
    "bundle": [5, b"bundle"],
    "channels_first": ["no", 1, None],
    "normals": ["", 3, (3.0, 4, 5), [[3], 4, 5], (3, 4)],
    "address": [
        50051,
        "host",
        "host:port",
        "host:65536",
        ":1",
        "grpc://host:1",
        "a:1 b:2",
        ["a:1"],
    ],
}


@pytest.mark.parametrize("address", [None, "127.0.0.1:1"])
@pytest.mark.parametrize("name", INVALID_MIXER_ARGUMENTS)
def test_invalid_mixer_argument_is_rejected(name, address):
    for value in INVALID_MIXER_ARGUMENTS[name]:
        with pytest.raises(InvalidInput, match=name):
            Mixer([], num_classes=2, **{"address": address, name: value})


def test_missing_donors_and_donor_labels_are_rejected():
    with pytest.raises(InvalidInput, match="donors"):
        Mixer([], num_classes=1)(np.ones((1, 9, 3)), [0], donors=(None, None))
    with pytest.raises(InvalidInput, match="labels must"):
        WithDonors([0, 1], [0, None])


def test_torch_device_is_accepted():
    with Mixer([], num_classes=1, engine="onnxruntime", device=torch.device("cpu")) as mixer:
        assert mixer.describe().engine == "onnxruntime on cpu"


def test_engine_that_cannot_run_on_device_is_rejected():
    with pytest.raises(InvalidInput, match="engine and device do not match"):
        Mixer([], num_classes=2, engine="tensorrt", device="cpu")


@pytest.mark.parametrize(
    "address", [None, "127.0.0.1:1", "[::1]:1, localhost:2", "dns:///localhost:1", "unix:/a/b"]
)
def test_connection_settings_are_accepted_with_any_address(address):
    mixer = Mixer([], num_classes=2, address=address, timeout=5, token="secret", tls=Tls())
    assert mixer.state_dict()["call_count"] == 0


@pytest.mark.parametrize("method", ["on", "collate", "wrap", "tf"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("points", None),
        ("points", ()),
        ("label", 1.0),
        ("label", [2, 1]),
        ("normals", True),
        ("offset", 0.5),
        ("carry", [None]),
        ("keep", "rgb"),
        ("unchecked", "rgb"),
        ("progress", 2),
        ("progress", "half"),
        ("target", None),
    ],
)
def test_invalid_adapter_argument_is_rejected(method, name, value):
    positional_arguments = [[]] if method == "wrap" else []
    with pytest.raises(InvalidInput, match=f"^{name} must be"):
        getattr(Mixer([], num_classes=2), method)(*positional_arguments, **{name: value})


@pytest.mark.parametrize(
    ("create_adapter", "message"),
    [
        (lambda mixer: mixer.wrap(None), "batches must be"),
        (lambda mixer: mixer.wrap({"points": 0}), "batches must be"),
        (lambda mixer: mixer.wrap([], prefetch=0), "prefetch must be"),
        (lambda mixer: mixer.collate(offset="offset"), "offset= needs a collate_fn"),
        (lambda mixer: mixer.on(carry=["a"], keep=["a"]), "carry names 'a' and keep names 'a'"),
        (lambda mixer: mixer.on(points=(2, 0), keep=[2]), "must name a separate field"),
        (lambda mixer: mixer.on(normals="n"), r"combined with Mixer\(normals"),
    ],
)
def test_unusable_adapter_is_rejected(create_adapter, message):
    with pytest.raises(InvalidInput, match=message):
        create_adapter(Mixer([], num_classes=2, normals=(3, 4, 5)))
