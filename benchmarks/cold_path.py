"""Cold calls against an earlier version: `python -m benchmarks.cold_path [DATA] [--baseline=REV]`.

Every cloud misses the cache. The host's CPU time is measured with a stand-in engine that only
waits, as the host does for a GPU. The versions run in two processes, and alternate. The baseline is
a Git revision of this clone, by default release 0.1.0.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from . import cold_path_worker
from .cold_path_worker import Case
from .timing import load_clouds

REPOSITORY_ROOT = Path(__file__).parent.parent
SOURCE_ROOTS = "proto", "runtime", "client"
RELEASE_REVISION = "3410f61"  # 0.1.0
CASES = {
    "host CPU, threads=1": Case("PatchMix", True, 1),
    "host CPU, threads=16": Case("PatchMix", True, 16),
    "host CPU, threads=16 and 16 callers": Case("PatchMix", True, 16, caller_count=16),
    "kernels": Case("PatchMix", True, 1, times_kernels=True),
    "PatchMix with the starter teacher": Case("PatchMix", False),
    "MixSwap with the starter divider": Case("MixSwap", False),
}


def extract_revision(revision):
    """Return a directory with the sources of `revision`. It is kept for its compiled kernels."""
    git = ["git", "-C", REPOSITORY_ROOT]
    commit = subprocess.check_output([*git, "rev-parse", "--short", revision], text=True).strip()
    directory = REPOSITORY_ROOT / "build" / f"baseline-{commit}"
    directory.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output([*git, "archive", commit, *SOURCE_ROOTS])
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
    return directory


@contextmanager
def launch_worker(source_directory, clouds_path):
    """Yield a function that measures a `Case` with the sources in `source_directory`."""
    import_path = os.pathsep.join(str(source_directory / root) for root in SOURCE_ROOTS)
    with subprocess.Popen(
        [sys.executable, "-P", "-W", "ignore", cold_path_worker.__file__, clouds_path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": import_path},
    ) as process:

        def measure_case(case):
            print(json.dumps(case), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield measure_case


def print_results(results):
    """Print the medians of `results`, which has each version's measurements of each case."""

    def get_medians(name, field):
        return [statistics.median(run[field] for run in runs) for runs in results[name].values()]

    def print_row(title, values, number_format, remark=""):
        print(f"{title:<42}{values[0]:>10{number_format}}{values[1]:>10{number_format}}  {remark}")

    print(f"{'µs for each cloud':<42}{'baseline':>10}{'current':>10}")
    for name, case in CASES.items():
        old, new = seconds = get_medians(name, "cpu" if case.has_stand_in_engine else "wall")
        if case.times_kernels:
            print_row("  in kernels", np.divide(get_medians(name, "kernel"), seconds), ".0%")
            print_row("  kernel calls for each batch", get_medians(name, "kernel_calls"), ".0f")
        else:
            print_row(name, [1e6 * old, 1e6 * new], ",.0f", f"{old / new:.2f}x")
        if case.thread_count == 16:
            ratios = np.divide(seconds, get_medians("host CPU, threads=1", "cpu"))
            print_row("  relative to threads=1", ratios, ".2f")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?", help="a dataset (default: generated shapes)")
    parser.add_argument("--baseline", default=RELEASE_REVISION, help="a Git revision")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        clouds_path = Path(stack.enter_context(TemporaryDirectory())) / "clouds.npy"
        np.save(clouds_path, load_clouds(512, arguments.data)[0])
        workers = [
            stack.enter_context(launch_worker(directory, clouds_path))
            for directory in (extract_revision(arguments.baseline), REPOSITORY_ROOT)
        ]
        results = {name: defaultdict(list) for name in CASES}
        for round_index in range(arguments.rounds + 1):
            for name, case in CASES.items():
                for measure_case in workers:
                    result = measure_case(case)
                    if round_index:  # the first round loads the kernels
                        results[name][measure_case].append(result)
    print_results(results)


if __name__ == "__main__":
    main()
