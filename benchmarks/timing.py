"""Interleaved timing, so that a change in the machine's speed affects all implementations alike."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping

# Without these glibc returns large tensors to the system, and page faults slow the peer most.
_MALLOC_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34)}
_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_MIN_MEASUREMENT_SECONDS = 0.05  # a faster function is called repeatedly


def restart_on_one_core() -> None:
    """Execute this program again, pinned to one core. glibc reads its settings only at start-up."""
    environment = _MALLOC_ENVIRONMENT | _THREAD_ENVIRONMENT
    if environment.items() <= os.environ.items():
        return
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | environment)


def measure_rates(
    functions: Mapping[str, Callable[[], float]], round_count: int
) -> dict[str, float]:
    """Return each function's median items per second, after one warm-up round.

    Each function returns the number of items that it processed.
    """
    measurements: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(1 + round_count):
        for name, function in functions.items():
            start_time = time.perf_counter()
            item_count = function()
            measurements[name].append(item_count / (time.perf_counter() - start_time))
    return {name: statistics.median(values[1:]) for name, values in measurements.items()}


def measure_speedup(
    run_jetray: Callable[[], object], run_peer: Callable[[], object], round_count: int = 3
) -> float:
    """Return the peer's median CPU time divided by jetray's, after one warm-up round."""
    jetray_seconds, peer_seconds = [], []
    for _ in range(1 + round_count):
        jetray_seconds.append(_measure_cpu_seconds(run_jetray))
        peer_seconds.append(_measure_cpu_seconds(run_peer))
    return statistics.median(peer_seconds[1:]) / statistics.median(jetray_seconds[1:])


def _measure_cpu_seconds(function: Callable[[], object]) -> float:
    """Return this process's mean CPU time for one call of `function`."""
    start_time = time.process_time()
    call_count = 0
    while (elapsed := time.process_time() - start_time) < _MIN_MEASUREMENT_SECONDS:
        function()
        call_count += 1
    return elapsed / call_count
