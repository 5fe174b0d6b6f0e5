import numpy as np
import pytest

import jetray
from jetray import observables
from jetray.data.files import BUNDLED_SAMPLE
from jetray.jets import compute_pt_y_phi, wrap_phi
from tests.geometry.oracle import JET_FACTORIES, compute_costs, make_jet
from tests.observables.helpers import (
    PION_MASS,
    build_jets,
    build_subset_weights,
    compute_subset_costs,
    get_four_vectors,
    make_event,
    make_wrapped_jet,
    minimise_over_partitions,
)


@pytest.mark.parametrize("beta", [0.5, 0.9, 1, 1.3, 2, 4])
def test_jettiness_matches_exhaustive_search_for_small_events(beta):
    random = np.random.default_rng(1)
    events = [make_wrapped_jet(random, 8), make_event(random, 7), JET_FACTORIES["grid"](random, 6)]
    for event in events:
        subset_costs = compute_subset_costs(event, beta)
        drop_costs = build_subset_weights(event[:, 0]).sum(axis=1)
        for n in (1, 2, 3):
            actual = [
                observables.n_subjettiness([event], n, beta=beta)[0],
                observables.n_jettiness([event], n, beta=beta, R=0.6)[0],
            ]
            expected = [
                minimise_over_partitions(subset_costs, n),
                minimise_over_partitions(subset_costs / 0.6**beta, n, drop_costs),
            ]
            assert actual == pytest.approx(expected, rel=1e-4)
            assert (np.array(actual) <= np.array(expected) + 1e-9).all()


@pytest.mark.parametrize("beta", [0.5, 1, 2, 3])
@pytest.mark.parametrize("observable", [observables.n_subjettiness, observables.n_jettiness])
def test_jettiness_equals_emd_to_closest_event(observable, beta):
    random = np.random.default_rng(2)
    events = [factory(random, size) for factory in JET_FACTORIES.values() for size in (2, 7, 40)]
    for n in (1, 3, 9):
        values, closest = observable(events, n, beta=beta, R=0.7, return_closest=True)
        assert (closest.counts <= n).all()
        for event, actual, axes in zip(events, values, closest, strict=True):
            # Rounding displaces an axis from its particle, and a small β magnifies that error.
            tolerance = (1e-9 + 1e-12**beta) * event[:, 0].sum()
            expected = jetray.emd(event, axes, 0.7, beta)
            assert actual == pytest.approx(expected, rel=1e-7, abs=tolerance)


def test_n_subjettiness_does_not_exceed_fastjet_one_pass_minimum():
    fastjet = pytest.importorskip("fastjet")
    ak = pytest.importorskip("awkward")
    jets = build_jets(list(jetray.read(BUNDLED_SAMPLE / "val_5M")[::10]))
    particles = ak.zip(dict(zip(("px", "py", "pz", "E"), jets.p4, strict=True)))
    definition = fastjet.JetDefinition(fastjet.kt_algorithm, 100.0)
    sequence = fastjet.ClusterSequence(ak.unflatten(particles, jets.counts), definition)
    reference = sequence.njettiness("UnnormalizedMeasure", "OnePass_WTA_KT_Axes", [1, 2, 3])
    actual = np.column_stack([observables.n_subjettiness(jets, n) for n in (1, 2, 3)])
    assert np.mean(actual <= reference.to_numpy() + 1e-6) > 0.99
    assert (np.diff(actual) <= 0).all()


def test_n_jets_finds_injected_jets_in_large_event():
    random = np.random.default_rng(3)
    expected_axes = np.array([[0, np.pi], [1.5, 0.5], [-1, -1]])
    injected_jets = [
        make_jet(random, size, 0.05) + np.append(0, axis)
        for size, axis in zip((60, 40, 20), expected_axes, strict=True)
    ]
    event = np.vstack([*injected_jets, make_event(random, 2000, mean_pt=0.1)])
    events = build_jets([event[:0], event], PION_MASS / 10, run=np.array([7, 8]))
    jets, axes = observables.n_jets(events, 3, return_closest=True)
    assert jets.run.tolist() == [8, 8, 8]
    assert jets.parent.tolist() == [1, 1, 1]
    assert abs(wrap_phi(axes[1][:, 1:] - expected_axes)).max() < 0.03
    cone_masks = compute_costs(axes[1], events[1]) < 0.4
    for jet, axis, is_in_cone in zip(jets, axes[1], cone_masks, strict=True):
        assert jet[:, 0].tolist() == sorted(events[1][is_in_cone, 0], reverse=True)
        assert jet[:, 0].sum() == pytest.approx(axis[0])


@pytest.mark.parametrize("axis", ["closest", "jet", "wta", (1.1, -3 * np.pi)])
def test_angularity_equals_emd_to_particle_on_axis(axis):
    random = np.random.default_rng(4)
    jets = build_jets([make_wrapped_jet(random, size) for size in (1, 2, 30)], mass=3.0)
    options = {"beta": 1.5, "R": 0.8, "norm": True}
    actual, closest = observables.angularity(jets, axis=axis, return_closest=True, **options)
    assert actual == pytest.approx(np.diag(jetray.emds(jets, closest, **options)), abs=1e-9)
    tau1, tau1_axes = observables.n_subjettiness(jets, 1, return_closest=True, **options)
    assert (actual >= tau1 - 1e-12).all()
    _, wta_axes = observables.recombine(jets, 1, R=np.inf, return_closest=True)
    expected_axis = {
        "closest": tau1_axes[2],
        "jet": compute_pt_y_phi(get_four_vectors(jets, 2).sum(axis=0)[:, None]),
        "wta": wta_axes[2],
    }.get(axis, np.array([[1, 1.1, np.pi]]))
    assert compute_costs(closest[2], expected_axis).item() < 1e-9
