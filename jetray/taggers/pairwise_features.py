"""The inputs that the default tagger derives from padded particles. They have no parameters.

Angles are in the units in which the bins reach ±0.8, so that the constants suit any jet radius.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from jetray.density.tokenizer import PUBLISHED_ANGLE, Binning

PARTICLE_FEATURE_COUNT = 32
JET_FEATURE_COUNT = 30
# The first features of each kind, which describe the input without combining particles.
PLAIN_PARTICLE_FEATURE_COUNT = 4
PLAIN_JET_FEATURE_COUNT = 2

_NEIGHBOURHOOD_RADII = (0.05, 0.1, 0.2)
_CORRELATOR_EXPONENTS = (0.5, 1.0, 2.0)
_FRACTION_THRESHOLDS = (0.003, 0.012, 0.045)  # about 2, 8 and 30 GeV in a jet of JetClass
_MIN_FRACTION = 1e-6


class Geometry(NamedTuple):
    """Jets around their centroids. Each field has the shape (jets, length), unless noted."""

    mask: Tensor  # 1 for a particle, and 0 for padding
    fractions: Tensor  # of the jet's scalar pT sum
    eta: Tensor
    phi: Tensor
    squared_distances: Tensor  # (jets, length, length), including `resolution`
    scalar_pt: Tensor  # (jets, 1), in GeV
    centroid: Tensor  # (jets, 2), relative to the jet's axis
    resolution: float  # the mean squared distance of two particles in one bin

    @classmethod
    def from_particles(cls, particles: Tensor, binning: Binning) -> "Geometry":
        """Return the geometry of (jets, 3, length) pT, Δη and Δφ."""
        angle_scale = PUBLISHED_ANGLE[1] / max(binning.deta.high, binning.dphi.high)
        pt = particles[:, 0]
        scalar_pt = pt.sum(1, keepdim=True).clamp(min=1e-6)
        fractions = pt / scalar_pt
        angles = angle_scale * particles[:, 1:]  # (jets, 2, length)
        centroid = (fractions[:, None] * angles).sum(2)
        eta, phi = (angles - centroid[..., None]).unbind(1)
        resolution = angle_scale**2 * (binning.deta.step**2 + binning.dphi.step**2) / 6
        squared_distances = (eta[:, :, None] - eta[:, None]).square_()
        squared_distances += (phi[:, :, None] - phi[:, None]).square_()
        squared_distances += resolution
        mask = (pt > 0).to(pt.dtype)
        return cls(mask, fractions, eta, phi, squared_distances, scalar_pt, centroid, resolution)

    @property
    def log_fractions(self) -> Tensor:
        return torch.log(self.fractions + _MIN_FRACTION)

    def average(self, values: Tensor) -> Tensor:
        """Return the pT-weighted mean of (jets, length) `values`, as (jets, 1)."""
        return (self.fractions * values).sum(1, keepdim=True)


class _Features(NamedTuple):
    of_particles: list[Tensor]  # each (jets, length)
    of_jets: list[Tensor]  # each (jets, 1)


def compute_features(geometry: Geometry, reflections: Tensor) -> tuple[Tensor, Tensor]:
    """Return (jets, length, PARTICLE_FEATURE_COUNT) and (jets, JET_FEATURE_COUNT) features.

    `reflections` is as in `PaddedBatch`. A jet feature that is mostly noise does harm: it is the
    same in every epoch, so the network uses it to memorise the training jets.
    """
    groups = [
        _compute_plain_features(geometry),
        _compute_spectrum_features(geometry),
        _compute_shape_features(geometry),
        _compute_direction_features(geometry, reflections),
        _compute_neighbourhood_features(geometry),
        _compute_correlator_features(geometry),
    ]
    particle_features = [feature for group in groups for feature in group.of_particles]
    jet_features = [feature for group in groups for feature in group.of_jets]
    return torch.stack(particle_features, dim=1).mT, torch.cat(jet_features, dim=1)


def _compute_plain_features(geometry: Geometry) -> _Features:
    """Return the features from which the tokens and their order can be recovered."""
    log_scalar_pt = geometry.scalar_pt.log()
    positions = geometry.mask.cumsum(1).clamp(min=1)
    return _Features(
        of_particles=[
            geometry.log_fractions + log_scalar_pt,
            geometry.eta + geometry.centroid[:, :1],
            geometry.phi + geometry.centroid[:, 1:],
            positions.log(),
        ],
        of_jets=[log_scalar_pt, positions[:, -1:].log()],
    )


def _compute_spectrum_features(geometry: Geometry) -> _Features:
    """Return features of how the particles divide the jet's pT."""
    fractions = geometry.fractions
    root_fractions = fractions.sqrt()
    counts = [
        (fractions / threshold).square().clamp(max=1).sum(1, keepdim=True)  # a smooth count
        for threshold in _FRACTION_THRESHOLDS
    ]
    return _Features(
        of_particles=[geometry.log_fractions, root_fractions, fractions.cumsum(1)],
        of_jets=[
            geometry.mask.sum(1, keepdim=True),
            torch.log(geometry.average(fractions) + _MIN_FRACTION),
            torch.log(geometry.average(root_fractions) + _MIN_FRACTION),
            *map(torch.log1p, counts),
        ],
    )


