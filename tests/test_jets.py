import numpy as np
import pytest

from jetray.jets import Jets, build_massless_p4, compute_pt_y_phi
from jetray.ragged import compute_offsets, sort_rows

PT, ETA, PHI = np.array([[30.0, 40, 5, 7, 9], [0.1, -0.2, 0.3, 0, 0.1], [0.2, -0.1, 0, 0.5, -0.5]])
AXIS = np.array([[-1, 0.5, 2], [3.1, 0, -3]])
JETS = Jets.from_relative(PT, ETA, PHI, np.array([2, 0, 3]), AXIS)


def test_from_relative_points_delta_eta_away_from_zero():
    assert JETS[0] == pytest.approx(np.array([[30, -1.1, 3.3 - 2 * np.pi], [40, -0.8, 3.0]]))
    assert JETS[1].shape == (0, 3)
    assert np.stack(JETS.relative()) == pytest.approx(np.stack([PT, ETA, PHI]))


def test_mass_matches_closed_form():
    assert JETS.mass[:2] == pytest.approx([np.sqrt(2 * 30 * 40 * (np.cosh(0.3) - np.cos(0.3))), 0])


@pytest.mark.parametrize(
    "index",
    [slice(1, None), slice(None, None, -1), slice(0, 0), [2, 0, 2], np.array([True, False, True])],
)
def test_getitem_follows_numpy_indexing(index):
    assert [jet.tolist() for jet in JETS[index]] == [JETS[i].tolist() for i in np.arange(3)[index]]


def test_in_order_sorts_by_pt_only_once():
    ordered = JETS.in_order()
    assert np.concatenate(list(ordered))[:, 0] == pytest.approx([40, 30, 9, 7, 5])
    assert ordered.in_order() is ordered


@pytest.mark.parametrize(
    "key_pattern", ["shuffled", "nearly sorted", "equal except in the last bits"]
)
def test_sort_rows_is_stable_and_exact(key_pattern):
    rng = np.random.default_rng(0)
    counts = rng.permutation([9000, *rng.integers(0, 40, 900)])
    rows = np.arange(len(counts)).repeat(counts)
    keys = {
        "shuffled": rng.exponential(size=len(rows)).round(2),
        "nearly sorted": np.linspace(9, 1, len(rows)) + (rng.random(len(rows)) < 0.005),
        "equal except in the last bits": 1 + 2.0**-52 * rng.integers(0, 4, len(rows)),
    }[key_pattern]
    actual = sort_rows(np.arange(len(rows)), keys, compute_offsets(counts))
    assert np.array_equal(actual, np.lexsort((-keys, rows)))


def test_in_order_compares_float32_jets_by_exact_pt():
    px = np.linspace(900, 1, 500, dtype=np.float32)
    px[7] = px[6]
    py = np.zeros(500, np.float32)
    py[7] = 0.01  # rounded away in a sum of float32 squares
    jets = Jets(np.array([px, py, py, px]), np.array([0, 500]), np.zeros((2, 1)))
    assert jets.in_order().p4[1, 5:8].tolist() == [0, py[7], 0]


def test_coordinate_conversions_match_numpy():
    pt, y, phi = np.random.default_rng(0).uniform([1, -4, -13], [9, 4, 13], (20_000, 3)).T
    p4 = build_massless_p4(pt, y, phi)
    expected = [np.cos(phi), np.sin(phi), np.sinh(y), np.cosh(y)]
    np.testing.assert_allclose(p4 / pt, expected, rtol=2e-15, atol=3e-15)
    expected = [pt, y, np.angle(np.exp(1j * phi))]
    np.testing.assert_allclose(compute_pt_y_phi(p4).T, expected, rtol=0, atol=1e-12)
    px, py = np.array([[0, 0, 0, -1, -1, -0.0], [0, 1, -1, 0, -0.0, 0]])
    assert np.array_equal(compute_pt_y_phi(np.array([px, py, px, px]))[:, 2], np.arctan2(py, px))
    assert np.isnan(build_massless_p4(*np.array([[1], [0], [np.nan]]))[:2]).all()
