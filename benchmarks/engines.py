"""Engines against the unmodified networks in eager PyTorch, at the published sizes.

    python -m benchmarks.engines [cpu | cuda | cuda:N] [--small]

Both sides map the same host arrays to host arrays, and on the CPU both use all cores. The weights
are random, so the errors do not represent a trained network. The exit status is 1 if an installed
engine fails to open or exceeds its error tolerance.
"""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch

from benchmarks.published import build_network, generate_state
from benchmarks.references import build_reference
from benchmarks.timing import time_interleaved
from pointmix_export.bundle_writer import write_bundle
from pointmix_export.onnx_export.parity import compare_outputs
from pointmix_proto.errors import EngineError
from pointmix_runtime.analysis.inference import create_analysis
from pointmix_runtime.engines.base import (
    EngineOptions,
    concatenate_tensors,
    get_batch_size,
    slice_tensors,
)
from pointmix_runtime.engines.selection import list_candidates
from pointmix_runtime.network_spec import NETWORK_SPECS, ROLES
from pointmix_runtime.shapes import generate_shapes
from pointmix_runtime.system.cpu import get_thread_count

BASELINE = "eager torch, unmodified"
# Random weights leave the divisions nearly tied, so the divider's int8 export would be rejected.
PRECISIONS = {
    "cpu": {"teacher": ("fp32", "int8"), "divider": ("fp32",)},
    "cuda": {"teacher": ("fp32", "fp16", "int8"), "divider": ("fp32", "fp16")},
}
# The (role, precision) pairs that are also timed at `LARGE_BATCH_SIZES` on a GPU.
LARGE_BATCH_CASES = {("teacher", "fp16"), ("teacher", "int8")}
LARGE_BATCH_SIZES = 64, 256, 1024


def build_baselines(role, device):
    """Return the eager network by (name, precision): in fp32, and on a GPU under autocast too."""
    network = build_reference(role, generate_state(role)).to(device)
    spec = NETWORK_SPECS[role]

    @torch.inference_mode()
    def run_baseline(use_autocast, inputs):
        tensors = [torch.from_numpy(inputs[name]).to(device) for name in spec.inputs]
        with torch.autocast("cuda", torch.float16, enabled=use_autocast):
            _logits, *outputs = network(*tensors)
        # Only the outputs that the published network has are compared.
        return {
            name: output.float().cpu().numpy()
            for name, output in zip(spec.outputs, outputs, strict=False)
        }

    precisions = ["fp32"] if device == "cpu" else ["fp32", "fp16"]
    return {(BASELINE, name): partial(run_baseline, name == "fp16") for name in precisions}


def find_installed_engines(device):
    """Yield the available candidates on `device`, and print why each other one is skipped."""
    for candidate in list_candidates(device=device):
        try:
            candidate.check_available()
        except EngineError as error:
            print(f"{candidate}: not run: {error}")
        else:
            yield candidate


def export_bundles(trained, candidates, precisions, directory):
    """Yield (candidate, precision, bundle) for each precision that a candidate supports."""
    for precision in precisions:
        supported = [
            candidate for candidate in candidates if precision in candidate.provider.precisions
        ]
        if supported:
            bundle = write_bundle(
                directory / f"{trained.role}-{precision}",
                [trained],
                precision=precision,
                calibration=generate_shapes(32)[0],
                report=lambda line: None,
            )
            yield from ((candidate, precision, bundle) for candidate in supported)


def run_in_chunks(engine, pool, inputs):
    """Run an engine as the analyzer does: in chunks of `max_batch_size`, on a thread pool."""
    chunks = [
        slice_tensors(inputs, slice(start, start + engine.max_batch_size))
        for start in range(0, get_batch_size(inputs), engine.max_batch_size)
    ]
    return concatenate_tensors(list(pool.map(engine.run, chunks)))


