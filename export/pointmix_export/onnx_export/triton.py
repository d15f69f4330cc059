"""The configuration of a standalone graph in a Triton model repository."""

from collections.abc import Mapping

from pointmix_runtime.network_spec import InputConfig, Role

from ..standalone_networks import STANDALONE_CLASSES, TensorSpec

_DATA_TYPES = {"float32": "TYPE_FP32", "int32": "TYPE_INT32"}
_DYNAMIC_SIZE = -1
# ONNX Runtime uses TF32 on a GPU by default, which changes a DGCNN divider's nearest neighbors.
_DISABLE_TF32 = """\
optimization { execution_accelerators { gpu_execution_accelerator {
  name: "cuda" parameters { key: "use_tf32" value: "0" }
} } }"""


def format_model_config(
    role: Role, config: InputConfig, max_batch_size: int, *, has_plan: bool
) -> str:
    """Return the `config.pbtxt` of `role`: for its TensorRT plan, or else for its ONNX graph."""
    network_class = STANDALONE_CLASSES[role]
    lines = [
        f'name: "{role}"',
        f'backend: "{"tensorrt" if has_plan else "onnxruntime"}"',
        f"max_batch_size: {max_batch_size}",
        *_format_tensors("input", network_class.inputs, config),
        *_format_tensors("output", network_class.outputs, config),
        # Without a queue delay, a batch has the requests that arrived during the previous run.
        "dynamic_batching { }",
    ]
    if not has_plan:  # a plan is built without TF32
        lines.append(_DISABLE_TF32)
    return "\n".join(lines) + "\n"


def _format_tensors(field: str, specs: Mapping[str, TensorSpec], config: InputConfig) -> list[str]:
    return [
        f'{field} {{ name: "{name}" data_type: {_DATA_TYPES[spec.dtype]} '
        f"dims: {list(spec.get_shape(config, _DYNAMIC_SIZE))} }}"
        for name, spec in specs.items()
    ]
