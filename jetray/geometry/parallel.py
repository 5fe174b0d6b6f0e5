"""Running kernels on Python threads."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral

from jetray.errors import JetrayError
from jetray.ragged import Array, iterate_row_blocks

_PARTICLES_PER_TASK = 4000  # amortises the call overhead, and keeps the response to Ctrl-C fast


def map_event_ranges(
    function: Callable[[int, int], None], offsets: Array, threads: int | None
) -> None:
    """Call `function(start, stop)` on ranges of event indices that partition the events."""
    ranges = iterate_row_blocks(offsets, _PARTICLES_PER_TASK)
    thread_count = min(resolve_thread_count(threads), max(1, len(ranges)))
    run_in_threads(lambda event_range: function(*event_range), ranges, thread_count)


def resolve_thread_count(threads: int | None) -> int:
    """Validate and return `threads`, or return the number of available cores if it is None."""
    if threads is None:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1
    if not isinstance(threads, Integral) or threads < 1:
        raise JetrayError(f"threads must be at least 1, or None for all cores, not {threads!r}.")
    return threads


def run_in_threads[Task](
    function: Callable[[Task], None],
    tasks: Iterable[Task],
    thread_count: int,
    verbose: bool = False,
) -> None:
    """Call `function` on each task, and stop at the first exception.

    The kernels release the GIL. Python threads avoid a second OpenMP runtime beside torch's.
    """
    if verbose:
        tasks = list(tasks)
        function = _add_progress_output(function, len(tasks), thread_count)
    if thread_count == 1:
        for task in tasks:
            function(task)
        return
    pending_tasks = iter(tasks)
    lock = threading.Lock()
    stop_event = threading.Event()

    def run_pending_tasks() -> None:
        try:
            while not stop_event.is_set():
                with lock:
                    task = next(pending_tasks, None)
                if task is None:
                    return
                function(task)
        finally:
            stop_event.set()  # no task remains, or one has failed

    with ThreadPoolExecutor(thread_count) as pool:
        futures = [pool.submit(run_pending_tasks) for _ in range(thread_count - 1)]
        run_pending_tasks()
        for future in futures:
            future.result()


def _add_progress_output[Task](
    function: Callable[[Task], None], task_count: int, thread_count: int
) -> Callable[[Task], None]:
    """Return `function` wrapped to print a line after each tenth of `task_count` calls."""
    start_time = time.perf_counter()
    lock = threading.Lock()
    finished_count = 0

    def run_task(task: Task) -> None:
        nonlocal finished_count
        function(task)
        with lock:
            finished_count += 1
            if 10 * finished_count // task_count > 10 * (finished_count - 1) // task_count:
                fraction = finished_count / task_count
                seconds = time.perf_counter() - start_time
                message = f"  {fraction:.0%} done in {seconds:.2f} s, threads={thread_count}"
                print(message, flush=True)

    return run_task
