"""Installs the Node.js example from its lockfile, and compares its output with `Mixer`'s."""

import json
import os
import shutil

import numpy as np
import pytest

from pointmix import Mixer, OneOf, PatchMix, RSMix, Scale
from tests.support import ROOT, require_dependency, run_command

pytestmark = pytest.mark.slow

EXAMPLE_PATH = "examples/node"
PROTO_PATH = "proto/pointmix_proto/v1/pointmix.proto"
DEFAULT_RECIPE = PatchMix(prob=1), Scale()


@pytest.fixture(scope="module")
def example_directory(tmp_path_factory):
    """A copy of the example with its dependencies, in a tree whose only other file is the proto."""
    require_dependency(shutil.which("node") and shutil.which("npm"), "Node.js 26 and npm")
    root = tmp_path_factory.mktemp("node")
    directory = shutil.copytree(
        ROOT / EXAMPLE_PATH, root / EXAMPLE_PATH, ignore=shutil.ignore_patterns("node_modules")
    )
    (root / PROTO_PATH).parent.mkdir(parents=True)
    shutil.copyfile(ROOT / PROTO_PATH, root / PROTO_PATH)
    run_command("npm", "ci", cwd=directory)
    return directory


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "output.bin"


@pytest.fixture
def run_example(example_directory, server_address, output_path):
    """A function that runs mix.js against the server and returns the completed process."""

    def run_with_arguments(*arguments, address=server_address, **options):
        command = "node", example_directory / "mix.js", "--address", address
        return run_command(*command, "--output", output_path, *arguments, **options)

    return run_with_arguments


def assert_matches_mixer(output_path, recipe=DEFAULT_RECIPE, *, point_count=1024, seed=0, key=0):
    """Mix the example's boxes in process, compare the bytes, and return the expected result."""
    indices = np.arange(point_count)
    grid = np.stack([indices % 16, indices // 16 % 16, indices // 256], axis=1)
    points = np.stack([grid * (cloud + 1, 1, 1) for cloud in range(4)]).astype(np.float32)
    expected = Mixer(recipe, num_classes=4, seed=seed)(points, range(4), key=key)
    assert expected.mixed.all()
    arrays = expected.points, expected.labels, expected.source_cloud, expected.source_point
    actual_bytes = np.fromfile(output_path, np.uint8)
    expected_bytes = np.frombuffer(b"".join(array.tobytes() for array in arrays), np.uint8)
    np.testing.assert_array_equal(actual_bytes, expected_bytes)
    return expected


def test_default_output_matches_python(run_example, output_path):
    process = run_example()
    expected = assert_matches_mixer(output_path)
    printed_labels = np.loadtxt(process.stdout.splitlines(), usecols=range(2, 6))
    np.testing.assert_allclose(printed_labels, expected.labels, atol=1e-3)


def test_seed_and_key_keep_all_64_bits(run_example, output_path):
    seed, key = 2**64 - 1, 2**53 + 1
    run_example("--seed", seed, "--key", key)
    assert_matches_mixer(output_path, seed=seed, key=key)


def test_batch_above_4_mib_matches_python(run_example, output_path):
    run_example("--points", 100_000)
    assert assert_matches_mixer(output_path, point_count=100_000).points.nbytes > 4 << 20


def test_nested_recipe_with_enums_and_false_option_matches_python(run_example, output_path):
    steps = [{"patch_mix": {"prob": 1, "level": "LEVEL_TOP"}}, {"rs_mix": {"prob": 1}}]
    recipe = [{"one_of": {"steps": steps, "weights": []}}, {"scale": {"per_axis": False}}]
    run_example("--recipe", json.dumps(recipe))
    mixing_step = OneOf([PatchMix(prob=1, level="top"), RSMix(prob=1)])
    assert_matches_mixer(output_path, [mixing_step, Scale(per_axis=False)])


def test_proxy_variables_are_ignored(run_example, closed_address):
    environment = {
        name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")
    }
    run_example(env=environment | {"http_proxy": f"http://{closed_address}"})


@pytest.mark.parametrize(
    ("option", "value", "expected_message"),
    [
        ("--recipe", '[{"patch_mix": {"prob": 2}}]', "INVALID_ARGUMENT: PatchMix.prob"),
        ("--recipe", '[{"patch_mix": {"probability": 1}}]', "does not match Step"),
        ("--recipe", '[{"patch_mix": {"level": "top"}}]', "does not match Step"),
        ("--recipe", '[{"one_of": {"steps": [{"rs_mix": {"x": 1}}]}}]', "does not match Step"),
        ("--recipe", '[{"scale": {}, "jitter": {}}]', "exactly one key"),
        ("--recipe", '[{"one_of": {"steps": [{"rs_mix": {}, "mix_swap": {}}]}}]', "exactly one"),
        ("--key", 2**64, "--key must be an integer"),
    ],
)
def test_invalid_request_fails_with_message(
    run_example, output_path, option, value, expected_message
):
    process = run_example(option, value, expect_success=False)
    [line] = process.stderr.splitlines()
    assert expected_message in line
    assert not output_path.exists()


def test_unreachable_server_fails_with_status_and_address(run_example, closed_address):
    process = run_example(address=closed_address, expect_success=False)
    assert "UNAVAILABLE" in process.stderr
    assert closed_address in process.stderr
