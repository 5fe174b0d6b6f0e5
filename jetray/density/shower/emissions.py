"""The distribution of the constituents that follow the prongs: a Markov process in the pT bin.

It starts in the last prong's bin. At each step it moves to the next lower bin, with weight 1, or
emits a constituent in the current bin, into a direction with the weight

    α_s(pT) · Σ_parent charge · splitting(pT / parent's pT) · pattern(direction) + uniform radiation

The probability of passing several bins without an emission is the Sudakov factor. The pattern is
dθ/θ about the parent up to its coherence angle: that to its colour partner for a prong, and that to
its nearest earlier constituent otherwise. The process stops at the pT cutoff or `max_constituents`.
An array `bins` is (3, constituents): pT, Δη and Δφ bins.
"""

import math
from typing import NamedTuple

import numba
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jetray.density.shower.grid import (
    COLLINEAR_CUTOFF,
    JET_RADIUS,
    Grid,
    compute_acceptance,
    sample_index,
)
from jetray.density.shower.topologies import BEAM, GLUON_CHARGE, Topology
from jetray.density.tokenizer import Binning
from jetray.ragged import Array

COUPLING_SCALES = (0.8, 1.0, 1.25)  # the jet's latent factor on α_s
COUPLING_PROBS = (0.3, 0.4, 0.3)
_COHERENCE_ANGLES = np.geomspace(COLLINEAR_CUTOFF, JET_RADIUS, 16)
_ALPHA_S_AT_Z_MASS = 0.118
_Z_MASS = 91.2  # GeV
_BETA_0 = 23 / (12 * math.pi)  # of the one-loop running with five flavours
_TYPICAL_ANGLE = 0.2  # α_s runs with an emission's kT, taken as this angle times its pT
_MIN_SCALE = 4.0  # GeV; α_s is constant below it
_UNIFORM_MULTIPLICITY = 6.0  # per jet, of the underlying event
_UNIFORM_MEAN_PT = 1.0  # GeV, before the cutoff


class EmissionTables(NamedTuple):
    """The factors of the emission weights. A direction is a pair of Δη and Δφ bins."""

    couplings: Array  # (pT bins,) 2 α_s / π times the bin width in ln pT
    splittings: Array  # (pT bins,) by the number of bins below the parent
    uniform_rates: Array  # (pT bins,) per unit of acceptance
    acceptance: Array  # (direction)
    total_acceptance: float
    angle_indices: Array  # (direction, direction) the nearest of the coherence angles
    patterns: Array  # (coherence angles, parent's direction, direction)
    total_patterns: Array  # (coherence angles, parent's direction) summed over the acceptance


class _Parents(NamedTuple):
    """The state of each constituent of one jet as an emitter."""

    charges: Array
    angle_indices: Array
    total_patterns: Array


def build_emission_tables(binning: Binning, grid: Grid) -> EmissionTables:
    acceptance = compute_acceptance(grid.eta, grid.phi)
    eta_offsets = np.arange(1 - len(grid.eta), len(grid.eta)) * grid.eta_step
    phi_offsets = np.arange(1 - len(grid.phi), len(grid.phi)) * grid.phi_step
    squared_angles = np.add.outer(eta_offsets**2, phi_offsets**2)
    coherence = 1 / (1 + (squared_angles / _COHERENCE_ANGLES[:, None, None] ** 2) ** 2)
    cell_area = grid.eta_step * grid.phi_step
    kernels = coherence * cell_area / (2 * np.pi * (squared_angles + COLLINEAR_CUTOFF**2))
    patterns = _index_by_directions(kernels, acceptance.shape)
    angle_edges = np.sqrt(_COHERENCE_ANGLES[1:] * _COHERENCE_ANGLES[:-1])
    angle_indices = np.searchsorted(angle_edges**2, squared_angles)

    log_pt_step = binning.log_pt.step
    log_scales = 2 * np.log(np.maximum(_TYPICAL_ANGLE * grid.pt, _MIN_SCALE) / _Z_MASS)
    alpha_s = 1 / (1 / _ALPHA_S_AT_Z_MASS + _BETA_0 * log_scales)
    pt_ratios = np.exp(-log_pt_step * (np.arange(len(grid.pt)) + 0.5))
    # A power law, so that every cell has a positive weight.
    uniform_spectrum = grid.pt**2 / (1 + grid.pt / _UNIFORM_MEAN_PT / 2) ** 7
    uniform_fractions = uniform_spectrum / uniform_spectrum[grid.min_pt_bin :].sum()
    return EmissionTables(
        couplings=2 * alpha_s / np.pi * log_pt_step,
        splittings=(1 + (1 - pt_ratios) ** 2) / 2 * (1 - pt_ratios),
        uniform_rates=_UNIFORM_MULTIPLICITY * uniform_fractions / acceptance.sum(),
        acceptance=acceptance,
        total_acceptance=acceptance.sum(),
        angle_indices=_index_by_directions(angle_indices, acceptance.shape),
        patterns=patterns,
        total_patterns=np.einsum("aijkl,kl->aij", patterns, acceptance),
    )


def _index_by_directions(table: Array, shape: tuple[int, ...]) -> Array:
    """Return a view by two directions of `table`, whose last two axes are their difference."""
    windows = sliding_window_view(table, shape, axis=(-2, -1))
    return windows[..., ::-1, ::-1, :, :]


@numba.njit(cache=True)
def _allocate_parents(size: int) -> _Parents:
    return _Parents(np.empty(size), np.empty(size, np.int64), np.empty(size))


