"""A simple particle-flow detector: a tracker and two calorimeters.

The parameters are tuned to match Delphes with JetClass's CMS-like card.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jetray.data.simulation.kinematics import build_four_vectors, compute_pt_eta_phi
from jetray.data.simulation.records import Candidates, CandidateType, Floats, Particles

MAX_ETA = 3.0  # No selected jet has a constituent beyond this.
TRACKER_MAX_ETA = 2.5
TRACKER_RADIUS = 1290.0  # mm
TRACK_PLATEAU = 0.92
TRACK_HALF_EFFICIENCY_PT = 1.6  # GeV
CURLING_PT = 0.7  # GeV; softer charged particles never reach a calorimeter.

_NEUTRINOS = (12, 14, 16)
_ELECTRON, _MUON, _PHOTON = 11, 13, 22
_TRACK_MASSES = {
    CandidateType.CHARGED_HADRON: 0.13957,
    CandidateType.ELECTRON: 0.00051,
    CandidateType.MUON: 0.10566,
}


@dataclass(frozen=True)
class Calorimeter:
    """Square cells in (eta, phi), with sigma(E)^2 = stochastic^2 E + constant^2 E^2."""

    candidate_type: CandidateType
    phi_cell_count: int
    stochastic: float
    constant: float
    min_energy: float
    min_pt: float


ELECTROMAGNETIC = Calorimeter(
    CandidateType.PHOTON,
    phi_cell_count=360,
    stochastic=0.15,
    constant=0.01,
    min_energy=0.85,
    min_pt=0.85,
)
HADRONIC = Calorimeter(
    CandidateType.NEUTRAL_HADRON,
    phi_cell_count=72,
    stochastic=1.5,
    constant=0.05,
    min_energy=2.25,
    min_pt=1.0,
)


def simulate_detector(particles: Particles, rng: np.random.Generator) -> Candidates:
    """Return the reconstructed candidates. A charged particle without a track is neutral."""
    pt, eta, _ = compute_pt_eta_phi(particles.momentum)
    species = np.abs(particles.pid)
    is_charged = particles.charge != 0
    is_visible = (pt > 0) & (np.abs(eta) < MAX_ETA) & ~np.isin(species, _NEUTRINOS)
    is_in_tracker = (np.abs(eta) < TRACKER_MAX_ETA) & (
        np.hypot(particles.vertex[:, 0], particles.vertex[:, 1]) < TRACKER_RADIUS
    )
    is_tracked = is_charged & is_in_tracker & (rng.random(len(pt)) < compute_track_efficiency(pt))
    is_absorbed = is_visible & ~is_tracked & (species != _MUON) & (~is_charged | (pt > CURLING_PT))
    is_electromagnetic = (species == _PHOTON) | (species == _ELECTRON)

    groups = [
        _reconstruct_tracks(particles, is_tracked, rng),
        _reconstruct_deposits(particles, is_absorbed & is_electromagnetic, ELECTROMAGNETIC, rng),
        _reconstruct_deposits(particles, is_absorbed & ~is_electromagnetic, HADRONIC, rng),
    ]
    event = np.concatenate([group.event for group in groups])
    order = np.argsort(event, kind="stable")
    return Candidates(
        event=event[order],
        candidate_type=np.concatenate([group.candidate_type for group in groups])[order],
        charge=np.concatenate([group.charge for group in groups])[order],
        momentum=np.concatenate([group.momentum for group in groups])[order],
        displacement=np.concatenate([group.displacement for group in groups])[order],
    )


def compute_track_efficiency(pt: Floats) -> Floats:
    """Return the probability that a charged particle inside the tracker gives a track."""
    return TRACK_PLATEAU * pt**3 / (pt**3 + TRACK_HALF_EFFICIENCY_PT**3)


def _reconstruct_tracks(
    particles: Particles, mask: NDArray[np.bool_], rng: np.random.Generator
) -> Candidates:
    pt, eta, phi = compute_pt_eta_phi(particles.momentum[mask])
    species = np.abs(particles.pid[mask])
    candidate_type = np.select(
        [species == _ELECTRON, species == _MUON],
        [CandidateType.ELECTRON, CandidateType.MUON],
        CandidateType.CHARGED_HADRON,
    )
    type_masks = [candidate_type == track_type for track_type in _TRACK_MASSES]
    mass = np.select(type_masks, list(_TRACK_MASSES.values()))
    measured_pt = _smear_log_normal(pt, pt * np.hypot(0.02, 3e-4 * pt), rng)

    # Closest approach to the beam line of a straight track from the production vertex.
    x, y, z = particles.vertex[mask].T
    d0 = x * np.sin(phi) - y * np.cos(phi)
    dz = z - (x * np.cos(phi) + y * np.sin(phi)) * np.sinh(eta)
    d0_error = np.hypot(0.012, 0.10 / pt)
    dz_error = np.hypot(0.035, 0.17 / pt)
    return Candidates(
        event=particles.event[mask],
        candidate_type=candidate_type,
        charge=np.sign(particles.charge[mask]),
        momentum=build_four_vectors(measured_pt, eta, phi, mass),
        displacement=np.stack(
            [rng.normal(d0, d0_error), d0_error, rng.normal(dz, dz_error), dz_error], axis=1
        ),
    )


def _reconstruct_deposits(
    particles: Particles,
    mask: NDArray[np.bool_],
    calorimeter: Calorimeter,
    rng: np.random.Generator,
) -> Candidates:
    momentum = particles.momentum[mask]
    _, eta, phi = compute_pt_eta_phi(momentum)
    width = 2 * np.pi / calorimeter.phi_cell_count
    half_row_count = int(np.ceil(MAX_ETA / width))
    grid_shape = (
        int(particles.event.max(initial=0)) + 1,
        2 * half_row_count,
        calorimeter.phi_cell_count,
    )
    row = np.floor(eta / width).astype(np.int64) + half_row_count
    column = np.floor(phi / width).astype(np.int64) % calorimeter.phi_cell_count
    cells, cell_indices = np.unique(
        np.ravel_multi_index((particles.event[mask], row, column), grid_shape), return_inverse=True
    )
    event, row, column = np.unravel_index(cells, grid_shape)

    true_energy = np.bincount(cell_indices, weights=momentum[:, 3]).astype(np.float64)
    resolution = np.hypot(
        calorimeter.stochastic * np.sqrt(true_energy), calorimeter.constant * true_energy
    )
    energy = _smear_log_normal(true_energy, resolution, rng)
    # A random point of the cell, since cell centres would put a lattice pattern into every jet.
    cell_eta = (row - half_row_count + rng.random(len(cells))) * width
    cell_phi = (column + rng.random(len(cells))) * width
    pt = energy / np.cosh(cell_eta)
    is_detected = (energy > calorimeter.min_energy) & (pt > calorimeter.min_pt)
    candidate_count = int(is_detected.sum())
    return Candidates(
        event=event[is_detected],
        candidate_type=np.full(candidate_count, calorimeter.candidate_type),
        charge=np.zeros(candidate_count),
        momentum=build_four_vectors(pt[is_detected], cell_eta[is_detected], cell_phi[is_detected]),
        displacement=np.zeros((candidate_count, 4)),
    )


def _smear_log_normal(mean: Floats, sigma: Floats, rng: np.random.Generator) -> Floats:
    """Sample positive values from the log-normal with `mean` and the standard deviation `sigma`."""
    log_variance = np.log1p((sigma / mean) ** 2)
    return rng.lognormal(np.log(mean) - log_variance / 2, np.sqrt(log_variance))
