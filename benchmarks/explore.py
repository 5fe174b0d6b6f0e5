"""The time and memory of `jetray explore`, including all of Ray's processes.

python -m benchmarks.explore --jets 10000 --data DIR --only hgg
python -m benchmarks.explore --jets 1000000

If the data contain too few jets, smeared copies are added. Copies make the neighbour search faster,
so time the map on enough distinct jets, such as those of `jetray simulate`.
"""

import argparse
import json
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import jetray
from jetray.data.files import BUNDLED_SAMPLE
from jetray.jets import build_massless_p4, compute_pt_y_phi

JETS_PER_FILE = 100_000


def write_input(jets: jetray.Jets, jet_count: int, data_directory: Path) -> None:
    """Write `jet_count` jets as Parquet: shuffled `jets`, and then smeared copies of them."""
    random = np.random.default_rng(0)
    order = random.permutation(len(jets))
    for start in range(0, jet_count, JETS_PER_FILE):
        indices = np.arange(start, min(start + JETS_PER_FILE, jet_count))
        file_jets = jets[order[indices % len(jets)]]
        is_copy = (indices >= len(jets)).repeat(file_jets.counts)
        pt, y, phi = compute_pt_y_phi(file_jets.p4).T
        pt_noise, y_noise, phi_noise = random.normal(size=(3, len(pt)))
        smeared_p4 = build_massless_p4(
            pt * np.exp(0.3 * pt_noise), y + 0.02 * y_noise, phi + 0.02 * phi_noise
        )
        p4 = np.where(is_copy, smeared_p4, file_jets.p4).astype(np.float32)
        columns = {
            f"part_{name}": pa.LargeListArray.from_arrays(file_jets.offsets, values)
            for name, values in zip(("px", "py", "pz", "energy"), p4, strict=True)
        }
        table = pa.table(columns | {"label": file_jets.label.tolist()})
        pq.write_table(table, data_directory / f"{start:09d}.parquet", row_group_size=10_000)


def measure_command(command: list[str]) -> None:
    """Run `command`, and print its wall time, CPU time and peak memory.

    Total memory is the sum of proportional set sizes, which counts each shared page once.
    """
    cpu_seconds_by_pid = {}
    peak_total_bytes = 0
    peak_process_bytes = 0
    start_time = time.perf_counter()
    with psutil.Popen(command) as driver:
        while driver.poll() is None:
            total_bytes = 0
            with suppress(psutil.Error):
                for process in (driver, *driver.children(recursive=True)):
                    with suppress(psutil.Error):
                        cpu_times = process.cpu_times()
                        cpu_seconds_by_pid[process.pid] = cpu_times.user + cpu_times.system
                        memory = process.memory_full_info()
                        total_bytes += memory.pss
                        peak_process_bytes = max(peak_process_bytes, memory.rss)
            peak_total_bytes = max(peak_total_bytes, total_bytes)
            time.sleep(1)
    if driver.returncode:
        sys.exit(driver.returncode)
    wall_seconds = time.perf_counter() - start_time
    print(
        f"{wall_seconds:,.0f} s, and {sum(cpu_seconds_by_pid.values()):,.0f} s of CPU. "
        f"Peak memory: {peak_total_bytes / 1e9:.2f} GB in all processes, "
        f"and {peak_process_bytes / 1e9:.2f} GB in one."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jets", type=int, default=10_000)
    parser.add_argument("--data", nargs="+", default=[str(BUNDLED_SAMPLE)])
    parser.add_argument("--only", metavar="CLASS")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", help="the output directory (default: a temporary one)")
    arguments = parser.parse_args()
    jets = jetray.read(arguments.data)
    if arguments.only:
        jets = jets[jets.label == arguments.only]
    if not len(jets):
        sys.exit("No jets match --data and --only.")
    copy_count = max(0, arguments.jets - len(jets))
    print(f"{arguments.jets:,} jets, of which {copy_count:,} are smeared copies")
    with tempfile.TemporaryDirectory() as temporary_directory:
        data_directory = Path(temporary_directory, "data")
        data_directory.mkdir()
        write_input(jets, arguments.jets, data_directory)
        output_directory = Path(arguments.out or Path(temporary_directory, "out"))
        executable = str(Path(sys.executable).with_name("jetray"))
        command = [executable, "explore", str(data_directory), "--out", str(output_directory)]
        command += [f"--set={override}" for override in arguments.set]
        measure_command(command)
        table = pq.read_table(output_directory / "jets.parquet", columns=["anomaly_1"])
        scored_count = len(table) - table["anomaly_1"].null_count
        subsample = json.loads((output_directory / "results.json").read_text())["sample"]
        print(f"{scored_count:,} jets have an anomaly score. Sample: {subsample}")


if __name__ == "__main__":
    main()
