import numpy as np
import pytest

import jetray
from jetray import observables
from jetray.observables.uniform_events import build_healpix_points, build_ring_angles
from tests.geometry.oracle import JET_FACTORIES, compute_pot_emd
from tests.observables.helpers import (
    PION_MASS,
    build_grid,
    build_jets,
    build_subset_weights,
    compute_directions,
    get_four_vectors,
    make_event,
    minimise_by_grid_search,
    minimise_over_partitions,
    read_reference_events,
)

# Polar angle and φ.
ANGLE_GRID = build_grid(np.linspace(0, np.pi, 60), np.linspace(-np.pi, np.pi, 120))


def make_planar_event(random, particle_count):
    return make_event(random, particle_count) * [1, 0, 1]


def make_varied_events(*sizes):
    """Return uniform, planar, jet-like and degenerate events of massive particles."""
    random = np.random.default_rng(5)
    jet_types = ("jet", "duplicates", "equal weights", "12 orders")
    factories = [make_event, make_planar_event, *(JET_FACTORIES[name] for name in jet_types)]
    return build_jets([factory(random, size) for factory in factories for size in sizes], mass=1.0)


def compute_chord(a, b):
    return np.linalg.norm(a - b, axis=-1)


def compute_sine(a, b):
    return np.linalg.norm(np.cross(a, b), axis=-1)


def compute_reference_emd(closest_p4, weights, directions, cost_function):
    costs = cost_function(directions[:, None], compute_directions(closest_p4))
    return compute_pot_emd(weights[:, None], closest_p4[:, 3:], costs=costs)


def minimise_over_sphere(weights, momenta, cost_function):
    """Return the minimum weighted cost over all axes, for each row of `weights`."""
    directions = compute_directions(momenta)
    particle_angles = np.column_stack(
        [np.arccos(directions[:, 2]), np.arctan2(momenta[:, 1], momenta[:, 0])]
    )

    def compute_axis_costs(angles):
        polar, phi = angles.T
        axes = np.column_stack(
            [np.sin(polar) * np.cos(phi), np.sin(polar) * np.sin(phi), np.cos(polar)]
        )
        return cost_function(axes[:, None], directions)

    initial_points = np.vstack([ANGLE_GRID, particle_angles])
    return minimise_by_grid_search(weights, compute_axis_costs, initial_points)


def get_momenta(events, index, transverse=False):
    momenta = get_four_vectors(events, index)[:, :3]
    return momenta * [1, 1, 0] if transverse else momenta


def compute_thrust_by_planes(p):
    """Return thrust by testing each plane through two particles, which must not be degenerate."""
    i, j = np.triu_indices(len(p), 1)
    signs = np.sign(np.cross(p[i], p[j]) @ p.T)
    signs[np.arange(len(i)), i] = signs[np.arange(len(i)), j] = 0
    signed_sums = [signs @ p + a * p[i] + b * p[j] for a in (1, -1) for b in (1, -1)]
    return np.linalg.norm(signed_sums, axis=-1).max() / np.linalg.norm(p, axis=1).sum()


@pytest.mark.parametrize("transverse", [False, True])
def test_thrust_matches_maximum_over_all_hemispheres(transverse):
    events = make_varied_events(1, 2, 3, 8, 13)
    values, pairs = observables.thrust(events, transverse=transverse, return_closest=True)
    for i, actual in enumerate(values):
        momenta = get_momenta(events, i, transverse)
        magnitudes = np.linalg.norm(momenta, axis=1)
        signs = 2 * build_subset_weights(np.ones(len(momenta))) - 1
        expected = np.linalg.norm(signs @ momenta, axis=1).max() / magnitudes.sum()
        assert actual == pytest.approx(expected, abs=1e-13)
        distance = compute_reference_emd(
            get_four_vectors(pairs, i),
            magnitudes,
            compute_directions(momenta),
            lambda a, b: compute_chord(a, b) ** 2,
        )
        assert 2 * (1 - actual) == pytest.approx(distance / magnitudes.sum(), abs=1e-9)