def _compute_shape_features(geometry: Geometry) -> _Features:
    """Return the jet's mass and second moments, and each particle's contribution to them."""
    eta, phi = geometry.eta, geometry.phi
    average = geometry.average
    # The jet's four-vector, divided by the scalar pT. E − px is summed without cancellation.
    px, py, pz = average(phi.cos()), average(phi.sin()), average(eta.sinh())
    minus = 2 * average((eta / 2).sinh().square() + (phi / 2).sin().square())
    squared_width = minus * (minus + 2 * px) - py.square() - pz.square()
    squared_width = squared_width.clamp(min=0) + geometry.resolution / 10
    mass = geometry.scalar_pt * squared_width.sqrt()
    eta_variance, phi_variance = average(eta.square()), average(phi.square())
    covariance = average(eta * phi)
    determinant = (eta_variance * phi_variance - covariance.square()).clamp(min=0)
    planar_flow = 4 * determinant / squared_width.square() + 0.003

    squared_radii = eta.square() + phi.square() + geometry.resolution
    # Twice the particle's energy in the jet's rest frame, divided by the jet's mass.
    rest_energies = geometry.fractions * (squared_radii / squared_width + 1)
    # cos 2ψ for the angle ψ to the principal axis, times the jet's eccentricity.
    alignments = (eta_variance - phi_variance) * (eta.square() - phi.square())
    alignments = (alignments + 4 * covariance * eta * phi) / (squared_width * squared_radii)
    return _Features(
        of_particles=[
            squared_radii.sqrt(),
            squared_radii.log(),
            eta.abs(),
            phi.abs(),
            rest_energies,
            torch.log(rest_energies + 1e-5),
            (squared_radii - squared_width) / (squared_radii + squared_width),
            alignments,
        ],
        of_jets=[
            mass.log(),
            mass.sqrt(),
            squared_width.sqrt(),
            planar_flow.log(),
            planar_flow.sqrt(),
        ],
    )


def _compute_direction_features(geometry: Geometry, reflections: Tensor) -> _Features:
    """Return the trace of the jet's |η|: the centroid's Δη is about −tanh|η| ⟨ΔR²⟩ / 2."""
    # Its sign carries the information, so it is restored to that of the unreflected jet.
    centroid_eta = geometry.centroid[:, :1] * (1 - 2 * reflections[:, 1:])
    squared_width = geometry.average(geometry.eta.square() + geometry.phi.square())
    binning_variance = geometry.resolution / 4 * geometry.average(geometry.fractions)
    # The linear estimate of tanh|η|, up to a shift and a scale.
    variance = binning_variance + (0.15 * squared_width).square() + 1e-8
    estimate = (centroid_eta + squared_width / 4) * squared_width / variance
    return _Features(of_particles=[], of_jets=[centroid_eta, estimate])


def _compute_neighbourhood_features(geometry: Geometry) -> _Features:
    """Return the pT and multiplicity around each particle, and its nearest harder neighbour."""
    squared_distances = geometry.squared_distances
    indices = torch.arange(geometry.mask.shape[1], device=geometry.mask.device)
    is_not_earlier = (indices >= indices[:, None]).to(squared_distances.dtype)  # (length, length)
    log_distances = (squared_distances + is_not_earlier).amin(2).clamp(max=1).log() / 2
    log_kt = geometry.log_fractions + geometry.scalar_pt.log() + log_distances
    features = _Features(of_particles=[log_distances, log_kt], of_jets=[])
    weights = torch.stack([geometry.fractions, geometry.mask], dim=1)  # (jets, 2, length)
    separations = squared_distances - geometry.resolution
    for radius in _NEIGHBOURHOOD_RADII:
        # The limit avoids subnormal numbers, which are slow on a CPU.
        kernel = (separations * (-0.5 / radius**2)).clamp_(min=-30).exp_()
        fractions, counts = (weights @ kernel).unbind(1)
        log_fractions = torch.log(fractions + 1e-3)
        features.of_particles.extend([fractions, log_fractions, torch.log(counts + 1e-3)])
        features.of_jets.extend([geometry.average(fractions), geometry.average(log_fractions)])
    return features


def _compute_correlator_features(geometry: Geometry) -> _Features:
    """Return the energy correlation functions e₂, D₂ and C₂, and each particle's part in them."""
    features = _Features(of_particles=[], of_jets=[])
    indices = torch.arange(geometry.mask.shape[1], device=geometry.mask.device)
    is_off_diagonal = (indices != indices[:, None]).to(geometry.mask.dtype)  # (length, length)
    log_squared_distances = geometry.squared_distances.log()
    for exponent in _CORRELATOR_EXPONENTS:
        angles = (log_squared_distances * (exponent / 2)).exp_().mul_(is_off_diagonal)
        weighted_angles = angles * geometry.fractions[:, None]
        pair_sums = weighted_angles.sum(2)  # Σⱼ zⱼ θᵢⱼ
        triplet_sums = (weighted_angles @ angles).mul_(weighted_angles).sum(2)
        e2 = geometry.average(pair_sums) + 1e-5
        e3 = geometry.average(triplet_sums) + 1e-7
        features.of_particles.append(torch.log(pair_sums / e2 + 1e-3))
        features.of_particles.append(torch.log(triplet_sums / e3 + 1e-3))
        features.of_jets.extend([e2.log(), e3.log() - 3 * e2.log(), e3.log() - 2 * e2.log()])
    return features
