"""Prefetching of an iterator's items on a background thread."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor


def prefetch_items[Item](items: Iterator[Item], depth: int) -> Generator[Item]:
    """Yield `items`, which a background thread computes up to `depth` items in advance.

    No item may be None. An exception in `items` is raised after the earlier items are yielded.
    The thread exits when the generator is exhausted or closed.
    """
    executor = ThreadPoolExecutor(1, "jetray-prefetch")
    try:
        futures = deque(executor.submit(next, items, None) for _ in range(depth))
        while (item := futures.popleft().result()) is not None:
            futures.append(executor.submit(next, items, None))
            yield item
    finally:
        executor.shutdown(cancel_futures=True)