def test_thrust_matches_plane_search_for_large_events():
    random = np.random.default_rng(6)
    events = build_jets([make_event(random, 100, y_max=1) for _ in range(5)], PION_MASS)
    expected = [compute_thrust_by_planes(get_momenta(events, i)) for i in range(len(events))]
    assert observables.thrust(events) == pytest.approx(expected, abs=1e-13)


@pytest.mark.parametrize("transverse", [False, True])
def test_spherocity_matches_minimum_over_all_axes(transverse):
    events = make_varied_events(1, 3, 8, 40)
    values, pairs = observables.spherocity(events, transverse=transverse, return_closest=True)
    for i, actual in enumerate(np.sqrt(values) / (np.pi / 2 if transverse else 4 / np.pi)):
        momenta = get_momenta(events, i, transverse)
        magnitudes = np.linalg.norm(momenta, axis=1)
        fractions = magnitudes / magnitudes.sum()
        expected = minimise_over_sphere(fractions[None], momenta, compute_sine).item()
        assert -1e-10 < expected - actual < 1e-5
        pair_p4 = get_four_vectors(pairs, i)
        distance = compute_reference_emd(
            pair_p4 / pair_p4[:, 3].sum(), fractions, compute_directions(momenta), compute_sine
        )
        assert actual == pytest.approx(distance, abs=1e-9)


def test_broadening_matches_minimum_over_all_axis_pairs():
    events = make_varied_events(1, 3, 7, 40)
    values, pairs = observables.broadening(events, return_closest=True)
    for i, actual in enumerate(values):
        p4 = get_four_vectors(events, i)
        energies = p4[:, 3]
        distance = compute_reference_emd(
            get_four_vectors(pairs, i), energies, compute_directions(p4), compute_chord
        )
        assert actual == pytest.approx(distance / energies.sum(), abs=1e-9)
        if len(p4) <= 8:
            subset_weights = build_subset_weights(energies / energies.sum())
            subset_costs = minimise_over_sphere(subset_weights, p4, compute_chord)
            assert -1e-9 < minimise_over_partitions(subset_costs, 2) - actual < 1e-5


def test_event_shapes_match_analytic_values_for_uniform_events():
    sphere = [np.pad(build_healpix_points(8), ((0, 0), (1, 0)), constant_values=1)]
    assert observables.thrust(sphere, coords="cartesian") == pytest.approx(1 / 2, abs=0.01)
    assert observables.spherocity(sphere, coords="cartesian") == pytest.approx(1, abs=0.01)
    ring = [[[1, 0, phi] for phi in build_ring_angles(200)]]
    assert observables.thrust(ring, transverse=True) == pytest.approx(2 / np.pi, abs=1e-3)
    assert observables.spherocity(ring, transverse=True) == pytest.approx(1, abs=1e-3)


def test_mass_is_consistent_with_emd_to_closest_particle():
    events = make_varied_events(1, 2, 20)
    masses, closest = observables.mass(events, return_closest=True)
    for i, mass in enumerate(masses):
        p4 = get_four_vectors(events, i)
        velocities = p4[:, :3] / p4[:, 3:]
        distance = compute_reference_emd(
            get_four_vectors(closest, i), p4[:, 3], velocities, lambda v, n: 2 - 2 * np.vecdot(v, n)
        )
        assert mass**2 == pytest.approx(distance * (p4[:, 3].sum() - distance / 4))
    assert masses[0] == pytest.approx(1.0)


def test_thrust_and_isotropy_match_references_for_electron_positron_events():
    events = read_reference_events("events.eeH.hepmc3.zst")
    thrusts = observables.thrust(events)
    expected = [compute_thrust_by_planes(get_momenta(events, i)) for i in range(len(events))]
    assert thrusts == pytest.approx(expected, abs=1e-12)
    isotropies = observables.isotropy(events)
    points = build_healpix_points(4)
    for i in range(0, len(events), 10):
        p4 = get_four_vectors(events, i)
        costs = 2 - 2 * compute_directions(p4) @ points.T
        distance = jetray.emd(p4[:, 3], np.ones(len(points)), norm=True, dists=costs)
        assert isotropies[i] == pytest.approx(distance)
    assert np.corrcoef(thrusts, isotropies)[0, 1] > 0.5  # both are large for pencil-like events
