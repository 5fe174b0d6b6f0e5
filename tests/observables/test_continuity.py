"""Infrared and collinear safety of the observables, and the Lipschitz bound."""

from functools import partial

import numpy as np
import pytest

import jetray
from jetray import observables
from jetray.data.files import BUNDLED_SAMPLE
from jetray.observables.registry import OBSERVABLES_BY_NAME
from tests.geometry.oracle import make_jet
from tests.observables.helpers import build_jets, make_event, make_wrapped_jet

EPSILON = 1e-7
SCALAR_OBSERVABLES = {
    name: observable.compute
    for name, observable in OBSERVABLES_BY_NAME.items()
    if name != "multiplicity"
} | {
    "tau3, beta 2": partial(observables.n_subjettiness, n=3, beta=2),
    "tau2, beta 0.5": partial(observables.n_subjettiness, n=2, beta=0.5),
    "jettiness": partial(observables.n_jettiness, n=3),
    "wta angularity": partial(observables.angularity, axis="wta"),
    "merging scale": partial(observables.merging_scale, n=2),
    "cylinder isotropy": partial(observables.isotropy, geometry="cylinder"),
}
EVENT_TRANSFORMS = {
    "identity": lambda events: events,
    "n jets": lambda events: observables.n_jets(events, 2, return_closest=True)[1],
    "recombined": lambda events: observables.recombine(events, beta=2, return_closest=True)[1],
    "subtracted": partial(observables.subtract_pileup, rho=2, y_max=2, ghost_area=0.1),
}


def add_soft_emission(random, event):
    return np.vstack([event, make_event(random, 1, mean_pt=EPSILON)])


def add_collinear_splitting(random, event):
    hardest_index = event[:, 0].argmax()
    fraction = random.uniform(0.3, 0.7)
    daughters = event[hardest_index] * [[fraction, 1, 1], [1 - fraction, 1, 1]]
    daughters[1, 1:] += random.normal(0, EPSILON / 100, 2)
    return np.vstack([np.delete(event, hardest_index, axis=0), daughters])


def compute_pairwise_differences(values):
    return abs(values[:, None] - values)


@pytest.fixture(scope="module", params=[add_soft_emission, add_collinear_splitting])
def original_and_perturbed(request):
    """The sizes include 8, where one more particle switches from the exact to the local search."""
    random = np.random.default_rng(15)
    sizes = (5, 8, 8, 9, 12, 30, 60)
    events = [factory(random, size) for factory in (make_wrapped_jet, make_event) for size in sizes]
    return build_jets(events), build_jets([request.param(random, event) for event in events])


@pytest.mark.parametrize("name", SCALAR_OBSERVABLES)
def test_observable_is_infrared_and_collinear_safe(name, original_and_perturbed):
    expected, actual = map(SCALAR_OBSERVABLES[name], original_and_perturbed)
    assert actual == pytest.approx(expected, rel=1e-4 if "0.5" in name else 1e-6, abs=1e-6)


@pytest.mark.parametrize("name", EVENT_TRANSFORMS)
def test_returned_event_is_infrared_and_collinear_safe(name, original_and_perturbed):
    expected, actual = map(EVENT_TRANSFORMS[name], original_and_perturbed)
    assert np.diag(jetray.emds(expected, actual)).max() < 100 * EPSILON


@pytest.mark.parametrize("norm", [False, True])
def test_lipschitz_bound_limits_additive_observables_for_every_pair(norm):
    jets = jetray.prepare(jetray.read(BUNDLED_SAMPLE / "val_5M")[::35], radius=0.8)
    options = {"R": 0.8, "norm": norm}
    for beta in (1, 2, 3):
        values = observables.angularity(jets, beta=beta, axis=(0, 0), **options)
        bound = observables.lipschitz_bound(jets, L=beta / 0.8, **options)
        assert bound == pytest.approx(beta * jetray.emds(jets, **options))
        assert (compute_pairwise_differences(values) <= bound + 1e-9).all()
    values = observables.additive(jets, lambda y, phi: np.sin(3 * y + 4 * phi), norm=norm)
    bound = observables.lipschitz_bound(jets, L=5, **options)
    assert (compute_pairwise_differences(values) <= bound + 1e-9).all()


def test_lipschitz_bound_is_tight_for_translated_event():
    event = make_jet(np.random.default_rng(16), 20)
    pair = [event, event + np.array([0, 0.2, 0])]
    difference = np.diff(observables.additive(pair, lambda y, _: 3 * y))
    assert difference == pytest.approx(observables.lipschitz_bound(pair, L=3, R=0.5)[0, 1])


def test_n_subjettiness_differs_by_at_most_emd():
    jets = jetray.read(BUNDLED_SAMPLE / "val_5M")[::35]
    bound = observables.lipschitz_bound(jetray.prepare(jets), norm=True)
    for n in (1, 2, 3):
        tau = observables.n_subjettiness(jets, n, norm=True)
        assert (compute_pairwise_differences(tau) <= bound + 1e-9).all()
