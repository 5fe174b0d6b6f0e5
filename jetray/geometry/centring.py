"""Which inputs the distance functions centre, and the check that two inputs share an origin.

By default, `Jets` are centred unless they are whole events or `prepare` has positioned them. Arrays
and awkward records keep their coordinates. `Jets.frames` holds the state of each jet.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.inputs import collect_events, flatten_events, validate_offsets
from jetray.geometry.metric import SPHERE, Metric
from jetray.geometry.packing import PackedEvents
from jetray.geometry.records import extract_cartesian_table, extract_four_vectors
from jetray.jets import (
    FrameState,
    Jets,
    build_massless_p4,
    compute_pt_y_phi,
    create_frames,
    wrap_phi,
)
from jetray.ragged import Array, sum_rows, take_rows

# The median distance from the origin up to which uncentred inputs may be compared with centred
# jets: with jets that this call moves, and with jets that the caller has prepared.
_MAX_OFFSET_TO_MOVED = 0.05
_MAX_OFFSET_TO_PREPARED = 0.5
_OFFSET_SAMPLE_SIZE = 200
# Missing momentum can hide a few events from `Jets.are_events`. Unlike jets, they still have many
# particles in the hemisphere opposite to their summed pT.
_MAX_SMALL_SET_SIZE = 100
_MAX_OPPOSITE_FRACTION = 0.2


class CentringSummary(NamedTuple):
    """The properties of one input that `require_common_origin` checks."""

    has_centred_jets: bool
    has_moved_jets: bool  # centred by the distance function, not by `prepare`
    has_whole_events: bool
    is_prepared: bool  # every jet has a frame
    uncentred_offset: float  # the median distance of the uncentred axes from the origin


@dataclass(frozen=True, eq=False)
class EventTable:
    """One input of a distance function, as rows of a weight and coordinates, after centring."""

    table: Array
    offsets: Array
    format_name: Callable[[int], str]  # from an event's index to its name in error messages
    is_centred: Array  # (events,)
    has_moved_jets: bool = False
    has_whole_events: bool = False
    is_prepared: bool = False

    def to_packed_events(self, metric: Metric) -> PackedEvents:
        """Return the events in the solver's layout."""
        table = self.table
        if metric.space != SPHERE:
            table = table[:, : 1 + metric.coordinate_count]
        return PackedEvents.from_table(table, self.offsets, metric, self.format_name)

    def summarise_centring(self) -> CentringSummary:
        indices = np.flatnonzero(~self.is_centred & (np.diff(self.offsets) > 0))
        offset = 0.0
        if len(indices) and self.table.shape[1] >= 3:
            sample = indices[:: 1 + len(indices) // _OFFSET_SAMPLE_SIZE]
            columns, offsets = take_rows(self.table.T, self.offsets, sample)
            distances = np.hypot(*_compute_table_axes(columns.T, offsets))
            offset = float(np.median(distances))
        return CentringSummary(
            bool(self.is_centred.any()),
            self.has_moved_jets,
            self.has_whole_events,
            self.is_prepared,
            offset,
        )


def validate_centre(centre: Any, metric: Metric) -> bool | None:
    """Return the `centre` option, which is False on the sphere."""
    if centre is not None and not isinstance(centre, bool | np.bool_):
        raise JetrayError(f"centre must be True, False or None, not {centre!r}.")
    if metric.space != SPHERE:
        return None if centre is None else bool(centre)
    if centre:
        raise JetrayError(
            "centre=True shifts rapidity and φ, which changes the energies and angles of "
            "measure='spherical'. Omit centre, or use measure='euclidean'."
        )
    return False


def load_tables(
    inputs: Sequence[Any],
    metric: Metric,
    centre: bool | None,
    name_formatters: Sequence[Callable[[int], str]] = ("Jet {}".format, "Jet {} of others".format),
) -> list[EventTable]:
    """Return the inputs of one call, centred according to `centre`, with a common origin."""
    centre = validate_centre(centre, metric)
    tables = [
        _load_table(events, metric, centre, format_name)
        for events, format_name in zip(inputs, name_formatters, strict=False)
    ]
    centred_count = sum(np.count_nonzero(table.is_centred) for table in tables)
    if centre is None and 0 < centred_count < sum(len(table.is_centred) for table in tables):
        require_common_origin([table.summarise_centring() for table in tables])
    return tables


def require_common_origin(summaries: Sequence[CentringSummary]) -> None:
    """Raise if distances between these inputs would measure positions in the detector."""
    if not any(summary.has_centred_jets for summary in summaries):
        return
    if any(summary.has_whole_events for summary in summaries):
        raise JetrayError(
            "One input holds jets, which are centred, and the other whole events, which are not. "
            "Cluster the events, or pass centre=False to compare both in detector coordinates."
        )
    if any(summary.has_moved_jets for summary in summaries):
        max_offset = _MAX_OFFSET_TO_MOVED
    else:
        max_offset = _MAX_OFFSET_TO_PREPARED
        summaries = [summary for summary in summaries if not summary.is_prepared]
    for summary in summaries:
        if summary.uncentred_offset > max_offset:
            raise JetrayError(
                f"Centred jets would be compared with uncentred ones whose axes lie "
                f"{summary.uncentred_offset:.2g} from the origin. Jets are centred by default, but "
                "arrays, such as jets[i], and the results of prepare(centre=False) are not. "
                "Pass centre=True to centre all inputs, or centre=False to centre none."
            )


def resolve_frames(jets: Jets, centre: bool | None = None) -> Array:
    """Return each jet's frame as the distance functions apply it: CENTRED, FIXED or EVENT."""
    frames = create_frames(len(jets), FrameState.DETECTOR) if jets.frames is None else jets.frames
    is_selected = (
        (frames["state"] != FrameState.CENTRED)
        if centre
        else (frames["state"] == FrameState.DETECTOR)
    )
    if not np.count_nonzero(is_selected):
        return frames
    frames = frames.copy()
    validate_offsets(jets.offsets, jets.p4.shape[1])
    selected = jets if is_selected.all() else jets[is_selected]
    momenta = _sum_four_vectors(selected.p4, selected.offsets)
    if not centre and _has_whole_events(selected, momenta):
        frames["state"][is_selected] = FrameState.FIXED
    else:
        frames["state"][is_selected] = FrameState.CENTRED
        frames["y"][is_selected], frames["phi"][is_selected] = _compute_axes(momenta)
    return frames


def _load_table(
    events: Any, metric: Metric, centre: bool | None, format_name: Callable[[int], str]
) -> EventTable:
    events = collect_events(events)
    is_jets = isinstance(events, Jets)
    cartesian = extract_cartesian_table(events) if metric.space == SPHERE else None
    if cartesian:
        table, offsets = cartesian
    else:
        column_count = 1 + metric.coordinate_count
        if centre:
            column_count = max(column_count, 3)  # the axis depends on both y and φ
        table, offsets = flatten_events(events, column_count, format_name)
    if centre is False or not (centre or is_jets):
        return EventTable(table, offsets, format_name, np.zeros(len(offsets) - 1, bool))

    is_nonempty = offsets[1:] > offsets[:-1]
    if is_jets:
        frames = resolve_frames(events, centre)
        y, phi = frames["y"], frames["phi"]
        is_centred = frames["state"] == FrameState.CENTRED
        is_unprepared = is_nonempty
        if events.frames is not None:
            is_unprepared = is_nonempty & (events.frames["state"] == FrameState.DETECTOR)
        is_prepared = not np.count_nonzero(is_unprepared)
        has_whole_events = not is_centred[is_unprepared].all() or bool(
            (frames["state"] == FrameState.EVENT).any()
        )
    else:
        if vectors := extract_four_vectors(events):
            y, phi = _compute_axes(_sum_four_vectors(*vectors))
        else:
            y, phi = _compute_table_axes(table, offsets)
        is_centred = is_nonempty
        is_prepared = False
        has_whole_events = False
    is_moved = bool(np.count_nonzero(y) or np.count_nonzero(phi))
    if is_moved:
        is_finite = np.isfinite(y + phi)
        if not is_finite.all():
            # If a particle is invalid, this raises a more specific error.
            PackedEvents.from_table(table, offsets, metric, format_name)
            raise JetrayError(f"{format_name(int(is_finite.argmin()))} has no finite axis.")
        _shift_table(table, offsets, y, phi)
    return EventTable(
        table,
        offsets,
        format_name,
        is_centred & is_nonempty,
        is_moved,
        has_whole_events,
        is_prepared,
    )


def _shift_table(table: Array, offsets: Array, y: Array, phi: Array) -> None:
    """Subtract each event's (y, φ) in place, from a new table of `flatten_events`."""
    counts = offsets[1:] - offsets[:-1]
    with np.errstate(invalid="ignore"):  # padding may have any coordinates
        table[:, 1] -= y.repeat(counts)
        if table.shape[1] > 2:
            table[:, 2] = wrap_phi(table[:, 2] - phi.repeat(counts))


def _sum_four_vectors(p4: Array, offsets: Array) -> Array:
    """Return the (4, jets) sums over the particles that have pT, as `prepare` computes them."""
    has_pt = (p4[0] != 0) | (p4[1] != 0)
    if not has_pt.all():
        p4 = np.where(has_pt, p4, 0)
    momenta = np.zeros((4, len(offsets) - 1))
    is_nonempty = offsets[1:] > offsets[:-1]
    with np.errstate(all="ignore"):
        momenta[:, is_nonempty] = np.add.reduceat(p4, offsets[:-1][is_nonempty], 1, np.float64)
    return momenta


def _compute_axes(momenta: Array) -> Array:
    """Return the (2, jets) rapidity and φ of (4, jets) four-vectors."""
    with np.errstate(all="ignore"):  # `_load_table` reports an axis that is not finite
        return compute_pt_y_phi(momenta).T[1:]


def _compute_table_axes(table: Array, offsets: Array) -> Array:
    """Return `_compute_axes` of massless (pT, y, φ) rows, whatever the scale of their pT."""
    pt, y, phi = np.where(table[:, :1] > 0, table[:, :3], 0).T
    with np.errstate(all="ignore"):
        totals = sum_rows(pt, offsets)
        fractions = pt / np.where(totals > 0, totals, 1).repeat(np.diff(offsets))
        return _compute_axes(_sum_four_vectors(build_massless_p4(fractions, y, phi), offsets))


def _has_whole_events(jets: Jets, momenta: Array) -> bool:
    """Return whether most of `jets`, whose summed four-vectors are `momenta`, are whole events."""
    with np.errstate(all="ignore"):
        if jets.are_events:
            return True
        if len(jets) > _MAX_SMALL_SET_SIZE:
            return False
        counts = jets.counts
        is_opposite = (jets.p4[:2] * momenta[:2].repeat(counts, axis=1)).sum(axis=0) < 0
    if not is_opposite.any():
        return False
    is_event = sum_rows(is_opposite, jets.offsets) > _MAX_OPPOSITE_FRACTION * counts
    return bool(is_event.sum() > np.count_nonzero(counts) / 2)
