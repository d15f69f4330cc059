"""Published layouts, against the outputs of the authors' classes for the same weights."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from safetensors.torch import save_file

from pointmix import BundleError, InvalidInput
from pointmix_export.bundle_writer import write_bundle
from pointmix_export.checkpoints.load import load_network, load_networks
from pointmix_export.checkpoints.published import convert_published_state
from pointmix_runtime.bundle import STARTER_DIRECTORY
from tests.export.conformance.make_checkpoint import generate_weights, make_checkpoint

CONFORMANCE_DIRECTORY = Path(__file__).with_name("conformance")


def save_checkpoint(tmp_path, content):
    torch.save(content, tmp_path / "model.pth")
    return tmp_path / "model.pth"


def add_key_prefix(state, prefix):
    return {prefix + key: tensor for key, tensor in state.items()}


def remove_key(state, removed_key):
    return {key: tensor for key, tensor in state.items() if key != removed_key}


@pytest.fixture(scope="module")
def pointmae_state():
    """Point-MAE's state dict, truncated to two blocks."""
    return {
        key: tensor
        for key, tensor in generate_weights("pointmae").items()
        if "blocks" not in key or key.split(".")[2] in ("0", "1")
    }


@pytest.mark.parametrize("layout", ["pointmae", "pointbert"])
@torch.no_grad()
def test_teacher_matches_conformance_vectors(tmp_path, layout):
    teacher = load_network(save_checkpoint(tmp_path, make_checkpoint(layout)), "teacher").network
    vectors = np.load(CONFORMANCE_DIRECTORY / f"{layout}.npz")
    inputs = [torch.from_numpy(vectors[name]) for name in ("patches", "centers")]
    assert_allclose(teacher(*inputs), vectors["logits"], atol=1e-4)
    assert_allclose(teacher.compute_outputs(*inputs)["scores"], vectors["scores"], atol=1e-5)


@torch.no_grad()
def test_divider_matches_conformance_vectors(tmp_path):
    divider = load_network(save_checkpoint(tmp_path, make_checkpoint("mixswap")), "divider").network
    vectors = np.load(CONFORMANCE_DIRECTORY / "mixswap.npz")
    points = torch.from_numpy(vectors["points"])
    log_map = divider.compute_outputs(points)["log_map"].numpy()
    assert np.median(np.abs(log_map - vectors["log_map"])) < 1e-4
    assert (log_map.argmax(1) == vectors["log_map"].argmax(1)).mean() >= 0.995
    assert_allclose(divider(points), vectors["logits"], atol=2e-3, rtol=1e-3)


@torch.no_grad()
def test_encoder_heads_split_channels_and_scale_by_whole_width(tmp_path):
    lines, paths = [], {"divider": save_checkpoint(tmp_path, make_checkpoint("mixswap"))}
    [divider] = load_networks(paths, {"encoder_heads": 4}, lines.append)
    assert " --encoder-heads 4 " in lines[0]
    layer = divider.network.encoder[0]
    features = torch.randn(2, 50, 1024, generator=torch.Generator().manual_seed(0))
    projections = [linear(features) for linear in (layer.fc_q, layer.fc_k, layer.fc_v)]
    heads = (x.view(2, 50, 4, 128).transpose(1, 2) for x in projections)
    attended = torch.nn.functional.scaled_dot_product_attention(*heads, scale=512**-0.5)
    residual = projections[0] + attended.transpose(1, 2).flatten(2)
    assert_allclose(layer(features, features), residual + layer.fc_o(residual).relu(), atol=1e-4)


@pytest.mark.slow
def test_export_preserves_encoder_heads(tmp_path):
    [divider] = load_networks({"divider": STARTER_DIRECTORY}, {"encoder_heads": 2}, print)
    bundle = write_bundle(tmp_path / "bundle", [divider])  # compares the graph with torch
    assert load_network(bundle.path, "divider").network.encoder[0].head_count == 2
    assert load_network(STARTER_DIRECTORY, "divider").network.encoder[0].head_count == 1
    with pytest.raises(InvalidInput, match="--encoder-heads"):
        load_networks({"divider": STARTER_DIRECTORY}, {"encoder_heads": 7}, print)


def replace_pickle_bytes(path, old, new):
    """Return the path of a copy of a torch file, with `old` replaced by `new` in its pickle."""
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(path.with_suffix(".t7"), "w") as target:
        for name in source.namelist():
            data = source.read(name)
            assert not name.endswith("data.pkl") or old in data
            target.writestr(name, data.replace(old, new) if name.endswith("data.pkl") else data)
    return path.with_suffix(".t7")


