"""EMDs of many jets, on two cores.

python -m benchmarks.emd_scale neighbours    10 for each of 10,000 jets, against the full matrix
python -m benchmarks.emd_scale memory        `jetray emd` on 2,000 and on 20,000 jets
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import jetray
from jetray.data.files import BUNDLED_SAMPLE

NEIGHBOUR_COUNT = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["neighbours", "memory"])
    parser.add_argument("--data", nargs="+", default=[str(BUNDLED_SAMPLE)])
    parser.add_argument("--jets", type=int)
    options = parser.parse_args()
    if options.benchmark == "neighbours":
        benchmark_neighbours(options.data, options.jets or 10_000)
    else:
        benchmark_memory(options.data, options.jets or 20_000)


def benchmark_neighbours(paths: list[str], jet_count: int) -> None:
    jets = jetray.read(paths)
    jets = jetray.prepare(jets[np.random.default_rng().choice(len(jets), jet_count, replace=False)])
    jetray.nearest(jets[:20], NEIGHBOUR_COUNT, norm=True)  # loads the kernels
    actual, nearest_seconds = time_call(partial(jetray.nearest, jets, NEIGHBOUR_COUNT, norm=True))
    matrix, emds_seconds = time_call(partial(jetray.emds, jets, norm=True))
    np.fill_diagonal(matrix, np.inf)
    expected = [row.argsort(kind="stable")[:NEIGHBOUR_COUNT].copy() for row in matrix]
    print(
        f"nearest {nearest_seconds:.1f} s, emds {emds_seconds:.1f} s: "
        f"{emds_seconds / nearest_seconds:.1f}×; "
        f"equal indices: {np.array_equal(actual.indices, expected)}"
    )


def benchmark_memory(paths: list[str], max_jet_count: int) -> None:
    for jet_count in (max_jet_count // 10, max_jet_count):
        peaks, seconds = time_call(partial(measure_job_memory, paths, jet_count))
        summary = ", ".join(f"{name} {peak / 1e6:,.0f} MB" for name, peak in peaks.items())
        megabytes = 8 * jet_count**2 / 1e6
        print(f"{jet_count:,} jets, a matrix of {megabytes:,.0f} MB, {seconds:.0f} s: {summary}")


def measure_job_memory(paths: list[str], jet_count: int) -> dict[str, int]:
    """Run `jetray emd`, and return the peak memory in bytes of its driver and of any one actor."""
    peaks = {"driver": 0, "actor": 0}
    with tempfile.TemporaryDirectory() as output_directory:
        options = ["--out", output_directory, "--jets", str(jet_count), "--actors", "2"]
        command = [Path(sys.executable).with_name("jetray"), "emd", *paths, *options]
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as driver:
            while driver.poll() is None:
                with suppress(psutil.Error):
                    peaks["driver"] = max(peaks["driver"], read_peak_memory(driver))
                    for child in driver.children(recursive=True):
                        if child.name().startswith("ray::_Worker"):
                            peaks["actor"] = max(peaks["actor"], read_peak_memory(child))
                time.sleep(0.5)
    if driver.returncode:
        sys.exit(driver.returncode)
    return peaks


def read_peak_memory(process: psutil.Process) -> int:
    """Return the peak resident set size of `process` in bytes, or 0 if it has exited."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    match = re.search(r"VmHWM:\s*(\d+)", status)
    return 1024 * int(match[1]) if match else 0


def time_call(function: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result of `function` and the elapsed seconds."""
    start_time = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start_time


if __name__ == "__main__":
    main()
