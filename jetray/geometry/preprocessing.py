"""Translation, rotation and reflection of jets to a standard position (arXiv:1908.08542)."""

from typing import Any

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.inputs import collect_events, flatten_events, validate_four_vectors
from jetray.geometry.metric import Metric
from jetray.geometry.packing import PackedEvents
from jetray.geometry.records import extract_four_vectors
from jetray.jets import (
    FrameState,
    Jets,
    build_massless_p4,
    compute_hypotenuse,
    compute_pt_y_phi,
    create_frames,
    wrap_phi,
)
from jetray.ragged import Array, sum_rows


def prepare(
    jets: Any,
    centre: bool = True,
    rotate: bool = True,
    reflect: bool = True,
    radius: float | None = None,
    total: float | None = None,
) -> Jets:
    """Return jets in the standard position of arXiv:1908.08542 in the (y, φ) plane.

    The steps apply in the order of the arguments. The distance functions do not move the result,
    even if `centre` is False.

    Args:
        jets: Any input of `emds`.
        centre: Translate the axis of the summed four-vector to the origin.
        rotate: Rotate the major axis of Σ pT x xᵀ onto φ.
        reflect: Reflect φ and y, so that at least half of the pT lies on each one's positive side.
        radius: Drop the constituents further than this from the origin.
        total: Scale each jet's summed pT to this value.

    Returns:
        New `Jets` of massless constituents, with the columns of `jets` if that is `Jets`.

    Raises:
        JetrayError: If `jets`, `radius` or `total` is invalid, or `total` meets an empty jet.

    Example:
        >>> jet = prepare([[[30, 1.1, 2.0], [10, 0.7, 2.0]]], total=1)[0]
        >>> (jet.round(2) + 0).tolist()
        [[0.75, 0.0, 0.1], [0.25, 0.0, -0.3]]
    """
    for name, value in (("radius", radius), ("total", total)):
        if value is not None and not 0 < value < np.inf:
            raise JetrayError(f"{name} must be a positive number, not {value!r}.")
    jets = collect_events(jets)
    table, offsets = load_pt_y_phi(jets)
    pt, y, phi = np.ascontiguousarray(table.T)
    counts = np.diff(offsets)

    if centre:
        vectors = extract_four_vectors(jets)
        p4 = vectors[0] if vectors else build_massless_p4(pt, y, phi)
        if not pt.all():
            p4 = p4 * (pt > 0)
        momenta = np.stack([sum_rows(component, offsets) for component in p4])
        _, axis_y, axis_phi = compute_pt_y_phi(momenta).T
        y, phi = y - axis_y.repeat(counts), phi - axis_phi.repeat(counts)
    phi = wrap_phi(phi)
    if rotate:
        off_diagonal = sum_rows(pt * y * phi, offsets)
        diagonal_difference = sum_rows(pt * (phi**2 - y**2), offsets)
        angles = np.arctan2(2 * off_diagonal, diagonal_difference) / 2
        cos, sin = np.cos(angles).repeat(counts), np.sin(angles).repeat(counts)
        y, phi = y * cos - phi * sin, y * sin + phi * cos
    if reflect:
        y = _reflect_coordinate(y, pt, offsets, counts)
        phi = _reflect_coordinate(phi, pt, offsets, counts)

    is_selected = pt > 0
    if radius is not None:
        is_selected &= compute_hypotenuse(y, phi) <= radius
    if not is_selected.all():
        indices = np.flatnonzero(is_selected)
        pt, y, phi = pt[indices], y[indices], phi[indices]
        offsets = indices.searchsorted(offsets)
        counts = np.diff(offsets)
    if total is not None:
        if not counts.all():
            raise JetrayError(f"Jet {counts.argmin()} has no pT to rescale to total={total!r}.")
        pt = pt * (total / sum_rows(pt, offsets)).repeat(counts)

    columns = jets.columns if isinstance(jets, Jets) else {}
    frames = _create_prepared_frames(jets, len(counts), centre)
    axes = np.zeros((2, len(counts)))
    return Jets(build_massless_p4(pt, y, phi), offsets, axes, columns, frames=frames)


def load_pt_y_phi(events: Any) -> tuple[Array, Array]:
    """Return validated (particles, 3) pT, rapidity and φ in input order, and the offsets.

    φ is within ±π, and padding is zero.
    """
    if isinstance(events, Jets):
        validate_four_vectors(events.p4, events.offsets)
    table, offsets = flatten_events(events, 3, "Jet {}".format)
    min_pt = table[:, 0].min(initial=1)
    if not (min_pt >= 0 and np.isfinite(table).all()):
        PackedEvents.from_events(events, Metric())  # raises for the inputs that `emds` rejects
    if min_pt == 0:  # padding, which may have any coordinates
        table = np.where(table[:, :1] > 0, table, 0)
    if not isinstance(events, Jets):
        table[:, 2] = wrap_phi(table[:, 2])
    return table, offsets


def _reflect_coordinate(values: Array, pt: Array, offsets: Array, counts: Array) -> Array:
    """Return `values`, negated in the jets that have more pT at negative than at positive ones."""
    asymmetries = sum_rows(pt * np.sign(values), offsets)
    return values * np.where(asymmetries < 0, -1.0, 1).repeat(counts)


def _create_prepared_frames(source: Any, jet_count: int, centre: bool) -> Array:
    """Return CENTRED for jets that this or an earlier call has centred, and FIXED for others."""
    frames = create_frames(jet_count, FrameState.CENTRED if centre else FrameState.FIXED)
    if isinstance(source, Jets) and source.frames is not None:
        frames["state"][source.frames == create_frames(1, FrameState.CENTRED)] = FrameState.CENTRED
    return frames
