"""The engine tests, two benchmarks, and load tests with the published-size teacher.

    python -m benchmarks.gpu [--device cuda] [--data FILE] [--small] [PART ...]

Each part is a child process with a timeout, and the timeouts add up to under 9 minutes. A part that
fails does not stop the others. The exit status is 1 if any part did not pass.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from shlex import join
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
GRACE_SECONDS = 2  # from SIGINT to SIGKILL
_POINTMIX = ["-m", "pointmix_cli"]


class Part(NamedTuple):
    name: str
    timeout_seconds: float
    python_arguments: list


def plan_parts(device, data_path, small, directory):
    """Return the parts in order. `directory` receives the bundle that the load tests serve."""
    on_gpu = device != "cpu"
    selection = ["-m", "gpu"] if on_gpu else ["-m", "not slow", "-k", "cpu and fp32"]
    tests = ["-m", "pytest", "-v", "--tb=short", ROOT / "tests/runtime/engines", ROOT / "tests/gpu"]
    benchmark = ["-m", "benchmarks.engines", device, *(["--small"] if small else [])]
    geometry = ["-m", "benchmarks.standalone", device, *(["--small"] if small else [])]
    geometry += ["--data", data_path] if data_path else []
    bundle = directory / "bundle"
    export = ["-m", "benchmarks.published", bundle, "fp16" if on_gpu else "fp32"]
    loadtest = [
        *_POINTMIX,
        "loadtest",
        "--serve",
        join([f"--bundle={bundle}", f"--device={device}"]),
    ]
    loadtest += ["--data", data_path] if data_path else []
    if small:
        loadtest += ["--batch-size=4", "--clouds=8", "--concurrency=1", "--seconds=1"]
    else:
        loadtest += ["--concurrency=1,4,16", "--processes=4", "--seconds=3"]
    return [
        Part("doctor", 30, [*_POINTMIX, "doctor", "--device", device]),
        Part("tests", 130, [*tests, *selection]),
        Part("benchmark", 125, benchmark),
        Part("geometry", 45, geometry),
        Part("export", 45, export),
        Part("cold", 85, [*loadtest, "--traffic=cold"]),
        Part("warm", 45, [*loadtest, "--traffic=warm"]),
    ]


def run_part(part):
    """Run `part` in its own process group, and return "passed" or the reason for its failure."""
    command = [sys.executable, "-u", "-P", *map(str, part.python_arguments)]
    import_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": import_path, "POINTMIX_TEST_GPU": "required"}
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        env=environment,
        process_group=0,
    ) as process:
        try:
            status = process.wait(part.timeout_seconds)
        except subprocess.TimeoutExpired:
            process.send_signal(signal.SIGINT)  # pytest then reports the failures so far
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            return f"FAILED: timeout of {part.timeout_seconds:g} s"
        finally:
            with suppress(ProcessLookupError):  # a server of the part must not keep the GPU
                os.killpg(process.pid, signal.SIGKILL)
    return f"FAILED: exit status {status}" if status else "passed"


def run_parts(parts):
    """Run all `parts`, print a summary, and return whether all passed."""
    rows = []
    for part in parts:
        print(f"\n== {part.name}", flush=True)
        start_time = time.monotonic()
        outcome = run_part(part)
        rows.append((part.name, time.monotonic() - start_time, outcome))
    print("\n== summary")
    for name, seconds, outcome in rows:
        print(f"{name:<10}{seconds:5.0f} s  {outcome}")
    return all(outcome == "passed" for _, _, outcome in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help="default: all parts")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--data", type=Path, help="the load tests' clouds; default: generated")
    parser.add_argument("--small", action="store_true", help="sizes that suit a CPU")
    parser.add_argument("--timeout-factor", type=float, default=1.0, help="for slower hosts")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory() as directory:
        parts = plan_parts(arguments.device, arguments.data, arguments.small, Path(directory))
        names = [part.name for part in parts]
        if unknown_names := set(arguments.parts) - set(names):
            parser.error(f"PART must be one of {', '.join(names)}; got {min(unknown_names)}")
        passed = run_parts(
            part._replace(timeout_seconds=part.timeout_seconds * arguments.timeout_factor)
            for part in parts
            if part.name in (arguments.parts or names)
        )
    sys.exit(not passed)


if __name__ == "__main__":
    main()
