"""Conversion of an observable's input to arrays, and of its results to `Jets`."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from jetray.geometry.centring import resolve_frames
from jetray.geometry.inputs import (
    collect_events,
    flatten_events,
    validate_four_vectors,
)
from jetray.geometry.metric import Metric
from jetray.geometry.packing import PackedEvents
from jetray.geometry.preprocessing import load_pt_y_phi
from jetray.geometry.records import extract_four_vectors
from jetray.jets import FrameState, Jets, build_massless_p4, create_frames
from jetray.observables._arrays import select_rows
from jetray.ragged import Array, compute_offsets, find_row_indices, sum_rows

# Limits on the components of four-vectors, whose squares the kernels sum.


class EventBatch:
    """Any input that `emds` accepts. Each representation is validated and built on first use."""

    def __init__(self, events: Any, coords: str = "hadronic") -> None:
        self.source = collect_events(events)
        self._sphere_metric = Metric(measure="spherical", coords=coords)

    @cached_property
    def cylinder_events(self) -> PackedEvents:
        """Rows of pT, rapidity, φ and 0."""
        is_p4 = isinstance(self.source, Jets) or self._sphere_metric.coords == "cartesian"
        return PackedEvents.from_events(self.jets if is_p4 else self.source, Metric())

    @cached_property
    def unsorted_particles(self) -> tuple[Array, Array]:
        """Rows of pT, rapidity and φ within ±π, in input order, and each event's offset."""
        return load_pt_y_phi(self.source)

    @cached_property
    def sphere_events(self) -> PackedEvents:
        """Rows of energy and a unit vector."""
        return PackedEvents.from_events(self.jets, self._sphere_metric)

    @cached_property
    def jets(self) -> Jets:
        """Four-vectors, in input order. Padding is retained as zeros."""
        if vectors := extract_four_vectors(self.source):
            validate_four_vectors(*vectors)
            return (
                self.source if isinstance(self.source, Jets) else Jets.around_their_sums(*vectors)
            )
        PackedEvents.from_events(
            self.source, self._sphere_metric
        )  # raises the same errors as `emds`
        is_cartesian = self._sphere_metric.coords == "cartesian"
        table, offsets = flatten_events(self.source, 4 if is_cartesian else 3, "Jet {}".format)
        columns = np.where(table[:, :1] > 0, table, 0).T
        p4 = columns[[1, 2, 3, 0]] if is_cartesian else build_massless_p4(*columns)
        validate_four_vectors(p4, offsets)
        return Jets.around_their_sums(p4, offsets)

    def gather_cylinder_p4(self) -> Array:
        """Return the (4, particles) four-vectors of `cylinder_events`, with their masses."""
        events = self.cylinder_events
        starts = self.jets.offsets[:-1].repeat(np.diff(events.offsets))
        return self.jets.p4[:, starts + events.origins].astype(np.float64)

    def replace_particles(self, p4: Array, offsets: Array) -> Jets:
        """Return the events with other particles, and with the same columns, axes and frames.

        The distance functions therefore centre an event and its result by the same shift.
        """
        if isinstance(self.source, Jets):
            frames = resolve_frames(self.source)
            jets = replace(self.source, p4=p4, offsets=offsets, ordered=False, frames=frames)
        else:
            frames = create_frames(len(offsets) - 1, FrameState.FIXED)
            jets = replace(Jets.around_their_sums(p4, offsets), frames=frames)
        return jets.in_order()

    def build_cylinder_jets(self, particles: Array, offsets: Array) -> Jets:
        """Call `replace_particles` with massless rows of pT, rapidity and φ, if pT is positive."""
        particles, offsets = select_rows(particles, offsets, particles[:, 0] > 0)
        return self.replace_particles(build_massless_p4(*particles.T[:3]), offsets)

    def build_sphere_jets(self, particles: Array, offsets: Array) -> Jets:
        """Call `replace_particles` with massless rows of E and a unit vector, if E is positive."""
        particles, offsets = select_rows(particles, offsets, particles[:, 0] > 0)
        energy = particles[:, 0]
        return self.replace_particles(np.vstack([energy * particles.T[1:], energy]), offsets)

    def split_into_jets(self, labels: Array, weights: Array, offsets: Array) -> Jets:
        """Return one jet for each positive weight, ordered by event and by descending weight.

        Args:
            labels: For each particle of `cylinder_events`, an index into `weights`, or −1 for none.
            weights: The weight of each candidate jet.
            offsets: Each event's offset in `weights`.
        """
        jet_labels = np.flatnonzero(weights > 0)
        parents = find_row_indices(offsets, jet_labels)
        jet_labels = jet_labels[np.lexsort((-weights[jet_labels], parents))]
        jet_index_by_label = np.full(len(weights) + 1, -1)
        jet_index_by_label[jet_labels] = np.arange(len(jet_labels))
        jet_indices = jet_index_by_label[labels]
        members = np.flatnonzero(jet_indices >= 0)[::-1]  # hardest first
        members = members[np.argsort(jet_indices[members], kind="stable")]
        counts = np.bincount(jet_indices[members], minlength=len(jet_labels))
        columns = {name: column[parents] for name, column in self.jets.columns.items()}
        p4 = self.gather_cylinder_p4()[:, members]
        jets = Jets.around_their_sums(p4, compute_offsets(counts))
        return replace(jets, columns=columns | {"parent": parents})


def sum_four_vectors(p4: Array, offsets: Array) -> Array:
    """Return each event's total four-vector, with the shape (4, events)."""
    return np.stack([sum_rows(component, offsets) for component in p4])
