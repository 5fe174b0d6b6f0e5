"""Default centring, in every function that computes distances."""

from dataclasses import replace

import awkward as ak
import numpy as np
import pytest

import jetray
from jetray import JetrayError, Jets, emd, emds, observables, prepare
from jetray.jets import build_massless_p4
from jetray.ragged import compute_offsets
from tests.geometry.oracle import compute_pot_emd, make_jet

RANDOM = np.random.default_rng(0)


def create_jets(events):
    counts = np.array([len(event) for event in events])
    return Jets.around_their_sums(
        build_massless_p4(*np.concatenate(events).T), compute_offsets(counts)
    )


def centre_event(event):
    pt, y, phi = event.T
    axis_y = np.arctanh(pt @ np.sinh(y) / (pt @ np.cosh(y)))
    relative_phi = np.angle(np.exp(1j * phi) / (pt @ np.exp(1j * phi)))
    return np.column_stack([pt, y - axis_y, relative_phi])


ARRAYS = [
    make_jet(RANDOM, 6 + index, spread=0.2) + np.array([0, RANDOM.uniform(-2, 2), phi])
    for index, phi in enumerate([3.1, -3.1, *RANDOM.uniform(1, 5, 10)])
]
CENTRED_ARRAYS = [centre_event(event) for event in ARRAYS]
JETS = create_jets(ARRAYS)
LABELS = np.arange(12) % 2
EVENTS = create_jets([make_jet(RANDOM, 40, spread=2.5) for _ in range(3)])
FUNCTIONS = {
    "emds": emds,
    "emds of two sets": lambda x, **options: emds(x[:5], x[5:], **options),
    "nearest": lambda x, **options: jetray.nearest(x, 3, **options).distances,
    "emd_moments": jetray.emd_moments,
    "emd_histogram": lambda x, **options: jetray.emd_histogram(x, np.arange(0, 900, 9), **options),
    "KnnTagger": lambda x, **options: (
        jetray.KnnTagger(3, **options).fit(x, LABELS).predict_proba(x)
    ),
    "representative_jets": lambda x, **options: np.concatenate(
        jetray.representative_jets(x, LABELS, [0, 1], k=3, **options).medoids
    ),
    "lipschitz_bound": observables.lipschitz_bound,
    "additive": lambda x, **options: observables.additive(x, np.hypot, **options),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_distance_function_centres_jets_but_not_arrays(name):
    function = FUNCTIONS[name]
    centred, uncentred = function(CENTRED_ARRAYS), function(ARRAYS)
    assert centred != pytest.approx(uncentred)
    assert function(JETS) == pytest.approx(centred)
    assert function(ARRAYS, centre=True) == pytest.approx(centred)
    assert function(JETS, centre=False) == pytest.approx(uncentred)


def test_centring_does_not_modify_inputs():
    padded = np.stack([event[:6] for event in ARRAYS])
    original_padded, original_p4 = padded.copy(), JETS.p4.copy()
    for events in (padded, ak.Array(padded), JETS):
        emds(events, centre=True)
    assert np.array_equal(padded, original_padded)
    assert np.array_equal(JETS.p4, original_p4)


def test_embed_centres_jets(monkeypatch):
    monkeypatch.setattr("jetray.geometry.analysis.tsne.run_tsne", lambda graph, *_: graph.distances)
    assert jetray.embed(JETS) == pytest.approx(jetray.nearest(CENTRED_ARRAYS, 11).distances)
    assert jetray.embed(JETS, centre=False) == pytest.approx(jetray.nearest(ARRAYS, 11).distances)


def test_emd_accepts_one_jet_slices():
    expected = compute_pot_emd(*CENTRED_ARRAYS[2:4], R=0.8)
    assert emd(JETS[2:3], JETS[3:4], R=0.8) == pytest.approx(expected)
    assert emd(JETS[2], JETS[3], R=0.8, centre=True) == pytest.approx(expected)
    assert emds([JETS[2:3], JETS[3:4]], R=0.8)[0, 1] == pytest.approx(expected)
    value, flow = emd(JETS[2:3], JETS[3:4], R=0.8, return_flow=True)
    assert value == pytest.approx(expected)
    assert flow.sum(1)[:8] == pytest.approx(ARRAYS[2][:, 0])
    assert emd(JETS[2:3], JETS[3:4], centre=False) == pytest.approx(compute_pot_emd(*ARRAYS[2:4]))
    assert emd(JETS[:1], JETS[1:2], norm=True, dists=np.full((6, 7), 3)) == pytest.approx(3)


@pytest.mark.parametrize(
    "steps", [{}, {"radius": 0.3}, {"centre": False, "rotate": False}], ids=str
)
def test_emds_preserves_coordinates_of_prepared_jets(steps):
    prepared = prepare(JETS, **steps)
    expected = emds(list(prepared))
    assert np.array_equal(emds(prepared), expected)
    assert np.array_equal(emds(Jets.concatenate([prepared[:5], prepared[5:].in_order()])), expected)
    assert emd(prepared[2:3], prepared[[4]]) == expected[2, 4]
    if steps.get("centre", True):
        assert np.array_equal(emds(prepared, centre=True), expected)


def test_emds_centres_only_unprepared_jets_of_concatenation():
    prepared = prepare(JETS[:5], radius=0.3)
    expected = emds([*prepared, *CENTRED_ARRAYS[5:]])
    assert emds(Jets.concatenate([prepared, JETS[5:]])) == pytest.approx(expected)
    assert emds(prepared, JETS[5:]) == pytest.approx(expected[:5, 5:])


def test_emds_does_not_centre_events_or_records():
    assert np.array_equal(emds(EVENTS), emds(list(EVENTS)))
    fields = dict(zip(("px", "py", "pz", "E"), JETS.p4, strict=True))
    records = ak.unflatten(ak.zip(fields), JETS.counts)
    assert emds(records) == pytest.approx(emds(ARRAYS))
    assert emds(records, centre=True) == pytest.approx(emds(CENTRED_ARRAYS))


def test_emd_does_not_centre_event_with_missing_momentum():
    monojet = create_jets([np.vstack([EVENTS[0], [5000, 1, 1]])])
    assert not monojet.are_events
    assert emd(monojet, EVENTS[1:2]) == pytest.approx(compute_pot_emd(monojet[0], EVENTS[1]))


def test_emds_does_not_centre_with_spherical_measure():
    expected = emds(ARRAYS, measure="spherical")
    assert emds(JETS, measure="spherical") == pytest.approx(expected)
    assert emd(JETS[:1], ARRAYS[1], measure="spherical") == pytest.approx(expected[0, 1])


def test_emds_shifts_closest_events_with_their_jets():
    tau, axes = observables.n_subjettiness(JETS, 2, return_closest=True)
    assert np.diag(emds(JETS, axes)) == pytest.approx(tau)
    value, particles = observables.angularity(ARRAYS, axis=(1, 1), return_closest=True)
    assert np.diag(emds(ARRAYS, particles)) == pytest.approx(value)


def test_emds_accepts_jets_against_centred_arrays():
    assert emds(JETS, CENTRED_ARRAYS) == pytest.approx(emds(CENTRED_ARRAYS), abs=1e-9)


def test_emds_accepts_empty_jets():
    jets = create_jets([ARRAYS[0], np.empty((0, 3))])
    assert emds(jets)[0, 1] == pytest.approx(ARRAYS[0][:, 0].sum())
    assert emd(jets[:1], jets[1:]) == pytest.approx(ARRAYS[0][:, 0].sum())
    assert emds(JETS[:0], JETS).shape == (0, 12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: emds(JETS, ARRAYS), "centre=True to centre all"),
        (lambda: emds(prepare(JETS), [JETS[0]]), "centre=True to centre all"),
        (lambda: emd(JETS[0], JETS[1:2]), "centre=True to centre all"),
        (lambda: emds(JETS, prepare(JETS, centre=False)), "centre=True to centre all"),
        (lambda: jetray.KnnTagger(1).fit(JETS, LABELS).predict(ARRAYS), "centre=True"),
        (lambda: jetray.KnnTagger(1).fit(ARRAYS, LABELS).predict(JETS), "centre=True"),
        (lambda: jetray.nearest(EVENTS, 1, JETS), "the other whole events"),
        (lambda: emd(JETS[:2], JETS[:1]), "The first jet holds 2 jets"),
        (lambda: emds([JETS[:1], JETS[1]]), "Jet 0 is a Jets object in a list"),
        (lambda: emds(JETS, measure="spherical", centre=True), "measure='spherical'"),
        (lambda: emd([1], [1], dists=[[1]], centre=True), "only norm applies"),
        (lambda: emds(JETS, centre="no"), "centre must be True, False or None"),
        (lambda: emds(JETS, center=False), "Did you mean 'centre'"),
        (lambda: emds(replace(JETS, p4=JETS.p4 * np.nan)), "Jet 0 has a weight that is NaN"),
    ],
)
def test_distance_functions_reject_incompatible_inputs(call, message):
    with pytest.raises(JetrayError, match=message):
        call()
