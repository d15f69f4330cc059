"""An engine stub that a test can block, to hold requests inside the analysis."""

import threading

from pointmix_runtime.analysis import analyzer
from pointmix_runtime.engines.base import concatenate_tensors, get_batch_size, slice_tensors
from tests.support import TIMEOUT_SECONDS


class BlockingEngineStub:
    """Replaces every engine with a wrapper of the CPU engine that records and can block runs."""

    def __init__(self, monkeypatch, max_batch_size=1):
        self.batch_sizes, self.devices = [], []  # of each run since the last `block`
        self._unblocked = threading.Event()
        self._unblocked.set()
        stub, open_engine = self, analyzer.open_engine

        class RecordingEngine:
            def __init__(self, bundle, role, engine, device, options):
                self.name, self.max_batch_size = f"stub on {device}", max_batch_size
                self._engine, self._device = open_engine(bundle, role, "onnxruntime", "cpu"), device

            def run(self, inputs):
                cloud_count = get_batch_size(inputs)
                stub.batch_sizes.append(cloud_count)
                stub.devices.append(self._device)
                assert stub._unblocked.wait(TIMEOUT_SECONDS)
                rows = (slice_tensors(inputs, slice(i, i + 1)) for i in range(cloud_count))
                return concatenate_tensors([self._engine.run(row) for row in rows])

        monkeypatch.setattr(analyzer, "open_engine", RecordingEngine)

    def block(self):
        """Clear the records, and make runs wait for `unblock`."""
        self.batch_sizes.clear()
        self.devices.clear()
        self._unblocked.clear()

    def unblock(self):
        self._unblocked.set()