def print_row(role, engine_name, precision, cloud_count, seconds, remark=""):
    timing = f"{1e3 * seconds:10.2f}{cloud_count / seconds:10.0f}"
    print(f"{role:<9}{engine_name:<28}{precision:<6}{cloud_count:>6}{timing}  {remark}", flush=True)


def compare_engines(role, candidates, arguments, directory, pool):
    """Print one network's rows, and return whether every engine ran within its tolerance."""
    trained = build_network(role)
    on_gpu = arguments.device != "cpu"
    if arguments.small:
        cloud_count, precisions = 2, ["fp32"]
        round_count, call_count = 1, 1
    else:
        cloud_count, precisions = 32, PRECISIONS["cuda" if on_gpu else "cpu"][role]
        round_count, call_count = (5, 10) if on_gpu else (2, 1)
    samples, _ = generate_shapes(cloud_count, seed=1)
    inputs = create_analysis(role, trained.input_config).prepare_inputs(samples)
    exports = list(export_bundles(trained, candidates, precisions, directory))
    runners = build_baselines(role, arguments.device)
    passed = True
    large_batch_runs = []
    for candidate, precision, bundle in exports:
        try:
            engine = candidate.open(bundle, role, EngineOptions(exclusive_process=True))
        except EngineError as error:
            print(f"{role:<9}{candidate!s:<28}{precision:<6}FAILED: {error}", flush=True)
            passed = False
            continue
        if on_gpu and (role, precision) in LARGE_BATCH_CASES:
            large_batch_runs.append((candidate, precision, bundle))
        runners[engine.name, precision] = partial(run_in_chunks, engine, pool)
        if on_gpu and candidate.engine == "torch":  # as in a trainer's process
            runners[f"{engine.name}, no graphs", precision] = candidate.open(bundle, role).run
    seconds = time_interleaved(runners, lambda: (inputs,), round_count, call_count)
    expected = runners[BASELINE, "fp32"](inputs)
    for (name, precision), runner in runners.items():
        result = compare_outputs(expected, runner(inputs), reduced_precision=precision != "fp32")
        passed &= name == BASELINE or result.error_ratio <= 1
        speedup = seconds[BASELINE, "fp32"] / seconds[name, precision]
        remark = f"{speedup:7.1f}x  {result.summary}"
        print_row(role, name, precision, cloud_count, seconds[name, precision], remark)
    for candidate, precision, bundle in large_batch_runs:
        options = EngineOptions(max_batch_size=max(LARGE_BATCH_SIZES), exclusive_process=True)
        time_large_batches(role, candidate.open(bundle, role, options), precision, inputs)
    return passed


def time_large_batches(role, engine, precision, inputs):
    for cloud_count in LARGE_BATCH_SIZES:
        batch = concatenate_tensors([inputs] * (cloud_count // get_batch_size(inputs)))
        seconds = time_interleaved({engine.name: partial(engine.run, batch)}, lambda: (), 2)
        print_row(role, engine.name, precision, cloud_count, seconds[engine.name])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("device", nargs="?", default="cpu")
    parser.add_argument("--small", action="store_true", help="2 clouds in fp32, timed once")
    arguments = parser.parse_args()
    device, thread_count = arguments.device, get_thread_count()
    candidates = list(find_installed_engines(device))
    if not candidates:
        sys.exit(f"error: no engine can run on {device}")
    torch.set_num_threads(thread_count)
    torch.backends.cudnn.allow_tf32 = False  # the baseline is fp32, as the fp32 engines are
    hardware = f"{thread_count} cores" if device == "cpu" else torch.cuda.get_device_name(device)
    print(f"{hardware}, torch {torch.__version__}")
    print(f"{'network':<9}{'engine':<34}clouds{'ms':>10}  clouds/s  speed-up  error")
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(thread_count) as pool:
        results = [
            compare_engines(role, candidates, arguments, Path(directory), pool) for role in ROLES
        ]
    if not all(results):
        sys.exit("error: an engine failed or exceeds its error tolerance; see the last column")


if __name__ == "__main__":
    main()
