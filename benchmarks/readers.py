"""`jetray.read` on each format, compared with that format's library.

The peer is what a user would write with that library and NumPy or awkward, to get the same
four-vectors in descending pT. It knows the layout and validates nothing. The rate of only loading
the file is also measured, as a limit.

python -m benchmarks.readers [--only WORD] [--memory]
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyhepmc
import uproot

import jetray
from benchmarks.table import print_note, print_rows
from benchmarks.timing import measure_speedup, restart_on_one_core
from jetray import Jets
from jetray.data.files import BUNDLED_SAMPLE
from jetray.data.formats.compact import QUANTISATION_STEPS
from jetray.data.schema.layouts import AXIS, MOMENTA
from jetray.data.writers import build_branches, write_branches
from jetray.jets import compute_pt, compute_pt_y_phi
from jetray.ragged import Array
from jetray.storage.directory import Directory

JET_COUNTS = (2_000, 40_000)
PADDED_WIDTH = 150
PHOTON_PDG_ID = 22
_PEAK_MEMORY_PROGRAM = """
import sys
from jetray.data.files import find_files
from jetray.data.read import iterate_jets
sum(map(len, iterate_jets(find_files(sys.argv[1]))))
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


class FileFormat(NamedTuple):
    title: str
    file_name: str
    library: str
    write: Callable[[Path, Jets], object]
    load: Callable[[Path], Any]
    convert: Callable[[Any], Array]  # from the result of `load` to (4, particles) four-vectors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a substring of the format's title")
    parser.add_argument(
        "--memory", action="store_true", help="also measure the peak memory of a chunked read"
    )
    arguments = parser.parse_args()
    restart_on_one_core()
    pa.set_cpu_count(1)
    with tempfile.TemporaryDirectory() as directory:
        for file_format in FORMATS:
            if arguments.only not in file_format.title:
                continue
            path = Path(directory, file_format.file_name)
            compare_readers(file_format, path)
            if arguments.memory:
                command = [sys.executable, "-c", _PEAK_MEMORY_PROGRAM, path]
                peak_kilobytes = int(subprocess.check_output(command, env={}))
                print_note(f"{file_format.title}: a peak of {peak_kilobytes // 1024} MB")


def compare_readers(file_format: FileFormat, path: Path) -> None:
    """Write a file of each size to `path`, and print jetray's speedups in reading it."""
    read_with_jetray = partial(jetray.read, path)
    load_only = partial(file_format.load, path)

    def read_with_peer() -> Array:
        return file_format.convert(load_only())

    speedups = {}
    load_rate_fractions = []
    for jet_count in JET_COUNTS:
        file_format.write(path, generate_jets(jet_count))
        assert_same_particles(read_with_jetray().p4, read_with_peer())
        speedups[f"{jet_count:,} jets"] = measure_speedup(read_with_jetray, read_with_peer)
        load_rate_fractions.append(measure_speedup(read_with_jetray, load_only, round_count=1))
    title, library = file_format.title, file_format.library
    print_rows(f"Reading {title}", f"{library}, by hand", speedups)
    percentages = "; ".join(f"{fraction:.0%}" for fraction in load_rate_fractions)
    print_note(f"{title}: {percentages} of the rate at which {library} only loads it")


def assert_same_particles(actual: Array, expected: Array) -> None:
    """Compare two arrays of four-vectors, in which particles of equal pT may be in any order."""
    np.testing.assert_allclose(compute_pt(actual), compute_pt(expected), rtol=1e-5)
    actual_sums = abs(actual).sum(1, dtype=float)
    expected_sums = abs(expected).sum(1, dtype=float)
    np.testing.assert_allclose(actual_sums, expected_sums, rtol=1e-6)


