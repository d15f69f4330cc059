"""An iterable that mixes upcoming batches on background threads."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from pointmix_proto.errors import InvalidInput
from pointmix_proto.validation import format_value

from ..backends.base import CANCEL_EVENT
from ..keys import BatchKey
from ..torch_context import get_epoch_markers, is_data_loader, reads_from_workers
from .batch_mixer import BatchMixer
from .records import contains_tensor, copy_buffers

# The source is read ahead of the consumer, so its saved state would skip batches.
_UNFORWARDED_ATTRIBUTES = ("state_dict", "load_state_dict")


@dataclass(frozen=True, eq=False)
class PrefetchingIterable:
    """The mixed batches of a source iterable, in order. `Mixer.wrap` creates it.

    It can be iterated repeatedly if its source can, and has a length if its source has one. The
    source is read on the caller's thread, up to `prefetch` batches ahead. The source may reuse its
    buffers: each batch is copied before the next is read, unless it comes from DataLoader workers.

    The public attributes of the source, such as `sampler`, `dataset` and `batch_size`, can be read
    from this object. Its `state_dict` cannot, because it would count batches that were read ahead.

    Attributes:
        source: The iterable that was passed to `Mixer.wrap`.
    """

    source: Iterable[Any]
    batch_mixer: BatchMixer
    prefetch_count: int

    def __post_init__(self) -> None:
        is_iterable = isinstance(self.source, Iterable) or hasattr(self.source, "__getitem__")
        if not is_iterable or isinstance(self.source, str | bytes | Mapping):
            raise InvalidInput(
                "batches must be an iterable of batches, such as a DataLoader or a list; "
                f"got {format_value(self.source)}"
            )

    def __getattr__(self, name: str) -> Any:
        # `source` is missing while this object is being unpickled.
        if name.startswith("_") or name in ("source", *_UNFORWARDED_ATTRIBUTES):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.source, name)

    def __len__(self) -> int:
        """Return the length of the source.

        Raises:
            TypeError: The source has no length.
        """
        return len(self.source)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        """Start a pass over the source.

        An exception from the source or from mixing is raised after all earlier batches have been
        yielded. When the iterator is closed, as by a `break`, pending batches are canceled, and
        calls in flight are neither awaited nor retried.

        Yields:
            Each mixed batch, as from `BatchMixer.__call__`.
        """
        cancel_event = threading.Event()
        pool = ThreadPoolExecutor(
            max_workers=self.prefetch_count,
            thread_name_prefix="pointmix-prefetch",
            initializer=partial(CANCEL_EVENT.set, cancel_event),
        )
        keys = self.batch_mixer.session.keys
        pending_calls: deque[tuple[BatchKey | None, Future[Any]]] = deque()

        def consume_batch() -> Any:
            key, future = pending_calls.popleft()
            if key:
                keys.finish_prefetch(key, was_consumed=True)
            return future.result()

        try:
            for call in self._submit_batches(pool):
                pending_calls.append(call)
                if len(pending_calls) > self.prefetch_count:
                    yield consume_batch()
            while pending_calls:
                yield consume_batch()
        finally:
            cancel_event.set()
            pool.shutdown(wait=False, cancel_futures=True)
            for key, _ in reversed(pending_calls):
                if key:
                    keys.finish_prefetch(key, was_consumed=False)

    def _submit_batches(
        self, pool: ThreadPoolExecutor
    ) -> Iterator[tuple[BatchKey | None, Future[Any]]]:
        """Yield a key and a future for each batch. If the source raises, yield a failed future."""
        try:
            epoch_markers = get_epoch_markers(self.source)
            owns_batches = reads_from_workers(self.source)
            for batch in self.source:
                owned_batch = batch if owns_batches else copy_buffers(batch)
                # Both are read here, in order, so that thread scheduling cannot change a result.
                progress = self.batch_mixer.get_progress()
                key = self.batch_mixer.session.keys.draw_batch_key(
                    uses_torch=is_data_loader(self.source) or contains_tensor(batch),
                    epoch_markers=epoch_markers,
                    is_prefetch=True,
                )
                yield key, pool.submit(self.batch_mixer.mix_batch, owned_batch, key, progress)
        except Exception as error:
            failed_future: Future[Any] = Future()
            failed_future.set_exception(error)
            yield None, failed_future
