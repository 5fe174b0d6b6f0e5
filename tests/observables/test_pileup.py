import numpy as np
import ot
import pytest

import jetray
from jetray import observables
from jetray.jets import Jets, compute_pt_y_phi
from jetray.observables.uniform_events import build_cylinder_points
from jetray.ragged import compute_offsets
from tests.geometry.oracle import JET_FACTORIES, compute_costs, make_jet
from tests.observables.helpers import (
    PION_MASS,
    build_jets,
    build_pseudojets,
    get_four_vectors,
    make_event,
    read_reference_events,
)


@pytest.mark.parametrize(("beta", "R"), [(1, 0.5), (2, 0.8), (0.5, 1), (1, 10)])
@pytest.mark.parametrize("rho", [0.5, 25, 100])
def test_subtract_pileup_attains_optimal_transport_cost(rho, beta, R):
    random = np.random.default_rng(10)
    events = [make_event(random, 150), JET_FACTORIES["grid"](random, 30), make_event(random, 1)]
    options = {"y_max": 2, "beta": beta, "R": R, "ghost_area": (np.pi / 8) ** 2}
    subtracted, closest = observables.subtract_pileup(events, rho, return_closest=True, **options)
    ghosts = np.insert(build_cylinder_points(16, 2), 0, rho * 8 * np.pi / 160, axis=1)
    for event, remaining, closest_event in zip(events, subtracted, closest, strict=True):
        # A dummy row supplies any ghost at cost 1. A dummy column absorbs any particle at cost 0.
        costs = np.pad(compute_costs(event, ghosts, R, beta), (0, 1))
        costs[-1, :-1] = 1
        sources = np.append(event[:, 0], ghosts[:, 0].sum())
        sinks = np.append(ghosts[:, 0], event[:, 0].sum())
        expected = ot.emd2(sources, sinks, costs)
        for with_ghosts in (np.vstack([remaining, ghosts]), closest_event):
            assert jetray.emd(event, with_ghosts, R, beta) == pytest.approx(expected, rel=1e-5)


def test_subtract_pileup_preserves_velocities_and_columns():
    random = np.random.default_rng(11)
    events = build_jets([make_event(random, 300) for _ in range(2)], 1.0, run=np.array([7, 8]))
    subtracted = observables.subtract_pileup(events, [0, 30])
    assert subtracted.run.tolist() == [7, 8]
    assert subtracted.rho.tolist() == [0, 30]
    assert np.array_equal(subtracted[0], events.in_order()[0])
    before = get_four_vectors(events, 1)
    after = get_four_vectors(subtracted, 1)
    differences = abs((after / after[:, 3:])[:, None] - before / before[:, 3:]).sum(axis=-1)
    assert differences.min(axis=1).max() < 1e-12
    assert 0 < len(after) < len(before)
    assert (after[:, 3] <= before[differences.argmin(axis=1), 3]).all()


def test_pileup_density_ignores_jets_and_infers_acceptance():
    random = np.random.default_rng(12)
    dijet = [[900, 0, 0], [900, 1, np.pi]]
    for y_max in (1.5, 4):
        pileup = make_event(random, 20_000, y_max, mean_pt=0.5)
        actual = observables.pileup_density([np.vstack([pileup, dijet])])
        assert actual == pytest.approx(pileup[:, 0].sum() / (4 * np.pi * y_max), rel=0.03)


def add_pileup(hard_events, pileups):
    event_p4s = [
        np.hstack([hard_events[i : i + 1].p4, pileup.p4]) for i, pileup in enumerate(pileups)
    ]
    counts = np.array([p4.shape[1] for p4 in event_p4s])
    return Jets(np.hstack(event_p4s), compute_offsets(counts), hard_events.axis)


def cluster_event(events, index, min_pt):
    """Return the (pT, y, φ) rows and the masses of one event's anti-kT jets with R = 0.8."""
    fastjet = pytest.importorskip("fastjet")
    definition = fastjet.JetDefinition(fastjet.antikt_algorithm, 0.8)
    sequence = fastjet.ClusterSequence(build_pseudojets(events, index), definition)
    jets = sequence.inclusive_jets(min_pt)
    p4 = np.array([(jet.px(), jet.py(), jet.pz(), jet.E()) for jet in jets]).reshape(-1, 4)
    return compute_pt_y_phi(p4.T), np.array([jet.m() for jet in jets])


def compute_mass_errors(hard_events, events):
    """Return, for each central jet of `hard_events`, the mass error of the nearest in `events`."""
    errors = []
    for i in range(len(hard_events)):
        true_jets, true_masses = cluster_event(hard_events, i, min_pt=20)
        jets, masses = cluster_event(events, i, min_pt=0)
        is_central = abs(true_jets[:, 1]) < 2.5
        nearest_indices = compute_costs(true_jets[is_central], jets).argmin(axis=1)
        errors.extend(masses[nearest_indices] - true_masses[is_central])
    return np.array(errors)


def assert_subtraction_restores_masses(hard_events, pileups):
    events = add_pileup(hard_events, pileups)
    errors_before = compute_mass_errors(hard_events, events)
    errors_after = compute_mass_errors(hard_events, observables.subtract_pileup(events))
    assert abs(errors_after.mean()) < 0.2 * errors_before.mean()
    assert errors_after.std() < errors_before.std()


def make_dijet(random):
    spreads = random.uniform(0.05, 0.2, 2)
    first_jet, second_jet = (make_jet(random, 12, spread) * [0.5, 1, 1] for spread in spreads)
    return np.vstack([first_jet, second_jet + np.array([0, 0.5, np.pi])])


def test_subtract_pileup_restores_jet_masses_with_uniform_pileup():
    random = np.random.default_rng(13)
    hard_events = build_jets([make_dijet(random) for _ in range(12)], PION_MASS)
    sizes = random.integers(800, 2000, len(hard_events))
    pileups = [build_jets([make_event(random, size, mean_pt=0.5)], PION_MASS) for size in sizes]
    assert_subtraction_restores_masses(hard_events, pileups)


def test_subtract_pileup_restores_jet_masses_with_simulated_pileup():
    hard_events = read_reference_events("sk_example_HS.hepmc.zst", particle_max_eta=4)
    pileup_events = read_reference_events("sk_example_PU.hepmc.zst", particle_max_eta=4)
    random = np.random.default_rng(14)
    pileups = [
        pileup_events[random.choice(len(pileup_events), 30, replace=False)]
        for _ in range(len(hard_events))
    ]
    assert_subtraction_restores_masses(hard_events, pileups)
