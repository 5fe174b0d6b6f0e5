"""The native layout, in which `write_jets` and `Jets.to_awkward` store all that `Jets` hold."""

from typing import Literal

from jetray.data.formats.base import TableFormat
from jetray.data.schema.columns import ColumnIndex
from jetray.data.schema.layouts import EXPORTED_ID, LIST_LENGTH_BRANCH, MOMENTA, Layout
from jetray.jet_arrays import (
    AXIS_FIELDS,
    COMPONENT_FIELDS,
    CONSTITUENTS_FIELD,
    FRAME_FIELDS,
    IS_ORDERED_FIELD,
)
from jetray.jets import FrameState

_MOMENTUM_ROLES = ("px", "py", "pz", "energy")
_RECORD_MOMENTA = tuple(f"{CONSTITUENTS_FIELD}.{field}" for field in COMPONENT_FIELDS)


def detect_native_layout(index: ColumnIndex) -> Layout | None:
    """Return the native layout if the table has it. Each scalar column is its own role."""
    if IS_ORDERED_FIELD not in index.table.names:
        return None
    for momenta in (MOMENTA, _RECORD_MOMENTA):
        if set(momenta) <= set(index.table.names):
            return Layout(
                "jetray",
                (dict(zip(_MOMENTUM_ROLES, momenta, strict=True)),),
                _find_entry_columns(index),
                entry_type=_detect_entry_type(index),
                unit="gev",
                is_native=True,
            )
    return None


def _find_entry_columns(index: ColumnIndex) -> dict[str, str]:
    columns = {
        name: name
        for name in index.table.names
        if not name.startswith(("part_", "label_", f"{CONSTITUENTS_FIELD}."))
        and name != LIST_LENGTH_BRANCH
        and not index.has_lists(name)
    }
    id_column = columns.pop("id", None)
    if index.table.format_name is not TableFormat.MEMORY:
        columns.pop("entry", None)  # it must locate the jet in this file
    elif id_column:
        columns[EXPORTED_ID] = id_column
    return columns


def _detect_entry_type(index: ColumnIndex) -> Literal["jets", "events", "either"]:
    state_field = FRAME_FIELDS["state"]
    if state_field in index.table.names and FrameState.EVENT in index.read_values(state_field):
        return "events"
    # Padded arrays have neither frames nor an axis.
    return "jets" if AXIS_FIELDS[0] in index.table.names else "either"
