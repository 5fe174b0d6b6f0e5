"""Converting and checking the jets and arrays that users pass to the plot functions."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jetray.errors import JetrayError
from jetray.geometry.analysis.medoids import Medoids
from jetray.geometry.analysis.subsampling import normalise_weights
from jetray.geometry.centring import EventTable, load_tables
from jetray.geometry.inputs import collect_events, convert_to_float_array
from jetray.geometry.metric import Metric
from jetray.jets import Jets, build_massless_p4
from jetray.ragged import Array
from jetray.report.canvas import Viewport
from jetray.report.explore.labels import ClassPalette
from jetray.report.explore.map import JetMap

# Jets count as centred if the median distance of their hardest particle from the origin is less.
_MAX_CENTRED_DISTANCE = 0.5
_CENTRING_SAMPLE_SIZE = 200


class PlotInputs(NamedTuple):
    jets: Jets
    viewport: Viewport
    palette: ClassPalette


def select_particles(events: EventTable) -> tuple[Array, Array]:
    """Return the (pT, y, φ) rows of positive pT, and each event's offset in them."""
    events.to_packed_events(Metric())  # raises for the inputs that `emd` rejects
    indices = np.flatnonzero(events.table[:, 0] > 0)
    return events.table[indices], indices.searchsorted(events.offsets)


def load_plot_inputs(events: Any, centre: bool | None) -> PlotInputs:
    """Convert `events` to `Jets` with a text `label`, and rank their classes by jet count."""
    events = collect_events(events)
    (table,) = load_tables([events], Metric(), centre)
    particles, offsets = select_particles(table)
    jet_count = len(offsets) - 1
    if not jet_count:
        raise JetrayError("There are no jets to draw.")
    columns = events.columns if isinstance(events, Jets) else {}
    labels = np.asarray(columns.get("label", np.full(jet_count, ""))).astype(str)
    p4 = build_massless_p4(*particles.T)
    jets = Jets(p4, offsets, np.zeros((2, jet_count)), {**columns, "label": labels})
    class_names, class_counts = np.unique(labels, return_counts=True)
    palette = ClassPalette(class_names[np.argsort(-class_counts, kind="stable")].tolist())
    return PlotInputs(jets, Viewport.from_jets(jets, _is_centred(jets)), palette)


def _is_centred(jets: Jets) -> bool:
    distances = [
        np.hypot(*jet[jet[:, 0].argmax(), 1:]) for jet in jets[:_CENTRING_SAMPLE_SIZE] if len(jet)
    ]
    return bool(np.median(distances or [0]) < _MAX_CENTRED_DISTANCE)


def build_jet_map(
    events: Any, positions: ArrayLike, medoids: Medoids | None, weights: Any, centre: bool | None
) -> JetMap:
    jets, viewport, palette = load_plot_inputs(events, centre)
    positions = convert_to_float_array(positions, "positions")
    if positions.shape != (len(jets), 2) or not np.isfinite(positions).all():
        raise JetrayError(f"positions must be two finite numbers for each of {len(jets):,} jets.")
    weights = normalise_weights(weights, len(jets), source=jets)
    medoid_indices = medoids.indices.tolist() if medoids else []
    return JetMap(jets, positions, weights, medoid_indices, viewport, palette)


def validate_jet_values(values: ArrayLike, jets: Jets, name: str) -> Array:
    """Return `values` as floats. Raises unless there is one for each of `jets`."""
    array = convert_to_float_array(values, name)
    if array.shape != (len(jets),):
        raise JetrayError(f"{name} has the shape {array.shape}, but there are {len(jets):,} jets.")
    return array
