"""Exact EMDs on one core, against Wasserstein and POT.

python -m benchmarks.emd [--data FILES] [--peer PYTHON]
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import ot

import jetray
from benchmarks.table import print_note, print_rows
from benchmarks.timing import measure_speedup, restart_on_one_core
from jetray.data.files import BUNDLED_SAMPLE
from jetray.ragged import Array, compute_offsets

JET_CLASSES = {"QCD": "qcd", "top": "top", "W": "w", "H→gg": "hgg"}
JET_SIZES = (2, 10, 100, 200)
EVENT_SIZES = (300, 1000)
ROUND_COUNT = 4  # the first is a warm-up
FIRST_CALL_SCRIPT = """
import time; start_time = time.perf_counter()
import jetray; jetray.emd([[1, 0, 0], [2, 0.1, 0]], [[3, 0, 0.2]])
print(time.perf_counter() - start_time)
"""


class WassersteinPeer:
    """A client of `wasserstein_peer.py`, which runs in the interpreter `python`."""

    def __init__(self, python: str, scratch_directory: str) -> None:
        command = [python, Path(__file__).with_name("wasserstein_peer.py")]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )
        self.path = f"{scratch_directory}/events.npz"

    def compute_distances(
        self, events: list[Array], norm: bool, is_single_pair: bool
    ) -> tuple[Array, float]:
        """Return the peer's distances and its elapsed seconds."""
        offsets = compute_offsets(np.array([len(event) for event in events]))
        np.savez(self.path, particles=np.concatenate(events), offsets=offsets)
        print(json.dumps([self.path, norm, is_single_pair]), file=self.process.stdin)
        seconds = float(self.process.stdout.readline())
        return np.load(f"{self.path}.npy"), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=BUNDLED_SAMPLE, help="with QCD, top, W and H→gg jets")
    parser.add_argument("--peer", default=".venv/peers/bin/python")
    options = parser.parse_args()
    restart_on_one_core()
    jets = jetray.prepare(jetray.read(options.data), rotate=False, reflect=False)
    random = np.random.default_rng()  # unseeded, so that no code is tuned to fixed inputs

    def sample_jets(class_name: str, jet_count: int) -> list[Array]:
        indices = random.choice(np.flatnonzero(jets.label == class_name), jet_count, replace=False)
        return list(jets[indices])

    def make_events(size: int, event_count: int) -> list[Array]:
        """Return events of `size` particles, sampled from the constituents of top jets."""
        pool = np.concatenate(sample_jets("top", 1000))
        return [pool[random.choice(len(pool), size, replace=False)] for _ in range(event_count)]

    with tempfile.TemporaryDirectory() as scratch_directory:
        peer = WassersteinPeer(options.peer, scratch_directory)
        inputs = {title: sample_jets(name, 100) for title, name in JET_CLASSES.items()}
        report_speedups(peer, "emds", inputs)
        inputs = {f"{n} particles": make_events(n, min(400, 3000 // n)) for n in JET_SIZES}
        report_speedups(peer, "emds", inputs)
        inputs = {f"{n} particles": make_events(n, 5000) for n in (2, 10)}
        report_speedups(peer, "emd", inputs | {"top jets": sample_jets("top", 3000)})
        inputs = {f"{n:,} particles": make_events(n, 3 + 2000 // n) for n in EVENT_SIZES}
        speedups = {
            title: measure_wasserstein_speedup(peer, events, "emds", norm=True)
            for title, events in inputs.items()
        }
        print_rows("`emds` of whole events", "Wasserstein", speedups)
        peer.process.communicate()
    speedups = {title: measure_pot_speedup(events) for title, events in inputs.items()}
    print_rows("`emds` of whole events", "POT", speedups)
    report_pot_agreement(list(jets[random.choice(len(jets), 200, replace=False)]))
    command = [sys.executable, "-c", FIRST_CALL_SCRIPT]
    seconds = min(float(subprocess.check_output(command)) for _ in range(3))
    print_note(f"Import and first call in a new process: {seconds:.2f} s")


def report_speedups(
    peer: WassersteinPeer, function_name: str, inputs: dict[str, list[Array]]
) -> None:
    for norm in (True, False):
        speedups = {
            title: measure_wasserstein_speedup(peer, events, function_name, norm)
            for title, events in inputs.items()
        }
        suffix = ", normalised" if norm else ""
        print_rows(f"`{function_name}`{suffix}", "Wasserstein", speedups)


def measure_wasserstein_speedup(
    peer: WassersteinPeer, events: list[Array], function_name: str, norm: bool
) -> float:
    """Return the peer's time over that of `function_name`, which is "emd" or "emds"."""
    is_single_pair = function_name == "emd"
    jetray_seconds, peer_seconds = [], []
    for _ in range(ROUND_COUNT):
        start_time = time.perf_counter()
        if is_single_pair:
            pairs = zip(events[::2], events[1::2], strict=True)
            actual = [jetray.emd(a, b, norm=norm) for a, b in pairs]
        else:
            actual = jetray.emds(events, norm=norm, threads=1)
        jetray_seconds.append(time.perf_counter() - start_time)
        expected, seconds = peer.compute_distances(events, norm, is_single_pair)
        peer_seconds.append(seconds)
    pair_count = len(events) // 2 if is_single_pair else len(events) * (len(events) - 1) // 2
    jetray_microseconds = 1e6 * statistics.median(jetray_seconds[1:]) / pair_count
    peer_microseconds = 1e6 * statistics.median(peer_seconds[1:]) / pair_count
    mean_size = np.mean([len(event) for event in events])
    error = abs(actual - expected).max() / expected.max()
    print_note(
        f"{function_name}, {norm=}, {mean_size:.0f} particles: {jetray_microseconds:.1f} µs "
        f"against {peer_microseconds:.1f}, and within {error:.0e}"
    )
    return peer_microseconds / jetray_microseconds


def measure_pot_speedup(events: list[Array]) -> float:
    rows, columns = events[::2], events[1::2]
    return measure_speedup(
        lambda: jetray.emds(rows, columns, norm=True, threads=1),
        lambda: [[compute_pot_emd(a, b, True) for b in columns] for a in rows],
    )


def report_pot_agreement(events: list[Array]) -> None:
    rows, columns = events[::2], events[1::2]
    for norm in (True, False):
        expected = np.array([[compute_pot_emd(a, b, norm) for b in columns] for a in rows])
        totals = ([1 if norm else event[:, 0].sum() for event in side] for side in (rows, columns))
        errors = abs(jetray.emds(rows, columns, norm=norm) - expected) / np.maximum.outer(*totals)
        print_note(
            f"{errors.size:,} pairs, {norm=}: within {errors.max():.0e} of the total from POT"
        )


def compute_pot_emd(a: Array, b: Array, norm: bool) -> float:
    costs = ot.dist(a[:, 1:], b[:, 1:], "euclidean")
    p, q = a[:, 0], b[:, 0]
    if norm:
        return ot.emd2(p / p.sum(), q / q.sum(), costs, numItermax=10**8)
    total = max(p.sum(), q.sum())
    p, q = (np.append(weights, total - weights.sum()) / total for weights in (p, q))
    return total * ot.emd2(p, q, np.pad(costs, (0, 1), constant_values=1), numItermax=10**8)


if __name__ == "__main__":
    main()
