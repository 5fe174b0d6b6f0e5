"""`jetray.write_jets`: jets to a ROOT or Parquet file with JetClass's branches."""

import os
import re
from pathlib import PurePosixPath

import awkward as ak
import numpy as np

from jetray.data.files import MAX_ENTRIES
from jetray.data.schema.layouts import EXPORTED_ID, JET_KINEMATICS
from jetray.data.writers import (
    Branches,
    FileFormat,
    build_kinematic_branches,
    build_label_branches,
    write_branches,
)
from jetray.errors import JetrayError, format_error
from jetray.geometry.inputs import validate_four_vectors
from jetray.jet_arrays import build_state_fields, copy_columns
from jetray.jet_classes import normalise_class_name
from jetray.jets import Jets
from jetray.observables.substructure import MAX_AXIS_COUNT, compute_substructure
from jetray.ragged import Array, find_row_indices
from jetray.storage.directory import Directory, make_absolute

SUBSTRUCTURE_BRANCHES = ("jet_sdmass", *(f"jet_tau{n + 1}" for n in range(MAX_AXIS_COUNT)))
_FORMATS_BY_SUFFIX: dict[str, FileFormat] = {".root": "root", ".parquet": "parquet"}
_FINITE_COLUMNS = (*JET_KINEMATICS, "weight", "jec", "quality")  # the reader refuses NaN in these
_MAX_ONE_HOT_CLASSES = 200  # JetClass-II has 188


def write_jets(jets: Jets, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write jets or whole events atomically to a file that `read` and weaver can read.

    The file has JetClass's kinematic, substructure and one-hot label branches, and a branch for
    each column of `jets`. A column such as `jet_pt` replaces the computed branch of that name.
    `read` returns the momenta of `jets.in_order()` exactly, with their axes, frames and columns.
    The column `entry` is stored as `source_entry`. Ids that came from a file are kept.

    Args:
        jets: The jets, as from `read`, `to_jets`, `prepare` or `Model.sample`.
        path: A local path or an fsspec URL that ends in .root or .parquet.
        overwrite: Whether to replace an existing file.

    Raises:
        JetrayError: If `path` has another suffix, exists, or cannot be written; if a constituent
            has no pT; if a momentum or a weight is not finite; or if a column has a reserved name,
            or has not one number or string for each jet.

    Example:
        >>> import tempfile, jetray
        >>> jets = jetray.to_jets([[[30, 0.1, 2], [20, 0.2, 2]]], "pt y phi", label="top")
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     write_jets(jets, f"{directory}/jets.root")
        ...     jetray.read(directory).label.tolist()
        ['top']
    """
    if not isinstance(jets, Jets):
        raise JetrayError(f"Expected Jets, not {type(jets).__name__}: see jetray.to_jets.")
    uri = make_absolute(path)
    parent_uri, _, file_name = uri.rpartition("/")
    file_format = _FORMATS_BY_SUFFIX.get(PurePosixPath(file_name).suffix)
    if file_format is None:
        raise JetrayError(f"path must end in {' or '.join(_FORMATS_BY_SUFFIX)}, unlike {uri}.")
    # The slash keeps the scheme of memory://jets.root, and the root of /jets.root.
    directory = Directory(f"{parent_uri}/")
    try:
        if not overwrite:
            _require_absent(directory, file_name)
        table = _build_table(jets)
        if not overwrite:  # another process may have been faster
            _require_absent(directory, file_name)
        write_branches(table, directory, file_name, file_format)
    except JetrayError as error:
        raise JetrayError(f"Cannot write {uri}: {error}") from None
    except (OSError, NotImplementedError) as error:  # the latter from a read-only file system
        raise JetrayError(f"Cannot write {uri}: {format_error(error)}.") from error


def build_substructure_branches(jets: Jets) -> dict[str, Array]:
    """Return JetClass's `SUBSTRUCTURE_BRANCHES`, as (jets,) float32."""
    mass, tau = compute_substructure(jets)
    columns = np.array([mass, *tau], np.float32)
    return dict(zip(SUBSTRUCTURE_BRANCHES, columns, strict=True))


def _require_absent(directory: Directory, file_name: str) -> None:
    if directory.contains(file_name):
        raise JetrayError("It exists. Pass overwrite=True to replace it.")


def _build_table(jets: Jets) -> ak.Array:
    _validate_momenta(jets)
    columns = _build_column_branches(jets) | build_state_fields(jets)
    jets = jets.in_order()
    branches = build_kinematic_branches(jets, np.result_type(np.float32, jets.p4))
    if not (columns.keys() >= set(SUBSTRUCTURE_BRANCHES) or jets.are_events):
        branches |= build_substructure_branches(jets)
    branches |= _build_one_hot_branches(columns.get("label", np.full(len(jets), "")))
    return ak.Array(branches | columns)


def _validate_momenta(jets: Jets) -> None:
    validate_four_vectors(jets.p4, jets.offsets)
    zero_pt_indices = np.flatnonzero(~jets.p4[:2].any(axis=0))
    if len(zero_pt_indices):
        jet_index = find_row_indices(jets.offsets, zero_pt_indices)[0]
        raise JetrayError(f"Jet {jet_index} has a constituent whose pT is zero.")
    _require_finite("axis", jets.axis.sum(axis=0))


def _require_finite(name: str, values: Array) -> None:
    if values.dtype.kind == "U":
        raise JetrayError(f"The column '{name}' must have numbers, not strings.")
    is_finite = np.isfinite(values)
    if not is_finite.all():
        raise JetrayError(f"The {name} of jet {is_finite.argmin()} is NaN or infinite.")


def _build_column_branches(jets: Jets) -> dict[str, Array]:
    """Return the columns of `jets` by branch name, in which punctuation is replaced by "_"."""
    branches = {}
    for name, values in copy_columns(jets).items():
        if name in _FINITE_COLUMNS:
            _require_finite(name, values)
        branch_name = re.sub(r"\W", "_", name)
        if branch_name in branches:
            raise JetrayError(f"Two columns would get the branch name '{branch_name}'.")
        branches[branch_name] = values
    if "entry" in branches:
        branches.setdefault("source_entry", branches.pop("entry"))
    if "id" in branches:
        ids = branches.pop("id")
        if ids.dtype.kind in "iu" and (ids >= MAX_ENTRIES).all():
            branches[EXPORTED_ID] = ids
        else:  # the indices from `to_jets` would repeat in every file
            branches.setdefault("source_id", ids)
    # Without a label branch, the reader infers the class from the file's name.
    if "label" in branches and (branches["label"] == "").all():
        del branches["label"]
    return branches


def _build_one_hot_branches(labels: Array) -> Branches:
    distinct_labels, indices = np.unique(labels, return_inverse=True)
    class_names = [normalise_class_name(label) if label != "" else "" for label in distinct_labels]
    branch_classes = list(filter(None, class_names))
    if len(branch_classes) > _MAX_ONE_HOT_CLASSES:
        branch_classes = []
    return build_label_branches(np.array(class_names, str)[indices], branch_classes)
