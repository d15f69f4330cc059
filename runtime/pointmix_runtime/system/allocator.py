"""glibc allocator settings, for processes that pointmix owns. Library calls never apply them."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # parameters of mallopt(3)


def configure_allocator(retained_mb: int = 64) -> None:
    """Make glibc use one arena, and retain up to `retained_mb` MiB of freed memory for reuse.

    By default each thread has its own arena and a freed batch is returned to the kernel, so the
    next batch's page faults cost as much as mixing it. Call this before starting threads: a thread
    keeps the arena that it already has. With another C library, it does nothing.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, retained_mb << 20)
