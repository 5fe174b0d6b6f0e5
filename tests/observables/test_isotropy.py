import numpy as np
import pytest

from jetray import observables
from jetray.observables.uniform_events import build_healpix_points
from tests.geometry.oracle import compute_costs, compute_pot_emd
from tests.observables.helpers import build_jets, compute_directions, get_four_vectors, make_event

DIJET = [[50, 0, 0], [50, 0, np.pi]]


@pytest.fixture(scope="module")
def events():
    random = np.random.default_rng(7)
    return build_jets([make_event(random, size, y_max=3) for size in (5, 60, 500)], mass=2.0)


def test_isotropy_matches_reference_values_for_dijet():
    assert observables.isotropy([DIJET], "ring") == pytest.approx(0.99929623, abs=5e-9)
    assert observables.isotropy([DIJET], resolution=8) == pytest.approx(1, abs=0.01)
    forward_dijet = [[50, 2, 0], [50, 2, np.pi]]
    actual = observables.isotropy([forward_dijet], "cylinder", y_max=2, resolution=64)
    assert actual == pytest.approx(1, abs=0.01)


def test_build_healpix_points_matches_published_centres():
    x, y, z = build_healpix_points(1).T
    phi = np.arctan2(y, x) % (2 * np.pi)
    assert z == pytest.approx(np.repeat([2 / 3, 0, -2 / 3], 4))
    assert phi / np.pi * 4 == pytest.approx([1, 3, 5, 7, 0, 2, 4, 6, 1, 3, 5, 7])
    points = build_healpix_points(4)
    _, ring_sizes = np.unique(points[:, 2], return_counts=True)
    assert ring_sizes.tolist() == [4, 8, 12, *[16] * 9, 12, 8, 4]
    assert points.T @ points / len(points) == pytest.approx(np.eye(3) / 3, abs=2e-3)


def test_isotropy_matches_pot_on_sphere(events):
    values, closest = observables.isotropy(events, resolution=2, return_closest=True)
    assert closest.counts.tolist() == [48] * 3
    for i, actual in enumerate(values):
        p4 = get_four_vectors(events, i)
        uniform_p4 = get_four_vectors(closest, i)
        costs = 2 - 2 * compute_directions(p4) @ compute_directions(uniform_p4).T
        expected = compute_pot_emd(p4[:, 3:], uniform_p4[:, 3:], costs=costs) / p4[:, 3].sum()
        assert actual == pytest.approx(expected)


def test_isotropy_matches_pot_on_cylinder(events):
    values, closest = observables.isotropy(events, "cylinder", y_max=2, return_closest=True)
    assert closest.counts.tolist() == [160] * 3
    for event, actual, uniform_event in zip(events, values, closest, strict=True):
        accepted = event[abs(event[:, 1]) <= 2]
        costs = 12 * compute_costs(accepted, uniform_event, beta=2) / (np.pi**2 + 16 * 2**2)
        expected = compute_pot_emd(accepted, uniform_event, costs=costs) / accepted[:, 0].sum()
        assert actual == pytest.approx(expected)
        assert np.unique(uniform_event[:, 1].round(9)) == pytest.approx(np.linspace(-1.8, 1.8, 10))


def test_isotropy_matches_pot_on_ring(events):
    values, closest = observables.isotropy(events, "ring", return_closest=True)
    for event, actual, uniform_event in zip(events, values, closest, strict=True):
        costs = np.pi / (np.pi - 2) * (1 - np.cos(event[:, 2:] - uniform_event[:, 2]))
        expected = compute_pot_emd(event, uniform_event, costs=costs) / event[:, 0].sum()
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize("geometry", ["sphere", "cylinder", "ring"])
def test_isotropy_is_zero_for_uniform_event(geometry):
    _, uniform_events = observables.isotropy([DIJET], geometry, return_closest=True)
    assert observables.isotropy(uniform_events, geometry) == pytest.approx(0, abs=1e-9)
