"""The decorators that compile kernels with Numba and cache the machine code on disk."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

# No `parallel`: Numba's thread pools do not survive a fork. No `fastmath`: without it, every
# processor rounds identically and therefore selects the same patches.
_NJIT_OPTIONS = {"nogil": True, "error_model": "numpy"}

if hasattr(os, "register_at_fork"):
    # A child that is forked while another thread loads a kernel would deadlock on this lock.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _CompilationLogger(event.Listener):  # type: ignore[misc]
    """Logs one warning per process when kernels compile. A load from disk raises no event."""

    has_logged = False

    def on_start(self, compile_event: Any) -> None:
        module_name = compile_event.data["dispatcher"].py_func.__module__ or ""
        if not self.has_logged and module_name.startswith("pointmix_runtime."):
            self.has_logged = True
            logging.getLogger("pointmix").warning(
                "pointmix is compiling its kernels; this takes several seconds, once per install"
            )

    def on_end(self, compile_event: Any) -> None:
        pass


event.register("numba:compile", _CompilationLogger())


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """A kernel's disk cache, whose failed write, as on a full disk, does not fail the call."""

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        try:
            super().save_overload(signature, compile_result)
        except OSError:
            # Numba writes the index first, so it may now name the file of an older version.
            with suppress(OSError):
                Path(self._cache_file._index_path).unlink()


def _create_dispatcher[Function: Callable[..., Any]](
    function: Function, **options: bool
) -> Function:
    dispatcher = numba.njit(**_NJIT_OPTIONS, **options)(function)
    # The machine code is cached next to the source, or else in the user's cache directory. If
    # neither is writable, as in a read-only container, each process compiles the kernels again.
    with suppress(RuntimeError):
        dispatcher._cache = _OptionalCache(function)  # `enable_caching` sets a `FunctionCache`
    return cast(Function, dispatcher)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, cache the machine code on disk, and release the GIL while running."""
    return _create_dispatcher(function)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `kernel`, but always inlined: for a helper whose call would cost more than its body."""
    return _create_dispatcher(function, forceinline=True)
