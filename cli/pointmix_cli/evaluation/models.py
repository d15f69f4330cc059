"""Resolution of `--model`: a built-in network, or the user's `module:factory`."""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from pointmix_export.classifiers import CLASSIFIERS, ModelSpec
from pointmix_export.segmenters import SEGMENTERS
from pointmix_export.training.objectives import move_to_network_device
from pointmix_proto.arrays import Array
from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value
from pointmix_runtime.bundle import compute_sha256

from .protocol import Task


def resolve_model(name: str, *, for_parts: bool) -> ModelSpec:
    """Return the built-in model `name`, or import the factory that `module:factory` names.

    Before an import, the working directory is added to `sys.path`.
    """
    built_in_models = SEGMENTERS if for_parts else CLASSIFIERS
    if name in built_in_models:
        return built_in_models[name]
    if ":" not in name:
        raise InvalidInput(
            f"--model must be {', '.join(built_in_models)} or module:factory"
            f"{' for part segmentation' if for_parts else ''}, got {format_value(name)}"
        )
    working_directory = str(Path.cwd())
    if working_directory not in sys.path:
        sys.path.insert(0, working_directory)
    try:
        factory = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InvalidInput(
            f"cannot import the model {name!r}: {error}; `from module import factory` must "
            "succeed, with the module in the working directory or on PYTHONPATH"
        ) from error
    if not callable(factory):
        raise InvalidInput(
            f"{name} must be a function or class that returns a torch.nn.Module, "
            f"got {format_value(factory)}"
        )
    return ModelSpec(factory)


def build_network(model_name: str, task: Task, device: str) -> nn.Module:
    """Return a new network in evaluation mode, after checking its output on two clouds."""
    factory = resolve_model(model_name, for_parts=task.has_parts).factory
    sizes = {"class_count": task.class_count}
    if task.parts is not None:
        sizes["part_count"] = len(task.parts)
    try:
        network = factory(*sizes.values())
    except TypeError as error:
        if _accepts_arguments(factory, len(sizes)):
            raise  # the error is in the factory's body, so its traceback is needed
        raise InvalidInput(
            f"{model_name} must take the arguments ({', '.join(sizes)}), but failed: {error}"
        ) from error
    if not isinstance(network, nn.Module) or not list(network.parameters()):
        raise InvalidInput(
            f"{model_name}({', '.join(map(str, sizes.values()))}) must return a torch.nn.Module "
            f"with parameters, got {format_value(network)}"
        )
    network.to(device).eval()
    remedy = "a model for (B, 3, N) must transpose its input"
    data = task.training_data[:2]
    if task.parts is None:
        check_logits(model_name, network, data.points, task.class_count, remedy)
    else:
        remedy = f"forward must take points and categories, and {remedy}"
        categories = task.encode_categories(data.labels)
        check_logits(model_name, network, data.points, len(task.parts), remedy, categories)
    return network


def _accepts_arguments(function: Callable[..., object], argument_count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(argument_count))
    except (TypeError, ValueError):
        return False
    return True


def check_logits(
    model_name: str,
    network: nn.Module,
    points: Array,
    logit_count: int,
    remedy: str,
    categories: Array | None = None,
) -> None:
    """Raise `InvalidInput`, with `remedy` if it fails, unless `network` maps `points` to logits.

    With `categories`, it must also take those, and return logits for each point.
    """
    inputs = {"points": points.copy()}
    expected_shape: tuple[int, ...] = (len(points), logit_count)
    if categories is not None:
        inputs["categories"] = categories
        expected_shape = (*points.shape[:2], logit_count)
    description = " and ".join(f"{name} {array.shape}" for name, array in inputs.items())
    requirement = f"{model_name} must map {description} to logits {expected_shape}"
    try:
        with torch.no_grad():
            logits = network(*(move_to_network_device(network, array) for array in inputs.values()))
    except (RuntimeError, TypeError, ValueError, IndexError, AssertionError) as error:
        if is_out_of_memory(error):
            raise
        raise InvalidInput(f"{requirement}, but failed: {error}; {remedy}") from error
    if not isinstance(logits, Tensor):
        raise InvalidInput(f"{requirement}, got {type(logits).__name__}")
    if logits.shape != expected_shape:
        raise InvalidInput(f"{requirement}, got {tuple(logits.shape)}")


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether a device allocation failed.

    Only torch's own allocator raises `OutOfMemoryError`. Creating a CUDA context or a cuBLAS handle
    on a full GPU raises another `RuntimeError`, which only its message identifies.
    """
    return isinstance(error, torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError)
        and any(text in str(error) for text in ("CUDA error: out of memory", "_ALLOC_FAILED"))
    )


def compute_source_digests(model_name: str, model: ModelSpec, network: nn.Module) -> list[str]:
    """Return the sorted SHA-256 digests of the files that define a user's factory and its layers.

    Files of torch are excluded. A built-in model has no digests.
    """
    if ":" not in model_name:
        return []
    named_module = sys.modules[model_name.partition(":")[0]]
    layer_classes = map(type, network.modules())
    definitions = (named_module, model.factory, *layer_classes)
    modules = {inspect.getmodule(definition) for definition in definitions}
    source_paths = [
        getattr(module, "__file__", None)
        for module in modules
        if module and module.__name__.partition(".")[0] != "torch"
    ]
    return sorted(compute_sha256(Path(path)) for path in source_paths if path)
