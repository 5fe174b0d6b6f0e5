from dataclasses import replace

import numpy as np
import pytest

from jetray.jets import Jets
from jetray.observables.substructure import compute_substructure
from tests.jet_samples import make_random_jets


@pytest.mark.parametrize("width", [0.05, 0.3])
def test_substructure_matches_fastjet(width, monkeypatch):
    pytest.importorskip("fastjet")
    from jetray.data.simulation import clustering

    monkeypatch.setattr("jetray.observables.substructure._BLOCK_SIZE", 1000)
    counts = [*range(1, 8), *np.random.default_rng(0).integers(5, 70, 100), 128, 300]
    jets = make_random_jets(1, counts, width)
    # A steep spectrum, so that soft drop removes branches.
    jets = replace(jets, p4=jets.p4 * np.random.default_rng(2).lognormal(0, 2, sum(counts)))
    expected_mass, expected_tau = clustering.compute_substructure(jets.p4.T, jets.counts, 0.8)

    mass, tau = compute_substructure(jets)

    assert 0.2 < np.mean(expected_mass < 0.99 * jets.mass) < 1
    np.testing.assert_allclose(mass, expected_mass, rtol=1e-6, atol=1e-3)
    np.testing.assert_allclose(tau.T, expected_tau, rtol=1e-6, atol=1e-9)


def test_substructure_matches_closed_form_across_phi_boundary():
    """Two equal prongs 0.4 apart, a soft wide constituent, and jets too small to have structure."""
    pt, deta = np.array([100, 100, 100, 100, 1, 5.0]), np.zeros(6)
    dphi = np.array([-0.2, 0.2, -0.2, 0.2, 0.7, 0])
    axis = np.array([[1.0] * 5, [np.pi] * 5])
    jets = Jets.from_relative(pt, deta, dphi, np.array([0, 2, 3, 1, 0]), axis)
    original_p4 = jets.p4.copy()

    mass, tau = compute_substructure(jets)

    prong_mass = 200 * np.sin(0.2)
    assert mass == pytest.approx([0, prong_mass, prong_mass, 0, 0], abs=1e-5)
    assert tau[:, 1] == pytest.approx([0.2 / 0.8, 0, 0, 0])
    assert tau[1:, 2] == pytest.approx([0.5 / 201 / 0.8, 0, 0], rel=1e-3)
    assert not tau[:, [0, 3, 4]].any()
    np.testing.assert_array_equal(jets.p4, original_p4)


def test_substructure_is_zero_for_coincident_constituents():
    jets = Jets.from_relative(np.ones(6), np.zeros(6), np.zeros(6), np.array([6]), np.zeros((2, 1)))
    mass, tau = compute_substructure(jets)
    assert (mass.tolist(), tau.ravel().tolist()) == ([0], [0, 0, 0, 0])
