"""A jet process with a closed-form likelihood: a ground truth that is not a transformer.

A jet has a latent layout: one prong, or two or three on a circle, with one of a few radii and
orientations. Its multiplicity is 1 + Poisson. Each constituent draws its ln pT from a Gaussian,
picks a prong, and scatters about it, more widely if it is soft. Constituents are then sorted by pT
bin, and stay in random order within a bin. With n constituents, of which n_b are in pT bin b:

    p(jet | class) = p(n) · n! / ∏ n_b! · ∏ p(pT bin) · Σ_layout p(layout) ∏ p(η, φ | layout, pT)

The latent layout correlates the constituents, so a network must infer it from the earlier ones.
Against prong1, the classes soft and prong3 have a rejection near 500. For soft it comes from the
tails of smooth distributions. For prong3 it comes from the 0.45% of prong1 jets that have three
prongs, and is harder to learn.
"""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

from jetray.density.tokenizer import Axis, Binning, Tokens
from jetray.ragged import Array, compute_offsets


class _ClassParameters(NamedTuple):
    prong_fractions: tuple[float, float, float]  # of jets with one, two and three prongs
    mean_multiplicity: float
    mean_log_pt: float


class _Priors(NamedTuple):
    multiplicity: Array  # (max_constituents,) starting at one constituent
    pt_bin: Array  # (pT bins,)
    layout: Array  # (layouts,)


CLASSES = {
    "prong1": _ClassParameters((0.8, 0.1955, 0.0045), 9.0, 3.6),
    "soft": _ClassParameters((0.8, 0.1955, 0.0045), 13.9, 2.95),  # gluon-like, if prong1 is a quark
    "prong2": _ClassParameters((0.1, 0.88, 0.02), 9.5, 3.55),
    "prong3": _ClassParameters((0.05, 0.15, 0.8), 11.5, 3.4),
}
_RADII = (0.1, 0.15, 0.2, 0.25)
_ORIENTATION_COUNT = 12
_LOG_PT_STD = 1.0
_MIN_HARD_LOG_PT = 3.0
_ANGLE_STDS = (0.12, 0.06)  # of soft and of hard constituents about their prong
_JETS_PER_CHUNK = 4096


class AnalyticProcess:
    """The sampler and the exact likelihood of the `CLASSES`, on the cells of `binning`."""

    def __init__(self, binning: Binning) -> None:
        self.binning = binning
        layouts = _build_layouts()
        self.prong_counts = np.array([len(layout) for layout in layouts])  # (layouts,)
        self.is_hard = (binning.log_pt.centres > _MIN_HARD_LOG_PT).astype(int)  # (pT bins,)
        self.angle_probs = np.array(  # (soft or hard, layouts, angular cells)
            [[self._compute_angle_probs(layout, std) for layout in layouts] for std in _ANGLE_STDS]
        )
        self.angular_cell_count = self.angle_probs.shape[2]

    def sample_tokens(self, class_name: str, jet_count: int, seed: int) -> Tokens:
        """Return `jet_count` jets of the class `class_name`."""
        rng = np.random.default_rng(seed)
        priors = self._compute_priors(class_name)
        layout_count = len(priors.layout)
        counts = 1 + rng.choice(len(priors.multiplicity), jet_count, p=priors.multiplicity)
        layouts = rng.choice(layout_count, jet_count, p=priors.layout).repeat(counts)
        pt_bins = rng.choice(len(priors.pt_bin), len(layouts), p=priors.pt_bin)
        pt_bins = pt_bins[np.lexsort((-pt_bins, np.arange(jet_count).repeat(counts)))]

        # Constituents with the same hardness and layout have the same angular distribution.
        groups = self.is_hard[pt_bins] * layout_count + layouts
        angular_cells = np.empty_like(pt_bins)
        for group, probs in enumerate(np.concatenate(self.angle_probs)):
            indices = np.flatnonzero(groups == group)
            angular_cells[indices] = rng.choice(len(probs), len(indices), p=probs)
        cells = pt_bins * self.angular_cell_count + angular_cells
        return Tokens(cells.astype(np.int32), compute_offsets(counts))

    def compute_log_probs(self, tokens: Tokens, class_name: str) -> Array:
        """Return ln p(jet | class) as (jets,). Each jet's pT bins must be non-increasing."""
        log_priors = _Priors(*map(np.log, self._compute_priors(class_name)))
        # (soft or hard, angular cells, layouts)
        log_angle_probs = np.log(self.angle_probs.transpose(0, 2, 1))
        log_probs = []
        for start in range(0, len(tokens), _JETS_PER_CHUNK):
            jets = tokens[start : start + _JETS_PER_CHUNK]
            pt_bins, angular_cells = np.divmod(jets.cells, self.angular_cell_count)
            angle_terms = log_angle_probs[self.is_hard[pt_bins], angular_cells]
            per_layout = np.add.reduceat(angle_terms, jets.offsets[:-1])  # (jets, layouts)
            log_angles = special.logsumexp(per_layout + log_priors.layout, axis=1)

            occupancy = np.zeros((len(jets), len(log_priors.pt_bin)))  # (jets, pT bins)
            np.add.at(occupancy, (np.arange(len(jets)).repeat(jets.counts), pt_bins), 1)
            log_orderings = special.gammaln(jets.counts + 1) - special.gammaln(occupancy + 1).sum(1)
            log_multiplicity = log_priors.multiplicity[jets.counts - 1]
            log_pt = occupancy @ log_priors.pt_bin
            log_probs.append(log_multiplicity + log_orderings + log_pt + log_angles)
        return np.concatenate(log_probs)

    def _compute_priors(self, class_name: str) -> _Priors:
        """Return the probabilities of each multiplicity, each pT bin and each layout."""
        parameters = CLASSES[class_name]
        extra_counts = np.arange(self.binning.max_constituents)
        poisson = stats.poisson.pmf(extra_counts, parameters.mean_multiplicity - 1)
        # The layouts with the same number of prongs are equally likely.
        prong_fractions = np.array(parameters.prong_fractions)[self.prong_counts - 1]
        layout_counts = np.bincount(self.prong_counts)[self.prong_counts]
        return _Priors(
            multiplicity=poisson / poisson.sum(),
            pt_bin=_compute_gaussian(self.binning.log_pt, parameters.mean_log_pt, _LOG_PT_STD),
            layout=prong_fractions / layout_counts,
        )

    def _compute_angle_probs(self, prongs: Array, std: float) -> Array:
        """Return the (angular cells,) mixture of Gaussians of width `std` about `prongs`."""
        components = [
            np.outer(
                _compute_gaussian(self.binning.deta, prong.real, std),
                _compute_gaussian(self.binning.dphi, prong.imag, std),
            )
            for prong in prongs
        ]
        return np.mean(components, axis=0).ravel()


def _build_layouts() -> list[Array]:
    """Return the prong positions of each layout, as complex numbers Δη + iΔφ."""
    layouts: list[Array] = [np.zeros(1, complex)]
    for prong_count in (2, 3):
        for radius in _RADII:
            for orientation in range(_ORIENTATION_COUNT):
                phases = np.arange(prong_count) + orientation / _ORIENTATION_COUNT
                layouts.append(radius * np.exp(2j * np.pi * phases / prong_count))
    return layouts


def _compute_gaussian(axis: Axis, mean: float, std: float) -> Array:
    """Return a Gaussian at the bin centres of `axis`, normalised to sum to 1."""
    return special.softmax(-(((axis.centres - mean) / std) ** 2) / 2)
