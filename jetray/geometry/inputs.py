"""Conversion of events, in any supported container, to one flat table of particles."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.records import flatten_records, has_fields, is_awkward, is_data_frame
from jetray.jets import Jets
from jetray.ragged import Array, compute_offsets, find_row_indices, sum_rows
from jetray.sentinels import find_sentinels

_MIN_MOMENTUM, _MAX_MOMENTUM = 1e-100, 1e100  # so that sums of squares stay within float64


def collect_events(events: Any) -> Any:
    """Return `events`, with an iterator as a list, and a list of one-jet slices as `Jets`."""
    if isinstance(events, Iterator):
        events = list(events)
    is_list = isinstance(events, list | tuple) and len(events) > 0
    if is_list and all(isinstance(event, Jets) and len(event) == 1 for event in events):
        return Jets.concatenate(events)
    return events


def wrap_single_event(event: Any, name: str) -> Any:
    """Return a collection that contains only `event`: an array, a record or a one-jet slice."""
    if isinstance(event, Jets):
        if len(event) != 1:
            raise JetrayError(f"{name} holds {len(event):,} jets; pass one, such as jets[:1].")
        return event
    return _add_event_axis(event) if has_fields(event, ndim=2) else [event]


def flatten_events(
    events: Any, column_count: int, format_name: Callable[[int], str]
) -> tuple[Array, Array]:
    """Return a new (particles, column_count) float64 table, and the events' offsets in it.

    `format_name` maps an event's index to its name in error messages.
    """
    if isinstance(events, Jets) or has_fields(events):
        if column_count > 3:
            raise JetrayError("Jets and records give only pT, rapidity and φ, so gdim cannot be 3.")
        table, offsets = flatten_records(events)
        return table[:, :column_count], offsets
    if is_awkward(events) and events.ndim == 3:
        import awkward as ak

        widths = ak.ravel(ak.num(events, axis=2))
        if len(widths) and not ak.any(ak.is_none(events)) and ak.min(widths) >= column_count:
            table = ak.fill_none(ak.flatten(events)[:, :column_count], np.nan, axis=-1)
            counts = ak.to_numpy(ak.num(ak.drop_none(events, axis=1)))
            table = ak.to_numpy(ak.drop_none(table, axis=0)).astype(np.float64)
            return _clear_padding(table), compute_offsets(counts)
    try:
        tables = [
            convert_to_table(event, column_count, format_name(index))
            for index, event in enumerate(events)
        ]
    except TypeError:
        raise JetrayError(f"Expected a sequence of events, not {type(events).__name__}.") from None
    counts = np.array([len(table) for table in tables], np.int64)
    table = np.concatenate([np.empty((0, column_count)), *tables])
    return _clear_padding(table), compute_offsets(counts)


def convert_to_table(event: Any, column_count: int, name: str) -> Array:
    """Return the first `column_count` columns of one event, without others such as particle ids."""
    if isinstance(event, Jets):
        raise JetrayError(f"{name} is a Jets object in a list. Join them with Jets.concatenate.")
    if has_fields(event, ndim=2):
        return flatten_events(_add_event_axis(event), column_count, lambda _: name)[0]
    table = convert_to_float_array(event, name)
    if table.ndim in (1, 2) and not len(table):
        return np.empty((0, column_count))
    if table.ndim != 2 or table.shape[1] < column_count:
        raise JetrayError(
            f"{name} has the shape {table.shape}, but needs a row for each particle, "
            f"with a weight and {column_count - 1} coordinates."
        )
    return table[:, :column_count]


def convert_to_float_array(values: Any, name: str) -> Array:
    """Return the argument `name` as a float64 array. Masked values are padding, and become 0."""
    try:
        array = values.to_numpy() if is_awkward(values) else np.asanyarray(values)
        if array.dtype.kind in "biuf":
            return np.asarray(np.ma.filled(array, 0), np.float64)
    except (ValueError, TypeError):
        pass
    raise JetrayError(f"{name} is not a rectangular array of real numbers.")


def validate_offsets(offsets: Array, particle_count: int) -> None:
    """Raise unless `offsets` partition the particles. The kernels index with them unchecked."""
    has_valid_ends = len(offsets) > 0 and offsets[0] == 0 and offsets[-1] == particle_count
    if not has_valid_ends or np.count_nonzero(offsets[1:] < offsets[:-1]):
        raise JetrayError(
            f"offsets must start at 0, never decrease, and end at the number of particles, "
            f"{particle_count:,}."
        )


def validate_four_vectors(p4: Array, offsets: Array) -> None:
    """Raise for the first jet that would make a kernel overflow, underflow or compute with NaN."""
    validate_offsets(offsets, p4.shape[1])
    is_bounded = (
        float(p4.min(initial=0)) > -_MAX_MOMENTUM and float(p4.max(initial=0)) < _MAX_MOMENTUM
    )
    min_energy = float(p4[3].min(initial=1))
    if is_bounded and min_energy > _MIN_MOMENTUM:
        return
    magnitudes = abs(p4).max(axis=0).astype(np.float64)
    for is_invalid, description in (
        (~np.isfinite(magnitudes), "a four-vector that is NaN or infinite"),
        (p4[3] < 0, "a negative energy"),
        (magnitudes >= _MAX_MOMENTUM, f"a four-vector beyond {_MAX_MOMENTUM:g}"),
    ):
        if is_invalid.any():
            index = find_row_indices(offsets, np.flatnonzero(is_invalid))[0]
            raise JetrayError(f"Jet {index} has {description}.")
    totals = sum_rows(magnitudes, offsets)
    is_too_small = (totals > 0) & (totals < _MIN_MOMENTUM)
    if is_too_small.any():
        index = is_too_small.argmax()
        raise JetrayError(f"Jet {index} has a total energy below {_MIN_MOMENTUM:g}.")


def _clear_padding(table: Array) -> Array:
    """Set the rows of NaN or of a negative sentinel to zero, in place, and return `table`."""
    if table.shape[1] >= 3 and not (table[:, 0] >= 0).all():
        indices = find_sentinels(dict(zip(("pt", "rapidity", "phi"), table.T, strict=False)))
        table[indices[table[indices, 0] < 0]] = 0
        table[np.isnan(table[:, :3]).all(axis=1)] = 0
    return table


def _add_event_axis(event: Any) -> Any:
    """Return the records of one event as a collection of length 1, in the same container type."""
    if isinstance(event, Mapping) or is_data_frame(event):
        return {str(name): np.asanyarray(values)[np.newaxis] for name, values in event.items()}
    if is_awkward(event):
        import awkward as ak

        if isinstance(event, ak.Record):
            return ak.Array(event.layout.array)[[event.layout.at]]
    return event[np.newaxis]
