import itertools

import numpy as np
import pytest

import jetray
from jetray import observables
from jetray.jets import wrap_phi
from tests.geometry.oracle import compute_costs
from tests.observables.helpers import (
    PION_MASS,
    build_jets,
    build_pseudojets,
    make_event,
    make_wrapped_jet,
)


@pytest.fixture(scope="module")
def events():
    random = np.random.default_rng(8)
    sizes = (4, 30, 1500)
    arrays = [factory(random, size) for factory in (make_wrapped_jet, make_event) for size in sizes]
    return build_jets(arrays, PION_MASS)


def assert_jets_match_fastjet(actual_jets, actual_axes, expected_jets):
    """Assert that the constituents and the recombined particles are the same."""
    expected_jets = sorted(expected_jets, key=lambda jet: -jet.pt())
    assert actual_jets.counts.tolist() == [len(jet.constituents()) for jet in expected_jets]
    for actual, axis, expected in zip(actual_jets, actual_axes, expected_jets, strict=True):
        expected_pt = sorted((particle.pt() for particle in expected.constituents()), reverse=True)
        assert actual[:, 0] == pytest.approx(expected_pt)
        assert axis[:2] == pytest.approx([expected.pt(), expected.rap()])
        assert abs(wrap_phi(axis[2] - expected.phi())) < 1e-9


@pytest.mark.parametrize(
    ("options", "algorithm", "scheme"),
    [
        ({"R": 0.6}, "kt_algorithm", "WTA_pt_scheme"),
        ({"R": 0.6, "scheme": "E"}, "kt_algorithm", "E_scheme"),
        ({"R": 0.3, "beta": np.inf, "scheme": "E"}, "cambridge_algorithm", "E_scheme"),
        ({"R": 0.3, "beta": 1e9, "scheme": "E"}, "cambridge_algorithm", "E_scheme"),
        ({"R": 0.3, "beta": np.inf, "scheme": "wta"}, "cambridge_algorithm", "WTA_pt_scheme"),
    ],
)
def test_recombine_matches_fastjet_inclusive_jets(events, options, algorithm, scheme):
    fastjet = pytest.importorskip("fastjet")
    definition = fastjet.JetDefinition(getattr(fastjet, algorithm), 0.6, getattr(fastjet, scheme))
    jets, axes = observables.recombine(events, min_pt=3, return_closest=True, **options)
    for i in range(len(events)):
        sequence = fastjet.ClusterSequence(build_pseudojets(events, i), definition)
        assert_jets_match_fastjet(jets[jets.parent == i], axes[i], sequence.inclusive_jets(3))


def test_recombine_and_merging_scale_match_fastjet_exclusive_jets(events):
    fastjet = pytest.importorskip("fastjet")
    definition = fastjet.JetDefinition(fastjet.kt_algorithm, 0.6, fastjet.WTA_pt_scheme)
    jets, axes = observables.recombine(events, 3, R=0.6, return_closest=True)
    for i, scale in enumerate(observables.merging_scale(events, 3, R=0.6)):
        sequence = fastjet.ClusterSequence(build_pseudojets(events, i), definition)
        assert_jets_match_fastjet(jets[jets.parent == i], axes[i], sequence.exclusive_jets(3))
        assert scale**2 == pytest.approx(sequence.exclusive_dmerge(3))


def compute_cheapest_step_cost(event, beta, R):
    """Return the minimum over all drops, and all merges at 501 points between the two particles."""
    i, j = np.array(list(itertools.combinations(range(len(event)), 2))).T
    fractions = np.linspace(0, 1, 501)[:, None]
    weights = event[i, 0] * fractions**beta + event[j, 0] * (1 - fractions) ** beta
    merge_costs = weights * compute_costs(event, event, R=R, beta=beta)[i, j]
    return min(merge_costs.min(), event[:, 0].min())


@pytest.mark.parametrize("beta", [0.5, 1, 1.5, 2, 6])
def test_recombine_steps_to_closest_event_with_one_particle_fewer(beta):
    options = {"beta": beta, "R": 0.4}
    event = make_wrapped_jet(np.random.default_rng(9), 25)
    before = event
    for n in range(len(event) - 1, 0, -1):
        _, closest = observables.recombine([event], n, return_closest=True, **options)
        after = closest[0]
        scale = observables.merging_scale([event], n, **options)[0]
        assert len(after) == n
        assert scale == pytest.approx(jetray.emd(before, after, **options), rel=1e-4, abs=1e-7)
        assert scale == pytest.approx(compute_cheapest_step_cost(before, **options), rel=1e-3)
        before = after


def test_recombine_merges_at_midpoint_and_drops_softest_for_infinite_beta():
    event = [[9, 0, 3], [1, 0.4, -3], [5, 2, 0], [2, -2, 0]]
    _, axes = observables.recombine([event], 2, beta=np.inf, R=0.3, return_closest=True)
    assert abs(axes[0]) == pytest.approx(np.array([[10, 0.2, np.pi], [5, 2, 0]]))
