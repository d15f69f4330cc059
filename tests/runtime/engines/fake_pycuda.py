"""A strict fake of `pycuda.driver`. It uses no GPU, and enforces the documented preconditions.

Every public name exists in the real module. A stream's work runs only when it is synchronized, and
new memory holds NaN, so a result that is read too early is wrong.
"""

import threading
import weakref
from types import SimpleNamespace

import numpy as np

_TOTAL_BYTES = 2**40


class _DriverState:
    def __init__(self):
        self.initialized = False
        self.gpu_names = ["Fake GPU 1", "Fake GPU 2"]
        self.free_bytes = _TOTAL_BYTES
        self.memory = {}  # address -> bytes
        self.next_address = 2**20
        self.pinned_arrays = []
        self.streams = weakref.WeakValueDictionary()
        self.violations = []
        self.context_stacks = {}  # thread -> contexts

    @property
    def context_stack(self):
        return self.context_stacks.setdefault(threading.get_ident(), [])

    def require(self, condition, message):
        """Raise unless `condition` holds, and record it: a destructor may suppress the error."""
        if not condition:
            self.violations.append(message)
            raise AssertionError(message)

    def get_current_gpu(self, gpu=None):
        self.require(self.context_stack, "no context is current on this thread")
        self.require(gpu in (None, self.context_stack[-1]._gpu), "another GPU's context is current")
        return self.context_stack[-1]._gpu


_state = _DriverState()


class _ContextResource:
    """A resource that must be created, used and freed in one GPU's context."""

    def __init__(self):
        self._state, self._gpu = _state, _state.get_current_gpu()

    def _check_context(self):
        self._state.get_current_gpu(self._gpu)

    def __del__(self):
        if hasattr(self, "_gpu"):
            self._check_context()


class Error(Exception):
    pass


class MemoryError(Error):
    pass


def init():
    _state.initialized = True


class Context:
    def __init__(self, gpu):
        self._gpu, self._state = gpu, _state
        self._thread = threading.get_ident()

    def __del__(self):
        """On the retaining thread, PyCUDA pushes a primary context to release it, with no pop."""
        if self._thread == threading.get_ident():
            self._state.context_stack.append(SimpleNamespace(_gpu=self._gpu))

    def push(self):
        self._state.context_stack.append(self)

    @staticmethod
    def pop():
        _state.get_current_gpu()
        _state.context_stack.pop()


class Device:
    def __init__(self, index):
        _state.require(_state.initialized, "init() must be called first")
        self._index = index

    def name(self):
        return _state.gpu_names[self._index]

    def compute_capability(self):
        return 9, 0

    def retain_primary_context(self):
        return Context(self._index)


class Stream(_ContextResource):
    def __init__(self, flags=0):
        super().__init__()
        self._queue = []
        _state.streams[id(self)] = self

    @property
    def handle(self):
        return id(self)

    def synchronize(self):
        self._check_context()
        while self._queue:
            self._queue.pop(0)()


class DeviceAllocation(_ContextResource):
    def __init__(self, size):
        super().__init__()
        self._address = _state.next_address
        _state.next_address += -(-size // 256) * 256
        _state.memory[self._address] = np.full(size, 255, np.uint8)
        _state.free_bytes -= size

    def __int__(self):
        return self._address

    def __del__(self):
        self._state.free_bytes += len(self._state.memory.pop(self._address))
        super().__del__()


def mem_get_info():
    _state.get_current_gpu()
    return _state.free_bytes, _TOTAL_BYTES


def mem_alloc(size):
    _state.require(size > 0, "an allocation cannot be empty")
    if size > _state.free_bytes:
        raise MemoryError("cuMemAlloc failed: out of memory")
    return DeviceAllocation(size)


def pagelocked_empty(shape, dtype):
    _state.get_current_gpu()
    _state.pinned_arrays.append(np.full(shape, np.nan, dtype))
    return _state.pinned_arrays[-1]


def _get_byte_views(host, allocation, stream):
    stream._check_context()
    is_pinned = any(np.shares_memory(host, array) for array in _state.pinned_arrays)
    _state.require(is_pinned, "an asynchronous copy needs page-locked memory")
    _state.require(host.flags.c_contiguous, "a copy needs contiguous memory")
    device = _state.memory[int(allocation)]
    _state.require(host.nbytes <= len(device), "a copy exceeds its allocation")
    return host.reshape(-1).view(np.uint8), device[: host.nbytes]


def memcpy_htod_async(dest, src, stream):
    host, device = _get_byte_views(src, dest, stream)
    stream._queue.append(lambda: np.copyto(device, host))


def memcpy_dtoh_async(dest, src, stream):
    host, device = _get_byte_views(dest, src, stream)
    stream._queue.append(lambda: np.copyto(host, device))
