"""JetClass's jet selection and truth matching."""

import awkward as ak
import numpy as np

from jetray.data.simulation.clustering import cluster_anti_kt
from jetray.data.simulation.kinematics import compute_pt_eta_phi, wrap_angle
from jetray.data.simulation.records import Candidates, Floats, Integers, SelectedJets, Truth

JET_RADIUS = 0.8
MIN_PT, MAX_PT = 500.0, 1000.0
MAX_ETA = 2.0


def select_jets(candidates: Candidates, truth: Truth | None) -> SelectedJets:
    """Cluster each event; keep the jets that pass the cuts and, with `truth`, match a parent."""
    event_sizes = np.bincount(candidates.event)
    members = cluster_anti_kt(candidates.momentum, event_sizes, JET_RADIUS, MIN_PT)
    event = np.repeat(np.arange(len(members)), ak.to_numpy(ak.num(members)))
    sizes = ak.to_numpy(ak.flatten(ak.num(members, axis=2))).astype(np.int64)
    jet_indices = np.repeat(np.arange(len(sizes)), sizes)
    first_row = np.cumsum(event_sizes) - event_sizes
    rows = ak.to_numpy(ak.flatten(members, axis=None)) + first_row[event[jet_indices]]
    constituent_pt, _, _ = compute_pt_eta_phi(candidates.momentum[rows])
    rows = rows[np.lexsort((-constituent_pt, jet_indices))]

    momentum = np.zeros((len(sizes), 4))
    np.add.at(momentum, jet_indices, candidates.momentum[rows])
    pt, eta, _ = compute_pt_eta_phi(momentum)
    is_selected = (pt > MIN_PT) & (pt < MAX_PT) & (np.abs(eta) < MAX_ETA)
    parent = np.full(len(sizes), -1)
    if truth is not None:
        parent = match_parents(event, momentum, truth)
        is_selected &= parent >= 0
    return SelectedJets(
        event=event[is_selected],
        momentum=momentum[is_selected],
        sizes=sizes[is_selected],
        constituents=rows[is_selected[jet_indices]],
        parent=parent[is_selected],
    )


def match_parents(event: Integers, momentum: Floats, truth: Truth) -> Integers:
    """Return for each jet the row of a parent with all its partons in the cone, or -1."""
    jets, parents = np.nonzero(event[:, None] == truth.event)
    _, eta, phi = compute_pt_eta_phi(momentum[jets, None])  # (pairs, 1)
    _, parton_eta, parton_phi = compute_pt_eta_phi(truth.parton_momentum[parents])  # (pairs, k)
    delta_r = np.hypot(parton_eta - eta, wrap_angle(parton_phi - phi))
    is_contained = (delta_r < JET_RADIUS).all(axis=1)
    parent_rows = np.full(len(event), -1)
    parent_rows[jets[is_contained]] = parents[is_contained]
    return parent_rows
