"""The inputs that every observable accepts, and those that it rejects."""

import subprocess
import sys
from functools import partial

import awkward as ak
import numpy as np
import pytest

from jetray import JetrayError, Jets, observables
from jetray.observables.registry import OBSERVABLES_BY_NAME
from tests.observables.helpers import build_jets, make_event

OBSERVABLES = {
    "angularity": partial(observables.angularity, axis="jet"),
    "broadening": observables.broadening,
    "isotropy": partial(observables.isotropy, resolution=1),
    "ring": partial(observables.isotropy, geometry="ring", resolution=8),
    "mass": observables.mass,
    "n_jets": partial(observables.n_jets, n=2),
    "n_jettiness": partial(observables.n_jettiness, n=2),
    "n_subjettiness": partial(observables.n_subjettiness, n=2),
    "recombine": partial(observables.recombine, scheme="E"),
    "spherocity": observables.spherocity,
    "subtract_pileup": partial(observables.subtract_pileup, rho=1, ghost_area=0.2),
    "thrust": observables.thrust,
}
parametrize_observable = pytest.mark.parametrize(
    "observable", OBSERVABLES.values(), ids=OBSERVABLES
)


def get_values(result):
    return result.pt if isinstance(result, Jets) else result


@pytest.fixture(scope="module")
def events():
    random = np.random.default_rng(17)
    return [make_event(random, size) for size in (0, 12, 1, 0, 2, 30, 0)]


@parametrize_observable
def test_observable_gives_same_result_for_every_input_format(observable, events):
    jets = build_jets(events)
    padded = np.full((len(events), 31, 4), np.nan)
    padded[:, :, 0] = 0
    for rows, event in zip(padded, events, strict=True):
        rows[1 : 1 + len(event), :3] = event
    records = ak.zip(dict(zip(("px", "py", "pz", "E"), jets.p4, strict=True)))
    rotated = [event + np.array([0, 0, 4 * np.pi]) for event in events]
    expected = get_values(observable(jets))
    for array in (jets.p4, jets.offsets, padded, *rotated):
        array.flags.writeable = False
    for inputs in (jets, padded, ak.unflatten(records, jets.counts), rotated, iter(events)):
        actual, closest = observable(inputs, return_closest=True)
        assert get_values(actual) == pytest.approx(expected, abs=1e-6, nan_ok=True)
        assert (closest.counts > 0).tolist() == (jets.counts > 0).tolist()


@parametrize_observable
def test_observable_copies_columns_to_closest_events(observable, events):
    _, closest = observable(build_jets(events, run=np.arange(7)), return_closest=True)
    assert closest.run.tolist() == list(range(7))


@parametrize_observable
def test_observable_returns_empty_results_for_empty_input(observable):
    assert [len(result) for result in observable([], return_closest=True)] == [0, 0]


def test_observables_handle_empty_and_single_particle_jets():
    jets = build_jets([np.empty((0, 3)), np.array([[5, 1, 2]])])
    actual = {name: observable.compute(jets) for name, observable in OBSERVABLES_BY_NAME.items()}
    for name in ("mass", "tau21", "tau32"):
        assert actual[name] == pytest.approx([0, 0], abs=1e-6)
    normalised_values = {"width": 0, "thrust": 1, "spherocity": 0, "broadening": 0, "isotropy": 2}
    for name, expected in normalised_values.items():
        assert actual[name] == pytest.approx([np.nan, expected], nan_ok=True)
    assert observables.n_subjettiness(jets, 3).tolist() == [0, 0]


def test_observables_include_beam_axis_particle_on_sphere_but_not_on_ring():
    events = [[[3, 0, 0, 3], [4, 4, 0, 0]]]
    assert observables.thrust(events, coords="cartesian") == pytest.approx(5 / 7)
    ring_isotropy = observables.isotropy(events, "ring", coords="cartesian")
    assert ring_isotropy == pytest.approx(np.pi / (np.pi - 2))


