"""Synthetic events, and brute-force searches that are independent of the observables' code."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import jetray
from jetray.jets import Jets, build_massless_p4
from jetray.ragged import compute_offsets
from tests.geometry.oracle import compute_costs, make_jet

PION_MASS = 0.14


def read_reference_events(file_name, **options):
    path = Path(__file__).parents[3] / "shared/data/formats" / file_name
    if not path.exists():
        pytest.skip(f"{file_name} is not available")
    return jetray.read(path, **options)


def make_wrapped_jet(random, particle_count, spread=0.3):
    """Return a jet with particles on both sides of φ = ±π."""
    return make_jet(random, particle_count, spread) + np.array([0, 1, np.pi])


def make_event(random, particle_count, y_max=2, mean_pt=5):
    """Return particles that are uniformly distributed in rapidity and φ."""
    coordinates = random.uniform([-y_max, -np.pi], [y_max, np.pi], (particle_count, 2))
    return np.column_stack([random.exponential(mean_pt, particle_count), coordinates])


def build_jets(events, mass=0.0, **columns):
    """Return `Jets` from rows of pT, pseudorapidity and φ, with `mass` for every particle."""
    p4 = build_massless_p4(*np.concatenate(events).T)
    p4[3] = np.hypot(p4[3], mass)
    counts = np.array([len(event) for event in events])
    return Jets(p4, compute_offsets(counts), np.zeros((2, len(events))), columns)


def get_four_vectors(jets, index):
    """Return one jet's px, py, pz and E, with the shape (particles, 4)."""
    return jets.p4[:, jets.offsets[index] : jets.offsets[index + 1]].T


def compute_directions(momenta):
    return momenta[:, :3] / np.linalg.norm(momenta[:, :3], axis=1, keepdims=True)


def build_pseudojets(jets, index):
    import fastjet

    return [fastjet.PseudoJet(*row) for row in get_four_vectors(jets, index).tolist()]


def build_grid(first_values, second_values):
    return np.array(list(itertools.product(first_values, second_values)))


def minimise_by_grid_search(weights, compute_axis_costs, initial_points):
    """Return the minimum weighted cost over two coordinates, for each row of `weights`.

    Successively finer, randomly rotated grids are searched around the best of `initial_points`.
    """
    best = initial_points[(weights @ compute_axis_costs(initial_points).T).argmin(axis=1)]
    stencil = build_grid(np.linspace(-1, 1, 5), np.linspace(-1, 1, 5))
    random = np.random.default_rng(0)
    for step in 0.1 * 0.8 ** np.arange(60):
        rotation = np.linalg.qr(random.normal(size=(2, 2)))[0]
        trials = best[:, None] + step * stencil @ rotation
        costs = compute_axis_costs(trials.reshape(-1, 2)).reshape(len(best), len(stencil), -1)
        totals = np.einsum("si,sti->st", weights, costs)
        best = trials[np.arange(len(best)), totals.argmin(axis=1)]
    return totals.min(axis=1)


def build_subset_weights(weights):
    """Return a matrix whose row s has the weights of the particles whose bits are set in s."""
    return weights * (np.arange(2 ** len(weights))[:, None] >> np.arange(len(weights)) & 1)


def compute_subset_costs(event, beta):
    """Return the cost of every subset of the particles about its optimal axis."""
    y = event[:, 1]
    grid = build_grid(np.linspace(y.min(), y.max(), 40), np.linspace(-np.pi, np.pi, 120))

    def compute_axis_costs(axes):
        return compute_costs(np.pad(axes, ((0, 0), (1, 0))), event, beta=beta)

    weights = build_subset_weights(event[:, 0])
    return minimise_by_grid_search(weights, compute_axis_costs, np.vstack([grid, event[:, 1:]]))


def minimise_over_partitions(subset_costs, group_count, drop_costs=None):
    """Return the minimum total cost over all partitions of the particles into groups.

    With `drop_costs`, which is also indexed by subset, one further group is dropped.
    """
    particle_count = len(subset_costs).bit_length() - 1
    cost_tables = [subset_costs] * group_count
    if drop_costs is not None:
        cost_tables.append(drop_costs)
    labels = np.indices([len(cost_tables)] * particle_count).reshape(particle_count, -1)
    bits = 2 ** np.arange(particle_count)
    return sum(costs[bits @ (labels == k)] for k, costs in enumerate(cost_tables)).min()
