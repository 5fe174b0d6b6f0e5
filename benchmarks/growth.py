"""How a study's time and memory grow from 100,000 to 1,000,000 jets, with a tiny network.

python -m benchmarks.growth [--jets 100000]
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import awkward as ak
import numpy as np
import psutil

import jetray
from jetray.data.files import BUNDLED_SAMPLE
from jetray.data.schema.layouts import EXPORTED_ID
from jetray.data.writers import build_branches, write_branches
from jetray.jet_classes import CLASSES, SPLITS
from jetray.storage.directory import Directory

JOB_COMMAND = [sys.executable, str(Path(__file__).parents[1] / "jobs/train_all.py")]
SPLIT_FRACTIONS = {"train": 0.7, "val": 0.1, "test": 0.2}
JETS_PER_FILE = 35_000
NETWORK_OVERRIDES = ("width=16", "layers=1", "feedforward=16")
TRAINING_OVERRIDES = ("epochs=1", "batch_size=512")


class StudyMeasurement(NamedTuple):
    step_seconds: dict[str, float]
    peak_kilobytes: Counter[str]  # by process type


def write_source(data_directory: Path, jet_count: int) -> None:
    """Write bundled QCD and top jets, sampled with replacement, in JetClass's layout."""
    random = np.random.default_rng(0)
    for class_name in ("qcd", "top"):
        prefix = CLASSES[class_name].prefix
        jets = jetray.read(BUNDLED_SAMPLE / f"train_100M/{prefix}_000.parquet")
        table = ak.without_field(build_branches(jets, class_name, []), EXPORTED_ID)
        for split, (split_directory, file_numbers) in SPLITS.items():
            row_count = round(jet_count * SPLIT_FRACTIONS[split] / 2)
            indices = random.integers(len(table), size=row_count)
            for i, start in enumerate(range(0, row_count, JETS_PER_FILE)):
                file_name = f"{split_directory}/{prefix}_{file_numbers[i]:03d}.root"
                rows = table[indices[start : start + JETS_PER_FILE]]
                write_branches(rows, Directory(data_directory), file_name, "root")


def list_overrides(jet_count: int) -> list[str]:
    overrides = ["data.signals=top", "resources.device=cpu", "controls.source_epochs=1"]
    for split, fraction in SPLIT_FRACTIONS.items():
        overrides.append(f"synthetic.{split}_jets={round(jet_count * fraction / 2)}")
    for section in ("density", "classifier"):
        overrides += [f"{section}.network.{override}" for override in NETWORK_OVERRIDES]
        overrides += [f"{section}.training.{override}" for override in TRAINING_OVERRIDES]
    return overrides


def measure_study(jet_count: int) -> StudyMeasurement:
    step_seconds = {}
    with tempfile.TemporaryDirectory() as directory:
        write_source(Path(directory) / "data", jet_count)
        command = [*JOB_COMMAND, "demo", "--data", f"{directory}/data", "--out", f"{directory}/run"]
        for override in list_overrides(jet_count):
            command += ["--set", override]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with psutil.Popen(command, **pipes) as job, ThreadPoolExecutor() as executor:
            peak_memory = executor.submit(measure_peak_memory, job)
            step_start_time = time.monotonic()
            for line in job.stderr:
                print(line, end="", file=sys.stderr)
                if match := re.match(r"✓ (.*):.* in \d", line):
                    step_seconds[match[1]] = time.monotonic() - step_start_time
                    step_start_time = time.monotonic()
    if job.returncode:
        sys.exit(job.returncode)
    return StudyMeasurement(step_seconds, peak_memory.result())


def measure_peak_memory(job: psutil.Popen) -> Counter[str]:
    """Wait for `job` to exit, and return the peak memory in kB of each process type."""
    peaks_by_pid = {}
    types_by_pid = {}
    while job.poll() is None:
        with suppress(psutil.Error):
            for process in [job, *job.children(recursive=True)]:
                with suppress(psutil.Error, OSError, TypeError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peaks_by_pid[process.pid] = int(re.search(r"VmHWM:\s*(\d+)", status)[1])
                    # Ray sets a worker's process name to its task or actor class.
                    if match := re.match(r"ray::(Read|RayTrainWorker|_Worker)", process.name()):
                        types_by_pid[process.pid] = match[1]
                    elif (
                        "driver" not in types_by_pid.values()
                        and process.cmdline()[:2] == JOB_COMMAND
                    ):
                        types_by_pid[process.pid] = "driver"
        time.sleep(0.2)
    peaks_by_type = Counter()
    for pid, peak in peaks_by_pid.items():
        process_type = types_by_pid.get(pid, "others")
        peaks_by_type[process_type] = max(peaks_by_type[process_type], peak)
    return peaks_by_type


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jets", type=int, default=100_000, help="the size of the smaller study")
    jet_count = parser.parse_args().jets
    jet_counts = (jet_count // 100, jet_count, 10 * jet_count)
    baseline, small, large = (measure_study(count) for count in jet_counts)
    headings = "".join(f"{count:>10,}" for count in jet_counts)
    print(f"{'':40}{headings}  growth")
    for step in small.step_seconds:
        times = "".join(f"{study.step_seconds[step]:8.1f} s" for study in (baseline, small, large))
        print(f"{step:40}{times}{large.step_seconds[step] / small.step_seconds[step]:7.2f}×")
    for process_type, small_peak in small.peak_kilobytes.items():
        large_peak = large.peak_kilobytes[process_type]
        peaks = f"{small_peak / 1000:7.0f} MB{large_peak / 1000:7.0f} MB"
        print(f"{process_type:50}{peaks}{large_peak / small_peak:7.2f}×")


if __name__ == "__main__":
    main()