def generate_jets(jet_count: int) -> Jets:
    """Return bundled jets of all classes, rotated and smeared so that repeats do not compress."""
    random = np.random.default_rng(0)
    jets = jetray.read(BUNDLED_SAMPLE)
    jets = jets[random.choice(np.flatnonzero(jets.counts <= PADDED_WIDTH), jet_count)]
    rotations = np.exp(2j * np.pi * random.random(jet_count)).repeat(jets.counts)
    transverse = (jets.p4[0] + 1j * jets.p4[1]) * rotations
    scales = random.normal(1, 1e-3, len(rotations))
    p4 = np.vstack([transverse.real, transverse.imag, jets.p4[2:]]) * scales
    rotated = Jets.around_their_sums(p4, jets.offsets)
    return replace(rotated, columns={"id": np.arange(jet_count)}).in_order()


# Writers of the files. Particles are shuffled for the formats whose producers do not sort them.


def shuffle_particles(jets: Jets) -> Array:
    """Return the four-vectors, in random order within each jet."""
    random_keys = np.random.default_rng(0).random(jets.p4.shape[1])
    return jets.p4[:, np.argsort(np.arange(len(jets)).repeat(jets.counts) + random_keys)]


def pad_columns(jets: Jets, *columns: Array | float) -> Array:
    """Return per-particle `columns` as a zero-padded (jets, PADDED_WIDTH, columns) array."""
    table = np.zeros((len(jets), PADDED_WIDTH, len(columns)), np.float32)
    mask = np.arange(PADDED_WIDTH) < jets.counts[:, None]
    table[mask] = np.stack(np.broadcast_arrays(*columns), 1)
    return table


def write_jetclass(file_format: Any, path: Path, jets: Jets) -> None:
    table = ak.without_field(build_branches(jets, "top", []), "jetray_id")
    write_branches(table, Directory(str(path.parent)), path.name, file_format)


def write_mod(path: Path, jets: Jets) -> None:
    with h5py.File(path, "w") as file:
        table = np.pad(compute_pt_y_phi(shuffle_particles(jets)), ((0, 0), (0, 2)))
        file.create_dataset("pfcs", data=table, compression="gzip", compression_opts=1)
        file["pfcs"].attrs["cols"] = np.array(["pt", "y", "phi", "m", "pid"], "S")
        file["pfcs_index"] = jets.offsets


def write_aspen(path: Path, jets: Jets) -> None:
    with h5py.File(path, "w") as file:
        table = pad_columns(jets, *jets.p4, *[0] * 7)
        file.create_dataset("PFCands", data=table, compression="gzip", compression_opts=1)
        file["jet_kinematics"] = np.stack([jets.pt, *jets.axis, jets.mass], axis=1)


def write_top_tagging(path: Path, jets: Jets) -> None:
    names = [f"{name}_{i}" for i in range(PADDED_WIDTH) for name in ("E", "PX", "PY", "PZ")]
    table = pad_columns(jets, jets.p4[3], *jets.p4[:3]).reshape(len(jets), -1)
    frame = pd.DataFrame(table, columns=names).assign(is_signal_new=1)
    frame.to_hdf(path, key="table", mode="w", format="table", complib="blosc", complevel=5)


def write_quark_gluon(path: Path, jets: Jets) -> None:
    table = pad_columns(jets, *compute_pt_y_phi(shuffle_particles(jets)).T, PHOTON_PDG_ID)
    np.savez_compressed(path, X=table, y=np.ones(len(jets)))


def write_rows(path: Path, jets: Jets) -> None:
    rows = pd.DataFrame(compute_pt_y_phi(jets.p4), columns=["pt", "y", "phi"])
    rows.insert(0, "jet", np.arange(len(jets)).repeat(jets.counts))
    if path.suffix == ".csv":
        rows.to_csv(path, index=False, float_format="%.6g")
    else:
        rows.to_parquet(path)


