"""The class of each entry, from one-hot flags or from a column of names or numbers."""

import numpy as np

from jetray.data.decoding.chunk import Chunk
from jetray.data.formats.base import JaggedColumn
from jetray.data.formats.numeric import is_numeric
from jetray.data.schema.layouts import Layout
from jetray.jet_classes import ALIASES
from jetray.ragged import Array


def get_label_columns(layout: Layout) -> dict[str, str]:
    """Return the column `label` by its role, or else the one-hot columns `label_*`."""
    if "label" in layout.entries:
        return {"label": layout.entries["label"]}
    return {role: name for role, name in layout.entries.items() if role.startswith("label_")}


def decode_labels(chunk: Chunk, layout: Layout) -> Array:
    """Return each entry's label as text. An alias of a known class becomes that class's name."""
    columns = get_label_columns(layout)
    if "label" in columns:
        values = _get_label_values(chunk, columns["label"])
        if is_numeric(values):
            format_value = layout.classes or _format_label
        else:
            values = np.array([_format_label(value) for value in values.tolist()], str)
            format_value = _format_label
        unique_values, indices = np.unique(values, return_inverse=True)
        labels = ["" if _is_nan(value) else format_value(value) for value in unique_values.tolist()]
    else:
        flags = np.stack([chunk.get_numeric_column(name) for name in columns.values()])
        chunk.require_all(_is_one_hot(flags), "not exactly one label_* flag is set")
        labels = [role.removeprefix("label_") for role in columns]
        indices = flags.argmax(0)
    return np.array([ALIASES.get(label.lower(), label) for label in labels], str)[indices]


def _get_label_values(chunk: Chunk, name: str) -> Array:
    """Return one value for each entry. A one-hot list is replaced by the index of its 1."""
    column = chunk.columns[name]
    if (
        isinstance(column, JaggedColumn)
        and is_numeric(column.values)
        and np.ptp(column.counts) == 0
    ):
        flags = column.values.reshape(len(column.counts), -1).T
        if len(flags) > 1 and _is_one_hot(flags).all():
            return flags.argmax(0)
    return chunk.get_scalar_column(name)


def _is_one_hot(flags: Array) -> Array:
    return (np.count_nonzero(flags, axis=0) == 1) & (flags.max(0) == 1)


def _is_nan(value: object) -> bool:
    return value != value


def _format_label(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    is_missing = value is None or value != value
    return "" if is_missing else str(value).strip()