@numba.njit(cache=True, inline="always")
def _add_parent(
    tables: EmissionTables, topology: Topology, bins: Array, index: int, parents: _Parents
) -> None:
    """Set the state of the constituent `index` in `parents`."""
    eta, phi = bins[1, index], bins[2, index]
    charge = GLUON_CHARGE
    first_partner, stop_partner = 0, index
    if index < len(topology.charges):
        charge = topology.charges[index]
        first_partner = topology.colour_partners[index]
        stop_partner = first_partner if first_partner == BEAM else first_partner + 1
    angle_index = len(tables.patterns) - 1
    for partner in range(first_partner, stop_partner):
        partner_angle_index = tables.angle_indices[eta, phi, bins[1, partner], bins[2, partner]]
        angle_index = min(angle_index, partner_angle_index)
    parents.charges[index] = charge
    parents.angle_indices[index] = angle_index
    parents.total_patterns[index] = tables.total_patterns[angle_index, eta, phi]


@numba.njit(cache=True, inline="always")
def _compute_strength(
    tables: EmissionTables, bins: Array, parents: _Parents, parent: int, pt_bin: int
) -> float:
    """Return the factor on the pattern of `parent` in `pt_bin`, at a coupling scale of 1."""
    splitting = tables.splittings[bins[0, parent] - pt_bin]
    return tables.couplings[pt_bin] * parents.charges[parent] * splitting


@numba.njit(cache=True)
def sample_emissions(
    grid: Grid,
    tables: EmissionTables,
    topology: Topology,
    prong_bins: Array,
    coupling_scales: Array,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Return the (jets, 3, max_constituents) padded bins of whole jets, and their (jets,) sizes."""
    _, jet_count, prong_count = prong_bins.shape
    padded_bins = np.zeros((jet_count, 3, grid.max_constituents), np.int32)
    counts = np.empty(jet_count, np.int64)
    parents = _allocate_parents(grid.max_constituents)
    weights = np.empty(grid.max_constituents + 2)  # each parent, uniform radiation, no emission
    for jet in range(jet_count):
        bins = padded_bins[jet]
        for axis in range(3):
            for prong in range(prong_count):
                bins[axis, prong] = prong_bins[axis, jet, prong]
        for prong in range(prong_count):
            _add_parent(tables, topology, bins, prong, parents)
        count = prong_count
        pt_bin = bins[0, count - 1]
        while pt_bin >= grid.min_pt_bin and count < grid.max_constituents:
            for parent in range(count):
                strength = _compute_strength(tables, bins, parents, parent, pt_bin)
                weights[parent] = coupling_scales[jet] * strength * parents.total_patterns[parent]
            weights[count] = tables.uniform_rates[pt_bin] * tables.total_acceptance
            weights[count + 1] = 1
            parent = sample_index(weights[: count + 2], rng)
            if parent == count + 1:
                pt_bin -= 1
                continue
            direction_weights = tables.acceptance.copy()
            if parent < count:
                angle_index = parents.angle_indices[parent]
                pattern = tables.patterns[angle_index, bins[1, parent], bins[2, parent]]
                for eta in range(len(grid.eta)):
                    for phi in range(len(grid.phi)):
                        direction_weights[eta, phi] *= pattern[eta, phi]
            direction = sample_index(direction_weights.ravel(), rng)
            bins[0, count] = pt_bin
            bins[1, count], bins[2, count] = divmod(direction, len(grid.phi))
            _add_parent(tables, topology, bins, count, parents)
            count += 1
        counts[jet] = count
    return padded_bins, counts


@numba.njit(cache=True, error_model="numpy")
def compute_emission_log_probs(
    grid: Grid, tables: EmissionTables, topology: Topology, all_bins: Array, offsets: Array
) -> Array:
    """Return ln p(emissions | prongs, coupling scale) as (jets, coupling scales).

    Each jet must have from `topology.prong_count` to `grid.max_constituents` constituents.
    """
    prong_count = len(topology.charges)
    log_probs = np.zeros((len(offsets) - 1, len(COUPLING_SCALES)))
    parents = _allocate_parents(grid.max_constituents)
    for jet in range(len(offsets) - 1):
        bins = all_bins[:, offsets[jet] : offsets[jet + 1]]
        for prong in range(prong_count):
            _add_parent(tables, topology, bins, prong, parents)
        count = prong_count
        pt_bin = bins[0, count - 1]
        while pt_bin >= grid.min_pt_bin and count < grid.max_constituents:
            is_emission = count < bins.shape[1] and bins[0, count] == pt_bin
            eta, phi = (bins[1, count], bins[2, count]) if is_emission else (0, 0)
            total_rate = direction_rate = 0.0
            for parent in range(count):
                strength = _compute_strength(tables, bins, parents, parent, pt_bin)
                total_rate += strength * parents.total_patterns[parent]
                if is_emission:
                    angle_index = parents.angle_indices[parent]
                    parent_eta, parent_phi = bins[1, parent], bins[2, parent]
                    pattern = tables.patterns[angle_index, parent_eta, parent_phi, eta, phi]
                    direction_rate += strength * pattern
            uniform_rate = tables.uniform_rates[pt_bin]
            for scale_index, scale in enumerate(COUPLING_SCALES):
                weight = 1.0
                if is_emission:
                    weight = (scale * direction_rate + uniform_rate) * tables.acceptance[eta, phi]
                total_weight = 1 + scale * total_rate + uniform_rate * tables.total_acceptance
                log_probs[jet, scale_index] += math.log(weight / total_weight)
            if is_emission:
                _add_parent(tables, topology, bins, count, parents)
                count += 1
            else:
                pt_bin -= 1
        if count < bins.shape[1]:  # a constituent is out of order, or below the cutoff
            log_probs[jet] = -np.inf
    return log_probs
