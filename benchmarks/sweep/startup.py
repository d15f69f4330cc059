"""The start-up time of a new process."""

import os
import subprocess
import sys
import time
from functools import partial
from tempfile import TemporaryDirectory

from .measure import time_calls

FIRST_BATCH_SCRIPT = """
import numpy as np
from pointmix import Mixer, PatchMix, Scale, Translate
points = np.random.default_rng(0).random((32, 1024, 3), np.float32)
Mixer([PatchMix(), Scale(), Translate()], num_classes=40)(points, np.arange(32))
"""


def run_python(*arguments, **environment):
    command = [sys.executable, *arguments]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)


def benchmark_startup(_):
    """Seconds for a new process. The first row is the baseline."""
    commands = {
        "import numpy": ("-c", "import numpy"),
        "import pointmix": ("-c", "import pointmix"),
        "pointmix --help": ("-m", "pointmix_cli", "--help"),
        "the first batch": ("-c", FIRST_BATCH_SCRIPT),
    }
    seconds = time_calls(
        {name: partial(run_python, *arguments) for name, arguments in commands.items()}, 5
    )
    with TemporaryDirectory() as empty_directory:
        start_time = time.perf_counter()
        run_python("-c", FIRST_BATCH_SCRIPT, NUMBA_CACHE_DIR=empty_directory)
        seconds["the first batch after an install"] = time.perf_counter() - start_time
    for name, duration in seconds.items():
        yield {"what": name, "s": f"{duration:.2f}"}
