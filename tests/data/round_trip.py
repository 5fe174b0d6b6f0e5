"""Seeded jets, and writers for every container, coordinate system and padding."""

from typing import NamedTuple

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import uproot
import vector

COORDINATE_SYSTEMS = (
    "px py pz energy",
    "px py pz mass",
    "pt eta phi mass",
    "pt eta phi E",
    "pt y phi m",
    "pt rapidity phi energy",
    "x y z t",
    "rho phi eta tau",
    "rho phi theta t",
    "rho phi z tau",
    "x y eta t",
)
FILL_VALUES = {"zeros": 0.0, "-999": -999.0, "-1": -1.0, "9999": 9999.0, "NaN": np.nan}
PADDINGS = ("none", *FILL_VALUES, "nulls", "mask", "pf_mask", "tok_mask", "padding_mask")


class Sample(NamedTuple):
    """Massive particles in descending pT, whose coordinates scikit-hep's vector converts."""

    particles: vector.MomentumNumpy4D
    counts: np.ndarray

    @property
    def p4(self):
        return np.stack([getattr(self.particles, name) for name in ("px", "py", "pz", "energy")])

    def split_pt_y_phi(self):
        table = np.stack([self.particles.pt, self.particles.rapidity, self.particles.phi], axis=1)
        return np.split(table, self.counts.cumsum()[:-1])


def make_sample(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 9, rng.integers(3, 8))
    axes = rng.uniform([-2, -np.pi], [2, np.pi], (len(counts), 2)).repeat(counts, axis=0)
    eta, phi = (axes + rng.normal(0, 0.2, axes.shape)).T
    columns = {
        "pt": np.concatenate([np.sort(rng.uniform(1, 20, count))[::-1] for count in counts]),
        "eta": eta,
        "phi": (phi + np.pi) % (2 * np.pi) - np.pi,
        "mass": rng.uniform(0.5, 3, len(eta)),
    }
    return Sample(vector.array(columns), counts)


def make_columns(sample, coordinates, padding):
    """Return awkward lists by name. With a mask, the padding slots contain valid momenta."""
    names = coordinates.split()
    width = int(sample.counts.max()) + 2
    columns = {}
    for name in names:
        attribute = "rapidity" if name == "y" and "pt" in names else name
        values = np.ascontiguousarray(getattr(sample.particles, attribute))
        lists = ak.unflatten(values, sample.counts)
        if padding in FILL_VALUES:
            lists = ak.fill_none(ak.pad_none(lists, width), FILL_VALUES[padding])
        elif padding == "nulls":
            lists = ak.pad_none(lists, width)
        elif padding != "none":
            lists = ak.Array([np.resize(row, width) for row in lists.tolist()])
        columns[name] = lists
    if padding.endswith("mask"):
        is_particle = np.arange(width) < sample.counts[:, None]
        mask = ~is_particle if padding == "padding_mask" else is_particle
        columns[padding] = ak.from_regular(mask)
    return columns


def convert_to_rectangular(columns):
    """Return 2D arrays, with NaN for nulls and after the ends of short lists."""
    width = max(int(ak.max(ak.num(column))) for column in columns.values())
    return {
        name: ak.fill_none(ak.pad_none(1.0 * column, width, clip=True), np.nan).to_numpy()
        for name, column in columns.items()
    }


def convert_to_structured(columns):
    arrays = convert_to_rectangular(columns)
    return np.rec.fromarrays(list(arrays.values()), names=list(arrays)).view(np.ndarray)


def convert_to_rows(columns):
    counts = ak.num(next(iter(columns.values())))
    jet_indices = np.arange(len(counts)).repeat(counts)
    values = {name: ak.fill_none(ak.flatten(1.0 * x), np.nan) for name, x in columns.items()}
    return pd.DataFrame({"jet": jet_indices} | {name: x.to_numpy() for name, x in values.items()})


def convert_to_wide(columns):
    return pd.DataFrame(
        {
            f"{name}_{index}": values
            for name, array in convert_to_rectangular(columns).items()
            for index, values in enumerate(array.T)
        }
    )


def convert_to_nested(columns):
    masks = {name: column for name, column in columns.items() if name.endswith("mask")}
    momenta = ak.zip({name: column for name, column in columns.items() if name not in masks})
    return ak.Array({"particles": ak.zip({"p4": momenta}, depth_limit=2)} | masks)


def write_ttree(columns, path):
    columns = {name: ak.fill_none(column, np.nan) for name, column in columns.items()}
    with uproot.recreate(path) as file:
        file.mktree("tree", {name: x.type.content for name, x in columns.items()}).extend(columns)


def write_rntuple(columns, path):
    with uproot.recreate(path) as file:
        file.mkrntuple("tree", ak.Array({n: ak.fill_none(x, np.nan) for n, x in columns.items()}))


def write_hdf5(arrays, path):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def write_npz(columns, path):
    with path.open("wb") as file:
        np.savez(file, **convert_to_rectangular(columns))


FILE_WRITERS = {
    "TTree": write_ttree,
    "RNTuple": write_rntuple,
    "Parquet": lambda columns, path: ak.to_parquet(ak.Array(columns), path),
    "Parquet, nested": lambda columns, path: ak.to_parquet(convert_to_nested(columns), path),
    "Parquet, rows": lambda columns, path: convert_to_rows(columns).to_parquet(path),
    "HDF5": lambda columns, path: write_hdf5(convert_to_rectangular(columns), path),
    "HDF5, compound": lambda columns, path: write_hdf5(
        {"constituents": convert_to_structured(columns)}, path
    ),
    "HDF5, pandas": lambda columns, path: convert_to_wide(columns).to_hdf(path, key="df", mode="w"),
    "npz": write_npz,
    "CSV, rows": lambda columns, path: convert_to_rows(columns).to_csv(path, index=False),
    "CSV, wide": lambda columns, path: convert_to_wide(columns).to_csv(path, index=False),
}
RECORD_BUILDERS = {
    "lists of records": ak.zip,
    "records of lists": ak.Array,
    "nested records": convert_to_nested,
    "dict of lists": dict,
    "dict of arrays": convert_to_rectangular,
    "structured array": convert_to_structured,
    "DataFrame, rows": convert_to_rows,
    "DataFrame, wide": convert_to_wide,
}
