"""Inference of the columns that describe each jet or event: its label, weight, number and axis."""

import numpy as np

from jetray.data.formats.base import JaggedColumn
from jetray.data.formats.numeric import is_numeric
from jetray.data.schema.columns import ColumnIndex
from jetray.data.schema.layouts import EXPORTED_ID, JET_KINEMATICS
from jetray.data.schema.weights import find_nominal_weight, has_one_value

EVENT_ALIASES = (
    *("eventno", "eventnumber", "event", "eventid", "eventnum", "eventnr", "eventindex"),
    *("eventidx", "ievent", "evt", "evtid", "evtno", "evtnum", "evtnr", "ievt", "evn"),
    *("eventinfoauxdyneventnumber", "eventinfoauxeventnumber", "entry"),
)
_LABEL_ALIASES = ("label", "labels", "jetlabel", "class", "jetclass", "issignal", "target")


def infer_entry_columns(index: ColumnIndex, has_lists: bool) -> dict[str, str]:
    """Return the columns by role. `has_lists` is false for a table with a row for each particle."""
    columns = _infer_label_columns(index, has_lists)
    if weight := find_nominal_weight(index, has_lists):
        columns["weight"] = weight
    for name in index.table.names:
        role = name.lower()
        if role in JET_KINEMATICS:
            # A list of these describes the jets of an event, not the entry.
            is_list = has_lists and index.has_lists(name) and len(index.read_values(name)) > 0
            if not is_list:
                columns[role] = name
        elif has_lists and role.startswith(("jet_", EXPORTED_ID)) and not role.endswith("_*"):
            # In a table of particle rows, such a column could vary within an entry.
            columns[role] = name
    if has_lists:
        for name in index.find_columns(EVENT_ALIASES):
            if "event" not in columns and has_one_value(index, name):
                columns["event"] = name
    return columns


def _infer_label_columns(index: ColumnIndex, has_lists: bool) -> dict[str, str]:
    """Return a single label column, or else the one-hot columns `label_*`."""
    label_columns = index.find_columns(_LABEL_ALIASES)
    flags = {name.lower(): name for name in index.table.names if name.lower().startswith("label_")}
    if label_columns:
        is_one_hot = len(flags) > 1 and all(_is_flag(index, name) for name in flags.values())
        if not is_one_hot:
            return {"label": label_columns[0]}
    if not flags and has_lists and "y" in index.table.names and _has_class_indices(index, "y"):
        return {"label": "y"}
    return flags


def _is_flag(index: ColumnIndex, name: str) -> bool:
    values = index.read_values(name)
    return is_numeric(values) and set(values.tolist()) <= {0, 1}


def _has_class_indices(index: ColumnIndex, name: str) -> bool:
    """Return whether each entry is one integer, or a row of a one-hot matrix."""
    sample = index.read_sample(name)
    if not isinstance(sample, JaggedColumn):
        return is_numeric(sample) and bool((sample % 1 == 0).all())
    is_rectangular = len(sample.counts) > 0 and np.ptp(sample.counts) == 0
    if not (is_rectangular and index.has_column(f"{name}/0") and _is_flag(index, name)):
        return False
    row_sums = sample.values.reshape(len(sample.counts), -1).sum(axis=1)
    return bool((row_sums == 1).all())
