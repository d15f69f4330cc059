"""An engine that another distribution registers by an entry point, in one file."""

import json
import os
import sys

import pytest

from tests.support import run_cli, run_command

PLUGIN_SOURCE = """
from pointmix_runtime.engines.base import EngineProvider
from pointmix_runtime.engines.onnxruntime import OnnxRuntimeEngine

class PluginProvider(EngineProvider):
    device_kinds = ("cpu",)

    def open(self, bundle, role, device, options):
        engine = OnnxRuntimeEngine(bundle.read_graph(role))
        engine.name = f"plugin on {device}"
        return engine

PROVIDER = PluginProvider()
"""
ENTRY_POINTS = """
[pointmix.engines]
plugin = engine_plugin:PROVIDER
missing = no_such_module:PROVIDER
uninstantiated = engine_plugin:PluginProvider
onnxruntime = engine_plugin:PROVIDER
"""


@pytest.fixture
def plugin_environment(tmp_path):
    """Environment variables with which a child process has the plugin installed."""
    (tmp_path / "engine_plugin.py").write_text(PLUGIN_SOURCE)
    dist_info = tmp_path / "engine_plugin-1.0.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Name: engine-plugin\nVersion: 1.0\n")
    (dist_info / "entry_points.txt").write_text(ENTRY_POINTS)
    import_path = filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(import_path)}


def test_mixer_selects_plugin_only_on_request(plugin_environment):
    script = """
from pointmix import Mixer
for engine in ("plugin", "auto", "onnxruntime"):
    print(Mixer([], num_classes=1, engine=engine, device="cpu").describe().engine)
"""
    result = run_command(sys.executable, "-c", script, env=plugin_environment)
    assert result.stdout.splitlines() == ["plugin on cpu", *["onnxruntime on cpu"] * 2]
    assert "'onnxruntime' is already in use" in result.stderr


def test_engine_option_lists_plugin(plugin_environment):
    help_text = run_cli("serve", "--help", env=plugin_environment).stdout
    assert "auto|onnxruntime|tensorrt|torch|" in help_text
    assert "|plugin" in help_text


def test_doctor_reports_working_and_broken_plugins(plugin_environment):
    result = run_cli("doctor", "--json", "--device", "cpu", env=plugin_environment)
    report = json.loads(result.stdout)
    problems = {status["engine"]: status["problems"] for status in report["engines"]}
    assert report["default"] == "onnxruntime on cpu"
    assert problems["plugin on cpu"] == []
    assert "no_such_module" in problems["missing on cpu"][0]
    assert "instance of EngineProvider" in problems["uninstantiated on cpu"][0]
