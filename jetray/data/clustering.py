"""Clustering whole events into jets with FastJet."""

from dataclasses import replace
from typing import Any

import awkward as ak
import numpy as np

from jetray.data.optional import CLUSTERING, import_optional_module
from jetray.data.options import ALGORITHMS, ReadOptions, normalise_choice
from jetray.errors import JetrayError
from jetray.jets import Jets
from jetray.ragged import Array, compute_offsets

_EVENT_COLUMNS = ("entry", "label", "weight", "event")


def cluster(events: Jets, algorithm: str, radius: float, min_pt: float) -> Jets:
    """Cluster each event into inclusive jets with FastJet (arXiv:1111.6097), in the E scheme.

    The pair with the smallest d_ij = min(pT_i^2p, pT_j^2p) ΔR_ij² / R² is merged repeatedly, and
    i becomes a jet once d_iB = pT_i^2p is the smallest distance.

    Args:
        events: The particles of whole events.
        algorithm: "antikt" (p = −1, arXiv:0802.1189), "kt" (p = 1) or "cambridge" (p = 0).
        radius: The jet radius R.
        min_pt: The minimum pT of a jet, in GeV.

    Returns:
        The jets in event order, and in descending pT within an event. Each has its event's columns
        except `id` and `jet_*`, and its event's index in the column `parent`.

    Raises:
        JetrayError: If an argument is invalid, or FastJet is not installed.

    Example:
        >>> from jetray import to_jets
        >>> events = to_jets([[[50, 0, 0], [20, 0.1, 0], [60, 0, 3]]], "pt y phi")
        >>> cluster(events, "antikt", radius=0.4, min_pt=30).counts.tolist()
        [2, 1]
    """
    if not isinstance(events, Jets):
        raise JetrayError(f"Expected Jets, not {type(events).__name__}: see jetray.to_jets.")
    algorithm = normalise_choice(algorithm)
    if algorithm not in ALGORITHMS:
        raise JetrayError(f"The algorithm must be one of {', '.join(ALGORITHMS)}.")
    ReadOptions.from_keywords(jets=algorithm, radius=radius, min_pt=min_pt)  # validates the numbers
    non_empty_events = np.flatnonzero(events.counts)
    if len(non_empty_events):
        event_sizes = events.counts[non_empty_events]
        sequence = build_cluster_sequence(events.p4, event_sizes, algorithm, radius)
        members = sequence.constituent_index(min_pt)  # (events, jets, constituents)
        event_indices = non_empty_events.repeat(ak.to_numpy(ak.num(members)))
        counts = ak.to_numpy(ak.ravel(ak.num(members, axis=2))).astype(int)
        local_indices = ak.to_numpy(ak.ravel(members)).astype(int)
    else:
        event_indices = counts = local_indices = np.empty(0, int)
    particle_indices = local_indices + events.offsets[event_indices].repeat(counts)
    jets = Jets.around_their_sums(events.p4[:, particle_indices], compute_offsets(counts))
    columns = {
        name: column[event_indices]
        for name, column in events.columns.items()
        if name != "id" and not name.startswith("jet_")
    }
    columns["parent"] = event_indices
    return replace(jets, columns=columns)[np.lexsort((-jets.pt, event_indices))]


def cluster_events(events: Jets, read_options: ReadOptions) -> Jets:
    """Cluster `events` with the jet definition of `read_options`, keeping `_EVENT_COLUMNS`."""
    assert read_options.radius is not None
    assert read_options.min_pt is not None
    jets = cluster(events, read_options.jets, read_options.radius, read_options.min_pt)
    columns = {name: jets.columns[name] for name in _EVENT_COLUMNS if name in jets.columns}
    return replace(jets, columns=columns)


def build_cluster_sequence(p4: Array, counts: Array, algorithm: str, radius: float) -> Any:
    """Return FastJet's ClusterSequence of (4, particles) momenta, in events of sizes `counts`."""
    fastjet = import_optional_module("fastjet", CLUSTERING)
    fastjet._swig.ClusterSequence.set_fastjet_banner_stream(None)
    columns = dict(zip(("px", "py", "pz", "E"), np.ascontiguousarray(p4, float), strict=True))
    definition = fastjet.JetDefinition(getattr(fastjet, f"{algorithm}_algorithm"), radius)
    return fastjet.ClusterSequence(ak.unflatten(ak.zip(columns), counts), definition)
