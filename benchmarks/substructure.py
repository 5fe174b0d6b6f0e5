"""The standard substructure observables for a boosted-tree tagger."""

import itertools
from functools import cache

import numpy as np

from jetray import Jets, observables
from jetray.observables.features import compute_shape_features
from jetray.ragged import Array

BETAS = (0.5, 1.0, 2.0)
MAX_AXIS_COUNT = 6
MAX_CORRELATED_PARTICLES = 40  # triplets of softer particles contribute little


def compute_substructure_features(jets: Jets) -> Array:
    """Return (jets, 71): kinematics, shapes, N-subjettiness, kT splittings, energy correlations."""
    columns = [jets.mass, jets.pt, jets.mass / jets.pt, jets.counts]
    columns.extend(compute_shape_features(jets).T)
    for beta in BETAS:
        taus = [
            observables.n_subjettiness(jets, n, beta=beta, norm=True)
            for n in range(1, MAX_AXIS_COUNT + 1)
        ]
        columns += taus
        columns += [_divide_or_zero(tau, previous) for previous, tau in itertools.pairwise(taus)]
    columns += [observables.merging_scale(jets, n) for n in range(1, 5)]
    correlations = [_compute_energy_correlations(jet) for jet in jets]
    e2, e3, two_angle_e3 = np.transpose(correlations, (2, 1, 0))  # each is (betas, jets)
    c2 = _divide_or_zero(e3, e2**2)
    d2 = _divide_or_zero(e3, e2**3)
    n2 = _divide_or_zero(two_angle_e3, e2**2)
    counts = [[(jet[:, 0] > min_pt).sum() for jet in jets] for min_pt in (1, 5, 20)]
    return np.column_stack([*columns, *e2, *e3, *two_angle_e3, *c2, *d2, *n2, *counts])


def _compute_energy_correlations(jet: Array) -> list[tuple[float, float, float]]:
    """Return, for each β: e2, e3, and e3 with only the two smallest angles of each triplet."""
    pt, y, phi = jet[np.argsort(-jet[:, 0])[:MAX_CORRELATED_PARTICLES]].T
    z = pt / jet[:, 0].sum()
    angles = np.hypot(y - y[:, None], (phi - phi[:, None] + np.pi) % (2 * np.pi) - np.pi)
    i, j, k = _list_triplets(len(z))
    a, b, c = angles[i, j], angles[j, k], angles[i, k]
    weights = z[i] * z[j] * z[k]
    products = a * b * c
    two_angle_products = _divide_or_zero(products, np.maximum(np.maximum(a, b), c))
    return [
        (z @ angles**beta @ z / 2, weights @ products**beta, weights @ two_angle_products**beta)
        for beta in BETAS
    ]


@cache
def _list_triplets(particle_count: int) -> Array:
    return np.array(list(itertools.combinations(range(particle_count), 3)), int).reshape(-1, 3).T


def _divide_or_zero(numerator: Array, denominator: Array) -> Array:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