def write_nano_aod(path: Path, jets: Jets) -> None:
    """Write events of 24 jets each."""
    counts = np.diff(np.append(jets.offsets[:-1:24], jets.offsets[-1]))
    pt_y_phi = compute_pt_y_phi(shuffle_particles(jets)).T
    columns = np.pad(pt_y_phi, ((0, 1), (0, 0))).astype(np.float32)
    fields = dict(zip(("pt", "eta", "phi", "mass"), columns, strict=True))
    events = ak.unflatten(ak.zip(fields), counts)
    with uproot.recreate(path) as file:
        tree = file.mktree("Events", {"PFCands": events.type.content})
        for start in range(0, len(events), 100):
            tree.extend({"PFCands": events[start : start + 100]})


def write_hepmc(path: Path, jets: Jets) -> None:
    """Write events of 12 jets each."""
    with pyhepmc.open(path, "w") as file:
        for p4 in np.split(jets.p4, jets.offsets[12:-1:12], axis=1):
            particle_count = p4.shape[1]
            masses = np.zeros_like(p4[0])
            pdg_ids = np.full(particle_count, PHOTON_PDG_ID)
            statuses = np.ones(particle_count, int)
            parents = np.zeros((particle_count, 2), int)
            event = pyhepmc.GenEvent()
            event.from_hepevt(0, *p4, masses, pdg_ids, statuses, parents)
            file.write(event)


# The peers: a loader and a converter for each format.


def load_root(tree: str, names: list[str], path: Path) -> dict[str, ak.Array]:
    with uproot.open(path, array_cache=None) as file:
        return file[tree].arrays(filter_name=names, how=dict)


def load_hdf5(path: Path) -> dict[str, Array]:
    with h5py.File(path) as file:
        return {name: array[:] for name, array in file.items()}


def load_hepmc(path: Path) -> list[Array]:
    with pyhepmc.open(path) as file:
        events = (event.numpy.particles for event in file)
        return [np.stack([p.px, p.py, p.pz, p.e])[:, p.status == 1] for p in events]


def sort_by_pt(p4: Any, counts: Array, pt: Array | None = None) -> Array:
    """Return `p4` with each jet in descending pT, without sorting if it already is."""
    p4 = np.asarray(p4)
    starts = np.cumsum(counts) - counts
    key = p4[0] ** 2 + p4[1] ** 2 if pt is None else pt
    if np.isin(np.flatnonzero(key[1:] > key[:-1] * 1.000001) + 1, starts).all():
        return p4
    if counts.mean() > 100:  # a loop is faster for long rows, and awkward for short ones
        order = np.concatenate([keys.argsort() for keys in np.split(-key, starts[1:])])
    else:
        order = flatten_lists(ak.argsort(ak.unflatten(key, counts), ascending=False, stable=False))
    return p4.take(order + starts.repeat(counts), axis=1)


def convert_polar(counts: Array, *columns: Array, is_eta: bool = False) -> Array:
    """Return sorted four-vectors from pT, rapidity (η if `is_eta`), φ and optionally mass."""
    pt, y_or_eta, phi, *mass = (np.asarray(column, float) for column in columns)
    if mass and is_eta:
        pz = pt * np.sinh(y_or_eta)
        energy = np.sqrt(pt**2 + pz**2 + mass[0] ** 2)
    else:
        transverse_mass = np.sqrt(pt**2 + mass[0] ** 2) if mass else pt
        pz = transverse_mass * np.sinh(y_or_eta)
        energy = np.sqrt(transverse_mass**2 + pz**2)
    return sort_by_pt([pt * np.cos(phi), pt * np.sin(phi), pz, energy], counts, pt)


def convert_padded(table: Array, p4_columns: list[int]) -> Array:
    """Return sorted four-vectors, given the indices of px, py, pz and E in `table`."""
    is_particle = table[..., p4_columns[3]] > 0
    return sort_by_pt([table[..., i][is_particle] for i in p4_columns], is_particle.sum(1))


def flatten_lists(lists: ak.Array) -> Array:
    return ak.flatten(lists).to_numpy()


def convert_jetclass(branches: dict[str, ak.Array]) -> Array:
    counts = ak.num(branches["part_px"]).to_numpy()
    return sort_by_pt([flatten_lists(branches[name]) for name in MOMENTA], counts)


