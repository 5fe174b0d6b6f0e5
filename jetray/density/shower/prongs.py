"""The distribution of a jet's hard prongs.

    p(prongs) = p(pT bins) · ∏ p(offset of a prong from prong 0 | earlier offsets, pT bins)
                · p(Δη of prong 0 | offsets, pT bins) · p(Δφ of prong 0 | offsets, pT bins)

The offsets follow the mass peaks of a decay, or QCD's dθ/θ. The last two factors put the prongs'
pT-weighted centroid near the jet axis. An array `bins` is (3, jets, prongs): pT, Δη and Δφ bins.
"""

import numba
import numpy as np
from scipy import special

from jetray.density.shower.grid import COLLINEAR_CUTOFF, Grid, compute_acceptance, sample_index
from jetray.density.shower.topologies import NO_PRONG, W_BOSON, Resonance, Topology
from jetray.ragged import Array

_MEDIAN_JET_PT = 680.0  # GeV
_LOG_JET_PT_STD = 0.12
_RECOIL_ANGLE = 0.03  # of the prongs' centroid against the rest of the jet


class ProngDistribution:
    """The sampler and the likelihood of the prongs of `topology`."""

    def __init__(self, grid: Grid, topology: Topology) -> None:
        self.grid = grid
        self.topology = topology
        self.pt_log_probs = _compute_pt_log_probs(grid, topology)
        # Offsets of up to half the grid, so that all prongs fit on it.
        self.offset_acceptance = compute_acceptance(
            grid.eta - grid.eta[len(grid.eta) // 2], grid.phi - grid.phi[len(grid.phi) // 2]
        )

    def sample_bins(self, jet_count: int, rng: np.random.Generator) -> Array:
        """Return the (3, jet_count, prongs) bins of new prongs."""
        pt_probs = np.exp(self.pt_log_probs)
        indices = rng.choice(pt_probs.size, jet_count, p=pt_probs.ravel())
        bins = np.zeros((3, jet_count, self.topology.prong_count), np.int64)
        bins[0] = np.transpose(np.unravel_index(indices, pt_probs.shape))
        _sample_angles(self.grid, self.topology, self.offset_acceptance, bins, rng)
        return bins

    def compute_log_probs(self, bins: Array) -> Array:
        """Return the (jets,) log-probabilities of the prongs `bins`."""
        angle_probs = _compute_angle_probs(self.grid, self.topology, self.offset_acceptance, bins)
        with np.errstate(divide="ignore"):
            return self.pt_log_probs[tuple(bins[0].T)] + np.log(angle_probs)


def _compute_pt_log_probs(grid: Grid, topology: Topology) -> Array:
    """Return ln p(pT bins), with one axis for each prong."""
    pt_bins = np.indices((len(grid.pt),) * topology.prong_count)
    pt = grid.pt[pt_bins]
    total_pt = pt.sum(axis=0)
    pull = np.log(total_pt / topology.leading_fraction / _MEDIAN_JET_PT) / _LOG_JET_PT_STD
    log_weights = topology.z_exponent * np.log(pt / total_pt).sum(axis=0) - pull**2 / 2
    # Where k prongs share a bin, 1/k! of the bin's volume is ordered in pT.
    steps = np.diff(pt_bins, axis=0)
    log_weights -= special.gammaln(2 + np.count_nonzero(steps == 0, axis=0))
    log_weights[(steps > 0).any(axis=0) | (pt_bins[-1] < grid.min_pt_bin)] = -np.inf
    return special.log_softmax(log_weights)


@numba.njit(cache=True, error_model="numpy")
def _compute_peak(squared_mass: float, resonance: Resonance) -> float:
    """Return a squared Breit-Wigner function, whose tails are closer to those of a resolution."""
    pull = (squared_mass / resonance.mass**2 - 1) / (2 * resonance.relative_width)
    return 1 / (1 + pull**2 / 2) ** 2


@numba.njit(cache=True, error_model="numpy")
def _compute_offset_weights(
    grid: Grid, topology: Topology, acceptance: Array, bins: Array, jet: int, prong: int
) -> Array:
    """Return the weights of the offsets of `prong` from prong 0, with offset 0 at the centre."""
    pt_0 = grid.pt[bins[0, jet, 0]] / topology.leading_fraction  # of the partons
    pt_1 = grid.pt[bins[0, jet, 1]] / topology.leading_fraction
    pt = grid.pt[bins[0, jet, prong]] / topology.leading_fraction
    eta_1 = (bins[1, jet, 1] - bins[1, jet, 0]) * grid.eta_step  # only used for prong 2
    phi_1 = (bins[2, jet, 1] - bins[2, jet, 0]) * grid.phi_step
    squared_pair_mass = pt_0 * pt_1 * (eta_1**2 + phi_1**2)
    eta_count, phi_count = acceptance.shape
    weights = np.empty((eta_count, phi_count))
    for eta_index in range(eta_count):
        eta = (eta_index - eta_count // 2) * grid.eta_step
        for phi_index in range(phi_count):
            phi = (phi_index - phi_count // 2) * grid.phi_step
            squared_angle_0 = eta**2 + phi**2
            squared_angle_1 = (eta - eta_1) ** 2 + (phi - phi_1) ** 2
            squared_mass_0 = pt * pt_0 * squared_angle_0
            squared_mass_1 = pt * pt_1 * squared_angle_1
            if topology.pair.mass == 0:
                weight = 1 / (squared_angle_0 + COLLINEAR_CUTOFF**2)
                if prong == 2:
                    weight += 1 / (squared_angle_1 + COLLINEAR_CUTOFF**2)
            elif prong == 1:
                weight = _compute_peak(squared_mass_0, topology.pair)
            else:
                squared_mass = squared_pair_mass + squared_mass_0 + squared_mass_1
                weight = _compute_peak(squared_mass, topology.triplet)
                if topology.w_partner != NO_PRONG:
                    squared_w_mass = squared_mass_0 if topology.w_partner == 0 else squared_mass_1
                    weight *= _compute_peak(squared_w_mass, W_BOSON)
            weights[eta_index, phi_index] = weight * acceptance[eta_index, phi_index]
    return weights


@numba.njit(cache=True, error_model="numpy")
def _compute_recoil_weights(grid: Grid, bins: Array, jet: int, axis: int) -> Array:
    """Return the weights of the bins of prong 0 along `axis`, given the other prongs' offsets."""
    centres = grid.eta if axis == 1 else grid.phi
    prong_count = bins.shape[2]
    weights = np.zeros(len(centres))
    for leading_bin in range(len(centres)):
        moment = total_pt = 0.0
        for prong in range(prong_count):
            prong_bin = leading_bin + bins[axis, jet, prong] - bins[axis, jet, 0]
            if not 0 <= prong_bin < len(centres):
                break
            moment += grid.pt[bins[0, jet, prong]] * centres[prong_bin]
            total_pt += grid.pt[bins[0, jet, prong]]
        else:
            pull = moment / total_pt / _RECOIL_ANGLE
            weights[leading_bin] = 1 / (1 + pull**2 / 5) ** 3  # Student's t, 5 degrees of freedom
    return weights


@numba.njit(cache=True)
def _sample_angles(
    grid: Grid, topology: Topology, acceptance: Array, bins: Array, rng: np.random.Generator
) -> None:
    """Fill the Δη and Δφ bins of `bins`, which must be 0."""
    eta_count, phi_count = acceptance.shape
    _, jet_count, prong_count = bins.shape
    for jet in range(jet_count):
        for prong in range(1, prong_count):
            weights = _compute_offset_weights(grid, topology, acceptance, bins, jet, prong)
            eta_index, phi_index = divmod(sample_index(weights.ravel(), rng), phi_count)
            bins[1, jet, prong] = eta_index - eta_count // 2
            bins[2, jet, prong] = phi_index - phi_count // 2
        for axis in range(1, 3):
            leading_bin = sample_index(_compute_recoil_weights(grid, bins, jet, axis), rng)
            for prong in range(prong_count):
                bins[axis, jet, prong] += leading_bin


@numba.njit(cache=True)
def _compute_angle_probs(grid: Grid, topology: Topology, acceptance: Array, bins: Array) -> Array:
    """Return p(Δη and Δφ bins | pT bins) as (jets,)."""
    eta_count, phi_count = acceptance.shape
    _, jet_count, prong_count = bins.shape
    probs = np.ones(jet_count)
    for jet in range(jet_count):
        for prong in range(1, prong_count):
            eta_index = bins[1, jet, prong] - bins[1, jet, 0] + eta_count // 2
            phi_index = bins[2, jet, prong] - bins[2, jet, 0] + phi_count // 2
            if 0 <= eta_index < eta_count and 0 <= phi_index < phi_count:
                weights = _compute_offset_weights(grid, topology, acceptance, bins, jet, prong)
                probs[jet] *= weights[eta_index, phi_index] / weights.sum()
            else:
                probs[jet] = 0
        for axis in range(1, 3):
            recoil_weights = _compute_recoil_weights(grid, bins, jet, axis)
            probs[jet] *= recoil_weights[bins[axis, jet, 0]] / recoil_weights.sum()
    return probs
