"""Writing an array with JetClass's branches as ROOT, Parquet or compact Parquet."""

import io
from collections.abc import Sequence
from typing import Literal

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import uproot
from numpy.typing import DTypeLike

from jetray.data.formats.compact import JET_COLUMN_PREFIXES, QUANTISATION_STEPS
from jetray.data.schema.layouts import AXIS, EXPORTED_ID, LIST_LENGTH_BRANCH, MOMENTA
from jetray.errors import JetrayError, suggest_name
from jetray.jet_classes import JETCLASS_CLASS_NAMES, get_jet_class
from jetray.jets import Jets
from jetray.ragged import Array, compute_offsets, sum_rows
from jetray.storage.directory import Directory

FileFormat = Literal["root", "parquet", "compact"]
type Branches = dict[str, ak.Array | Array]  # by name

_SUFFIXES = {"root": ".root", "parquet": ".parquet", "compact": ".parquet"}
# Readers fetch complete baskets or row groups, so this bounds the cost of a small read.
_JETS_PER_BLOCK = 10_000


def get_file_suffix(file_format: str) -> str:
    """Return the file name suffix of `file_format`, or raise if the format is unknown."""
    if file_format not in _SUFFIXES:
        raise JetrayError(
            f"There is no file format '{file_format}'. {suggest_name(file_format, _SUFFIXES)}"
        )
    return _SUFFIXES[file_format]


def build_branches(jets: Jets, class_name: str, class_names: Sequence[str]) -> ak.Array:
    """Return JetClass's kinematic branches, labels and ids for sampled jets of `class_name`."""
    branches = build_kinematic_branches(jets, np.float32)
    branches |= build_label_branches(np.full(len(jets), class_name), class_names)
    branches[EXPORTED_ID] = jets.id
    return ak.Array(branches)


def build_kinematic_branches(jets: Jets, momentum_dtype: DTypeLike) -> Branches:
    """Return JetClass's kinematic branches. All but the constituents' momenta are float32."""
    _, deta, dphi = jets.relative()
    particle_columns = dict(zip(MOMENTA, jets.p4.astype(momentum_dtype, order="C"), strict=True))
    particle_columns["part_deta"] = deta.astype(np.float32)
    particle_columns["part_dphi"] = dphi.astype(np.float32)
    jet_columns = dict(zip(AXIS, jets.axis, strict=True)) | {
        "jet_pt": jets.pt,
        "jet_energy": sum_rows(jets.p4[3], jets.offsets),
        "jet_mass": jets.mass,
        "jet_nparticles": jets.counts,
    }
    branches = {
        name: ak.unflatten(values, jets.counts) for name, values in particle_columns.items()
    }
    return branches | {name: values.astype(np.float32) for name, values in jet_columns.items()}


def build_label_branches(labels: Array, class_names: Sequence[str]) -> Branches:
    """Return a one-hot branch of `labels` for each class of JetClass and each of `class_names`."""
    return {
        f"label_{get_jet_class(class_name).label}": (labels == class_name).astype(np.int32)
        for class_name in dict.fromkeys([*JETCLASS_CLASS_NAMES, *class_names])
    }


def write_branches(
    table: ak.Array, output_directory: Directory, file_name: str, file_format: FileFormat
) -> None:
    """Write `table`, which has one record for each jet, atomically to `file_name`."""
    suffix = get_file_suffix(file_format)
    if not file_name.endswith(suffix):
        raise JetrayError(
            f"A {file_format} file's name must end in {suffix}, unlike '{file_name}'."
        )
    encoders = {"root": _encode_root, "parquet": _encode_parquet, "compact": _encode_compact}
    output_directory.write(file_name, encoders[file_format](table))


def _encode_root(table: ak.Array) -> bytes:
    buffer = io.BytesIO()
    with uproot.recreate(buffer, compression=uproot.LZ4(4)) as file:
        # Assigning the array would create an RNTuple. A TTree needs a branch for the list lengths.
        tree = file.mktree(
            "tree",
            {name: table[name].type.content for name in table.fields},
            counter_name=lambda _: LIST_LENGTH_BRANCH,
        )
        for start in range(0, len(table), _JETS_PER_BLOCK):
            block = table[start : start + _JETS_PER_BLOCK]
            tree.extend({name: block[name] for name in table.fields})
        return buffer.getvalue()


def _encode_parquet(table: ak.Array) -> bytes:
    return _encode_arrow_table(ak.to_arrow_table(table, extensionarray=False), zstd_level=3)


def _encode_compact(table: ak.Array) -> bytes:
    return _encode_arrow_table(_quantise_table(table), zstd_level=19)


def _quantise_table(table: ak.Array) -> pa.Table:
    offsets = pa.array(compute_offsets(ak.to_numpy(ak.num(table["part_px"]))), pa.int32())
    px, py, deta, dphi = (
        ak.to_numpy(ak.flatten(table[f"part_{name}"])) for name in ("px", "py", "deta", "dphi")
    )
    coordinates = np.log(np.hypot(px, py)), deta, dphi
    particle_columns = {
        name: pa.ListArray.from_arrays(offsets, pa.array(np.rint(values / step), pa.int16()))
        for (name, step), values in zip(QUANTISATION_STEPS.items(), coordinates, strict=True)
    }
    jet_columns = {
        name: ak.to_numpy(table[name])
        for name in table.fields
        if name.startswith(JET_COLUMN_PREFIXES)
    }
    return pa.table(particle_columns | jet_columns)


def _encode_arrow_table(table: pa.Table, zstd_level: int) -> bytes:
    buffer = io.BytesIO()
    pq.write_table(
        table,
        buffer,
        row_group_size=_JETS_PER_BLOCK,
        compression="zstd",
        compression_level=zstd_level,
        use_dictionary=False,  # measurements rarely repeat
    )
    return buffer.getvalue()