@pytest.mark.parametrize("name", ["n_subjettiness", "recombine", "thrust"])
def test_observable_is_independent_of_thread_count_and_batching(name):
    random = np.random.default_rng(18)
    observable = OBSERVABLES[name]
    events = [make_event(random, size) for size in random.integers(0, 60, 300)]
    unbatched = np.concatenate([get_values(observable([event])) for event in events[-20:]])
    batched = get_values(observable(events, threads=3))
    assert np.array_equal(batched, get_values(observable(events, threads=1)), equal_nan=True)
    assert np.array_equal(batched[-len(unbatched) :], unbatched, equal_nan=True)


@parametrize_observable
def test_observable_reports_index_of_invalid_jet(observable):
    valid_jet = np.array([[1.0, 0, 0]])
    nan_jet = valid_jet * [np.nan, 1, 1]
    for events, expected_message in [
        ([valid_jet, [[1, np.nan, 0]]], "Jet 1 has a coordinate that is NaN"),
        ([valid_jet, [[-1, 0, 0]]], "Jet 1 has a negative weight"),
        ([valid_jet, [[1, 0]]], r"Jet 1 has the shape \(1, 2\)"),
        (build_jets([valid_jet, nan_jet]), "Jet 1 has a four-vector that is NaN"),
        (valid_jet, r"Jet 0 has the shape \(3,\)"),
    ]:
        with pytest.raises(JetrayError, match=expected_message):
            observable(events)


@pytest.mark.parametrize(
    ("name", "options", "expected_message"),
    [
        ("n_subjettiness", {"n": 0}, "n must be a whole number"),
        ("n_subjettiness", {"n": 1, "beta": 5000}, "overflows"),
        ("n_subjettiness", {"n": 1, "threads": 0}, "threads must be"),
        ("n_jets", {"n": 1.5}, "n must be a whole number"),
        ("n_jettiness", {"n": 1, "R": -1}, "R must be a positive number"),
        ("angularity", {"axis": "wat"}, "Did you mean 'wta'"),
        ("angularity", {"axis": (1, 2, 3)}, r"Its shape is \(3,\)"),
        ("thrust", {"coords": "polar"}, "coords cannot be"),
        ("isotropy", {"geometry": "rings"}, "Did you mean 'ring'"),
        ("isotropy", {"y_max": 2}, "not to the sphere"),
        ("isotropy", {"resolution": 10**5}, "resolution"),
        ("recombine", {"R": np.inf}, "need a finite R"),
        ("recombine", {"scheme": "pt"}, "scheme cannot be"),
        ("recombine", {"min_pt": np.nan}, "min_pt must be"),
        ("merging_scale", {"n": 1, "beta": 5000, "R": np.inf}, "overflows"),
        ("subtract_pileup", {}, "needs whole events"),
        ("subtract_pileup", {"rho": -1}, "not negative"),
        ("subtract_pileup", {"rho": [1, 2]}, "there are 1 events"),
        ("subtract_pileup", {"rho": 1, "ghost_area": 1e-9}, "ghosts"),
        ("additive", {"function": lambda y, phi: y[:1]}, r"shape \(1,\) for 2 particles"),
        ("additive", {"function": lambda y, phi: y + np.inf}, "infinite in jet 0"),
        ("lipschitz_bound", {"L": 0}, "L must be a positive number"),
    ],
)
def test_observable_rejects_invalid_options(name, options, expected_message):
    with pytest.raises(JetrayError, match=expected_message):
        getattr(observables, name)([[[5, -2, 0], [4, 2, 0.1]]], **options)


def test_n_subjettiness_rejects_coordinates_that_overflow_costs():
    with pytest.raises(JetrayError, match="Jet 1 has a weight or a coordinate beyond"):
        observables.n_subjettiness([[], [[1, 1e200, 0], [1, 0, 0]]], 1)


def test_observables_package_is_imported_lazily():
    program = (
        "import sys, jetray; assert 'numba' not in sys.modules;"
        "print(jetray.observables.mass([[[5, 0, 0], [5, 0, 3.14159265]]]).round(6))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[10.]\n"