def convert_compact(table: pa.Table) -> Array:
    lists = [table[name].combine_chunks() for name in QUANTISATION_STEPS]
    log_pt, deta, dphi = (
        column.values.to_numpy() * step
        for column, step in zip(lists, QUANTISATION_STEPS.values(), strict=True)
    )
    counts = np.diff(lists[0].offsets)
    eta, phi = (table[name].to_numpy().repeat(counts) for name in AXIS)
    return convert_polar(counts, np.exp(log_pt), eta + np.where(eta > 0, deta, -deta), phi + dphi)


def convert_mod(arrays: dict[str, Array]) -> Array:
    return convert_polar(np.diff(arrays["pfcs_index"]), *arrays["pfcs"].T[:4])


def convert_aspen(arrays: dict[str, Array]) -> Array:
    return convert_padded(arrays["PFCands"], [0, 1, 2, 3])


def convert_top_tagging(frame: pd.DataFrame) -> Array:
    table = frame.iloc[:, : 4 * PADDED_WIDTH].to_numpy().reshape(-1, PADDED_WIDTH, 4)
    return convert_padded(table, [1, 2, 3, 0])


def convert_quark_gluon(arrays: dict[str, Array]) -> Array:
    table = arrays["X"]
    is_particle = table[..., 0] > 0
    return convert_polar(is_particle.sum(1), *(table[..., i][is_particle] for i in range(3)))


def convert_rows(rows: pd.DataFrame) -> Array:
    starts = np.flatnonzero(np.diff(rows["jet"], prepend=-1))
    return convert_polar(np.diff(starts, append=len(rows)), rows["pt"], rows["y"], rows["phi"])


def convert_nano_aod(branches: dict[str, ak.Array]) -> Array:
    counts = ak.num(branches["PFCands_pt"]).to_numpy()
    return convert_polar(counts, *map(flatten_lists, branches.values()), is_eta=True)


def convert_hepmc(events: list[Array]) -> Array:
    return sort_by_pt(np.hstack(events), np.array([event.shape[1] for event in events]))


FORMATS = (
    FileFormat(
        "JetClass in ROOT",
        "jetclass.root",
        "uproot",
        partial(write_jetclass, "root"),
        partial(load_root, "tree", [*MOMENTA, "jet_*", "label_*"]),
        convert_jetclass,
    ),
    FileFormat(
        "compact Parquet",
        "compact.parquet",
        "pyarrow",
        partial(write_jetclass, "compact"),
        pq.read_table,
        convert_compact,
    ),
    FileFormat("MOD", "mod.h5", "h5py", write_mod, load_hdf5, convert_mod),
    FileFormat("Aspen Open Jets", "aspen.h5", "h5py", write_aspen, load_hdf5, convert_aspen),
    FileFormat(
        "Top Tagging",
        "top.h5",
        "pandas",
        write_top_tagging,
        partial(pd.read_hdf, key="table"),
        convert_top_tagging,
    ),
    FileFormat(
        "quark/gluon",
        "qg.npz",
        "NumPy",
        write_quark_gluon,
        lambda path: dict(np.load(path)),
        convert_quark_gluon,
    ),
    FileFormat(
        "rows in Parquet", "rows.parquet", "pandas", write_rows, pd.read_parquet, convert_rows
    ),
    FileFormat(
        "rows in CSV",
        "rows.csv",
        "pandas",
        write_rows,
        partial(pd.read_csv, engine="pyarrow"),
        convert_rows,
    ),
    FileFormat(
        "PFNano events",
        "nano.root",
        "uproot",
        write_nano_aod,
        partial(load_root, "Events", ["PFCands_*"]),
        convert_nano_aod,
    ),
    FileFormat("HepMC 3", "events.hepmc", "pyhepmc", write_hepmc, load_hepmc, convert_hepmc),
)

if __name__ == "__main__":
    main()
