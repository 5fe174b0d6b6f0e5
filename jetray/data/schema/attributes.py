"""Inference of the columns with the particles' identity, generator status and padding mask."""

import re

import numpy as np

from jetray.data.formats.numeric import is_numeric
from jetray.data.options import ReadOptions
from jetray.data.schema.columns import ColumnIndex, normalise_name
from jetray.data.schema.layouts import DIRECTION, ColumnNames
from jetray.data.schema.masks import MaskInference
from jetray.data.schema.momenta import get_anchor, list_sibling_prefixes

ATTRIBUTE_ALIASES = {
    "pid": ("pdgid", "pid", "pdg", "pdgcode"),
    "charge": ("charge", "q"),
    "puppi": ("puppiweight", "puppiw", "puppi"),
    "status": ("status", "statuscode", "generatorstatus", "genstatus", "isthep"),
    "mask": ("mask", "valid"),
}
_COMMON_PARTICLE_IDS = (11, 13, 21, 22, 111, 130, 211, 310, 321, 2112, 2212)
_STATUS_NAME = re.compile(r"(?P<prefix>.*)status(codes?|hepmc|gen|mc|truth|part)?")
_STATUS_SAMPLE_ROW_COUNT = 2**14  # a generator record lists its final particles last


def infer_attribute_columns(
    index: ColumnIndex,
    momenta: ColumnNames,
    named_columns: ColumnNames,
    read_options: ReadOptions,
    infers_columns: bool,
) -> dict[str, str]:
    """Return the attributes in `named_columns` and, if `infers_columns`, those beside `momenta`.

    A status becomes the role `status` or `pythia_status`, and a mask `mask` or `inverted_mask`.
    """
    anchor = get_anchor(momenta)
    columns = _find_siblings(index, anchor) if infers_columns and anchor else {}
    if "pid" in columns and not has_particle_ids(index, columns["pid"]):
        del columns["pid"]
    columns |= {role: named_columns[role] for role in ATTRIBUTE_ALIASES if role in named_columns}

    status_column = columns.pop("status", None)
    if infers_columns and anchor and not status_column:
        status_column = _find_status(index, anchor)
    if status_column and not read_options.all_statuses:
        if status_role := _infer_status_role(index, status_column):
            columns[status_role] = status_column
        elif "status" in named_columns:
            columns["status"] = status_column

    mask_column = columns.pop("mask", None)
    if anchor and not read_options.unmasked:
        direction = {role: name for role, name in momenta.items() if role in DIRECTION}
        inference = MaskInference(index, direction, anchor)
        if infers_columns and not mask_column:
            mask_column = inference.find_mask()
        if mask_column:
            mask_role = "inverted_mask" if inference.is_inverted(mask_column) else "mask"
            columns[mask_role] = mask_column
    return columns


def has_particle_ids(index: ColumnIndex, name: str) -> bool:
    """Return whether the column `name` has PDG ids, rather than counters, charges or classes."""
    values = index.read_values(name)
    if not len(values):
        return True
    if not is_numeric(values):
        return False
    values = values[np.isfinite(values) & (values != 0)]
    # The most frequent negative value may be a sentinel that pads the lists.
    negative_ids, counts = np.unique_counts(values[values < 0])
    if len(counts):
        modal_id = negative_ids[counts.argmax()]
        if -modal_id not in _COMMON_PARTICLE_IDS:
            values = values[values != modal_id]
    if np.isin((211, -211), values).all():  # in a generator record, the common ids are a minority
        return True
    return bool(np.isin(abs(values), _COMMON_PARTICLE_IDS).sum() > len(values) / 2)


def _find_siblings(index: ColumnIndex, anchor: str) -> dict[str, str]:
    """Return the attribute columns that have the prefix and the shape of `anchor`."""
    prefixes = list_sibling_prefixes(anchor)
    has_lists = index.has_lists(anchor)
    if anchor.rstrip("/:").rpartition("/")[2].isdecimal():  # a feature of an array
        prefixes.append("")
    columns: dict[str, str] = {}
    for role, aliases in ATTRIBUTE_ALIASES.items():
        for prefix in prefixes:
            for name in index.find_columns(aliases, prefix):
                if role not in columns and index.has_lists(name) == has_lists:
                    columns[role] = name
    return columns


def _find_status(index: ColumnIndex, anchor: str) -> str | None:
    """Return the only status column under any other prefix that has a value for each particle."""
    matches = []
    for name in index.table.names:
        match = _STATUS_NAME.fullmatch(normalise_name(name))
        if not match or index.is_other_collection(match["prefix"], anchor, ("pt", "px")):
            continue
        if index.has_lists(name) == index.has_lists(anchor) and index.has_equal_counts(
            name, anchor
        ):
            matches.append(name)
    return matches[0] if len(matches) == 1 else None


def _infer_status_role(index: ColumnIndex, name: str) -> str | None:
    """Return the role of the status column `name`, or None if its convention is unknown.

    HepMC marks a final particle with 1, and Pythia with a positive code from 11 up.
    """
    if index.has_lists(name):
        codes = index.read_values(name)
    else:
        codes = index.read_values(name, _STATUS_SAMPLE_ROW_COUNT)
    if not is_numeric(codes) or ((codes >= 5) & (codes <= 10)).any():  # HepMC reserves 5 to 10
        return None
    if (codes == 1).any():
        finite_codes = codes[np.isfinite(codes)]
        is_flag = (abs(finite_codes) <= 1).all() and (finite_codes != 1).any()
        return None if is_flag else "status"
    return "pythia_status" if (codes <= -11).any() and (codes >= 11).any() else None
