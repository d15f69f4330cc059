"""Running an iterator ahead of its consumer."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch_items[Item](items: Iterator[Item], count: int) -> Generator[Item]:
    """Yield `items`, none of which is None, while one thread produces up to `count` more.

    With a `count` of 0, the caller's thread produces them. Closing the generator stops the thread.
    """
    if not count:
        yield from items
        return
    pool = ThreadPoolExecutor(1, "pointmix-training-prefetch")
    try:
        futures = deque(pool.submit(next, items, None) for _ in range(count))
        while (item := futures.popleft().result()) is not None:
            futures.append(pool.submit(next, items, None))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
