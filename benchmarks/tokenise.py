"""One tokenising task, from a ROOT file to committed shards, beside the same by hand.

The peer bins the four-vectors with uproot and NumPy, and writes Parquet as jetray does. It trusts
the constituents' order, and checks and counts nothing.

python -m benchmarks.tokenise [FILE.root ...]
"""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import awkward as ak
import numpy as np

from benchmarks.readers import flatten_lists, generate_jets, load_root, write_jetclass
from benchmarks.table import print_note, print_rows
from benchmarks.timing import measure_speedup, restart_on_one_core
from jetray.data.files import find_files
from jetray.data.schema.layouts import AXIS, MOMENTA
from jetray.density.tokenizer import Binning, Tokens
from jetray.ragged import compute_offsets
from jetray.storage.directory import Directory
from jetray.storage.stage import Stage
from jetray.workflows.study.shards import encode_shard
from jetray.workflows.study.sources import scan_sources
from jetray.workflows.study.tokenization import tokenise_range

BINNING = Binning()
load_branches = partial(load_root, "tree", [*MOMENTA[:3], *AXIS, "label_*"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="default: two written by uproot")
    paths = parser.parse_args().files
    restart_on_one_core()
    with tempfile.TemporaryDirectory() as scratch:
        for size in () if paths else (2_000, 100_000):
            paths.append(Path(scratch, f"TTBar_{size}.root"))
            write_jetclass("root", paths[-1], generate_jets(size))
        ratios = dict(compare_tokenising(path, scratch) for path in paths)
        print_rows("Tokenising", "uproot and NumPy, by hand", ratios)


def compare_tokenising(path: Path, scratch: str) -> tuple[str, float]:
    jet_counts = scan_sources(find_files(path), []).jet_counts
    classes = list(jet_counts)
    # As in a training directory, where the file's name determines the split.
    ranges = [
        replace(entry_range, splits=("train",))
        for entry_range in scan_sources(find_files(path), classes).ranges
    ]

    def tokenise_file() -> None:
        for entry_range in ranges:
            tokenise_range(Stage(Directory(scratch)), BINNING, classes, entry_range)

    label = f"{jet_counts.total():,} jets"
    loading_ratio = measure_speedup(tokenise_file, partial(load_branches, path))
    print_note(f"{label}: {loading_ratio:.0%} of the rate of uproot's loading")
    run_peer = partial(tokenise_by_hand, path, Path(scratch, "by_hand.parquet"))
    return label, measure_speedup(tokenise_file, run_peer)


def tokenise_by_hand(path: Path, output_path: Path) -> None:
    branches = load_branches(path)
    counts = ak.num(branches["part_px"]).to_numpy()
    px, py, pz = (flatten_lists(branches[name]).astype(float) for name in MOMENTA[:3])
    eta, phi = (branches[name].to_numpy().repeat(counts) for name in AXIS)
    pt = np.sqrt(px**2 + py**2)
    deta = (np.arcsinh(pz / pt) - eta) * np.sign(eta)
    dphi = (np.arctan2(py, px) - phi + np.pi) % (2 * np.pi) - np.pi
    bins = (
        ((x - axis.low) / axis.step + 1).clip(0, axis.edge_count).astype(np.int32)
        for x, axis in zip((np.log(pt), deta, dphi), BINNING.axes, strict=True)
    )
    cells = BINNING.join_bins(*bins)
    max_count = BINNING.max_constituents
    if counts.max() > max_count:
        cells = flatten_lists(ak.unflatten(cells, counts)[:, :max_count])
        counts = counts.clip(0, max_count)
    output_path.write_bytes(
        encode_shard(np.arange(len(counts)), Tokens(cells, compute_offsets(counts)))
    )


if __name__ == "__main__":
    main()
