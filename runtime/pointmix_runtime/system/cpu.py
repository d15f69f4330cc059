"""The number of CPU cores that this process may use."""

import math
import os
from pathlib import Path

_CGROUP_QUOTA_PATH = Path("/sys/fs/cgroup/cpu.max")


def get_thread_count() -> int:
    """Return the number of cores in the affinity mask, at most the cgroup's CPU quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    core_count = (len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count()) or 1
    try:  # a container's affinity mask has all of its host's cores, whatever its quota
        quota, period = map(int, _CGROUP_QUOTA_PATH.read_text().split())
    except (OSError, ValueError):
        return core_count
    return min(core_count, math.ceil(quota / period))
