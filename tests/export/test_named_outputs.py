"""A network gains an output through only its spec and its `compute_outputs`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from pointmix import BundleError, Mixer
from pointmix_export.bundle_writer import write_bundle
from pointmix_export.checkpoints.load import load_network
from pointmix_export.networks.teacher import Teacher
from pointmix_export.onnx_export.parity import ParityCheck, compare_outputs
from pointmix_runtime.bundle import STARTER_DIRECTORY, TeacherManifest
from pointmix_runtime.engines.selection import open_engine
from pointmix_runtime.network_spec import TEACHER_SPEC
from pointmix_runtime.shapes import generate_shapes

TOKEN_WIDTH = 96  # of the starter's teacher


@pytest.fixture
def two_output_teacher(monkeypatch):
    """The starter's teacher, with its (B, G, TOKEN_WIDTH) patch tokens as second output."""
    spec = replace(
        TEACHER_SPEC, outputs={**TEACHER_SPEC.outputs, "tokens": ("groups", TOKEN_WIDTH)}
    )
    compute_scores = Teacher.compute_outputs

    def compute_outputs(self, patches, centers):
        # Not in the spec's order, which must not matter.
        return {"tokens": self.encoder(patches)} | compute_scores(self, patches, centers)

    monkeypatch.setattr(TeacherManifest, "spec", spec)
    monkeypatch.setattr(Teacher, "spec", spec)
    monkeypatch.setattr(Teacher, "compute_outputs", compute_outputs)
    return load_network(STARTER_DIRECTORY, "teacher")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_second_output_passes_through_export_and_engines(tmp_path, two_output_teacher, precision):
    lines = []
    bundle = write_bundle(tmp_path, [two_output_teacher], precision=precision, report=lines.append)
    assert "largest score error" in lines[0]
    assert "largest tokens error" in lines[0]

    points, _ = generate_shapes(3)
    parity_check = ParityCheck(two_output_teacher, points)
    with torch.no_grad():
        patches = torch.from_numpy(parity_check.inputs["patches"])
        expected_tokens = two_output_teacher.network.encoder(patches).numpy()
    starter_scores = Mixer([], num_classes=1, device="cpu").analyze(points).scores
    for engine_name in ("onnxruntime", "torch"):
        engine = open_engine(bundle, "teacher", engine_name, "cpu")
        outputs = engine.run(parity_check.inputs)
        assert list(outputs) == ["scores", "tokens"]
        assert outputs["tokens"].dtype == np.float32
        assert_allclose(outputs["tokens"], expected_tokens, atol=0.02)
        result = parity_check.compare_engine(engine, reduced_precision=precision != "fp32")
        assert result.error_ratio <= 1, result.summary
        with Mixer([], num_classes=1, bundle=tmp_path, engine=engine_name, device="cpu") as mixer:
            assert_allclose(mixer.analyze(points).scores, starter_scores, atol=1e-3)


@pytest.mark.parametrize(("reduced_precision", "error"), [(False, 2e-4), (True, 0.04)])
def test_error_in_second_output_fails_parity(reduced_precision, error):
    expected = {"scores": np.full((2, 4), 0.25), "tokens": np.zeros((2, 4, 3))}
    actual = expected | {"tokens": expected["tokens"] + error}
    result = compare_outputs(expected, actual, reduced_precision)
    assert result.error_ratio == pytest.approx(2)
    with pytest.raises(BundleError, match="largest tokens error"):
        result.check_tolerance("teacher", "ONNX graph")