def test_all_checkpoint_containers_load_the_same_weights(tmp_path, pointmae_state):
    def assert_loads(path):
        assert torch.equal(load_network(path, "teacher").network.cls_pos, pointmae_state["cls_pos"])

    assert_loads(save_checkpoint(tmp_path, pointmae_state))
    assert_loads(
        save_checkpoint(tmp_path, {"model": add_key_prefix(pointmae_state, "module.base_model.")})
    )
    path = save_checkpoint(
        tmp_path,
        {"base_model": pointmae_state, "metrics": {"acc": np.float64(0.9), "n": np.int64(3)}},
    )
    assert_loads(path)
    assert_loads(replace_pickle_bytes(path, b"numpy._core.multiarray", b"numpy.core.multiarray"))
    assert_loads(replace_pickle_bytes(path, b"\x03\x00\x00\x00cpu", b"\x06\x00\x00\x00cuda:0"))
    save_file(pointmae_state, tmp_path / "model.safetensors")
    assert_loads(tmp_path / "model.safetensors")


def test_single_layer_head_of_act_is_detected(pointmae_state):
    state = {key: tensor for key, tensor in pointmae_state.items() if "cls_head" not in key}
    state |= {
        "cls_head_finetune.0.weight": torch.ones(15, 768),
        "cls_head_finetune.0.bias": torch.ones(15),
    }
    sizes = convert_published_state(state)[0].sizes
    assert (sizes.classes, sizes.head, sizes.depth) == (15, (), 2)


@pytest.mark.parametrize(
    ("modify_state", "message"),
    [
        (lambda state: state | {"img_token": state["cls_token"]}, "ReCon.*cross-attention"),
        (lambda state: state | {"blocks.sos": state["cls_token"]}, "PointGPT.*causal mask"),
        (lambda state: add_key_prefix(state, "MAE_encoder."), "no trained class token"),
        (lambda state: remove_key(state, "cls_token"), "no trained class token"),
        (lambda state: state | {"side_alpha": torch.ones(1)}, "'side_alpha' is not recognized"),
        (
            lambda state: state | {"blocks.blocks.0.attn.qkv.bias": torch.ones(1152)},
            "qkv.bias' is not recognized",
        ),
        (
            lambda state: remove_key(state, "norm.bias"),
            "lacks the weights of norm.bias",
        ),
        (lambda state: state | {"norm.bias": torch.ones(3)}, r"'norm.bias' has shape \(3,\)"),
        (lambda state: state | {"cls_pos": state["cls_pos"] * torch.nan}, "'cls_pos' contains NaN"),
        (lambda state: {"conv1.weight": torch.ones(1)}, "first key is 'conv1.weight'"),
        (lambda state: {"epoch": 3}, "contains no weights"),
    ],
)
def test_unsupported_checkpoint_is_rejected(tmp_path, pointmae_state, modify_state, message):
    with pytest.raises(BundleError, match=message):
        load_network(save_checkpoint(tmp_path, modify_state(pointmae_state)), "teacher")


def test_truncated_file_and_wrong_role_are_rejected(tmp_path, pointmae_state):
    path = save_checkpoint(tmp_path, pointmae_state)
    with pytest.raises(BundleError, match="it is a teacher; pass it as --teacher"):
        load_network(path, "divider")
    os.truncate(path, 100_000)
    with pytest.raises(BundleError, match=r"model\.pth is truncated"):
        load_network(path, "teacher")


def test_legacy_format_error_gives_working_conversion(tmp_path, pointmae_state):
    path = tmp_path / "model.pth"
    torch.save({"base_model": pointmae_state}, path, _use_new_zipfile_serialization=False)
    with pytest.raises(BundleError, match=r"before 1\.6.*convert it with"):
        load_network(path, "teacher")
    torch.save(torch.load(path, map_location="cpu", weights_only=False), path)
    assert torch.equal(load_network(path, "teacher").network.cls_pos, pointmae_state["cls_pos"])
    path.write_text("<html>not found</html>")
    with pytest.raises(BundleError, match="not a checkpoint"):
        load_network(path, "teacher")


def test_pickled_code_does_not_run(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(BundleError, match="could run code"):
        load_network(save_checkpoint(tmp_path, {"base_model": DirectoryCreator()}), "teacher")
    assert not (tmp_path / "ran").exists()


def test_settings_apply_and_are_reported(tmp_path, pointmae_state):
    lines, paths = [], {"teacher": save_checkpoint(tmp_path, pointmae_state)}
    [teacher] = load_networks(
        paths, {"points": 2048, "groups": 128, "score_block": 0}, lines.append
    )
    assert (teacher.input_config.groups, teacher.network.sizes.score_block) == (128, 0)
    assert lines[0].endswith(
        "--points 2048 --normalization unit_sphere --groups 128 "
        "--group-size 32 --heads 6 --score-block 0"
    )


@pytest.mark.parametrize(
    "setting", [{"heads": 5}, {"score_block": 3}, {"groups": 2000}, {"neighbours": 9}]
)
def test_invalid_setting_is_rejected(setting):
    with pytest.raises(InvalidInput, match=next(iter(setting)).replace("_", ".")):
        load_networks({"teacher": STARTER_DIRECTORY}, setting, print)
