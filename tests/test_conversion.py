"""Models and classifiers give the same scores for every container that `emds` takes."""

import awkward as ak
import numpy as np
import pandas as pd
import pytest

import jetray
from tests.sources import make_jet_table, write_table
from tests.stored_runs import BINNING, write_run

PADDED_LENGTH = 48


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("run"))


@pytest.fixture(scope="module")
def model(run_directory):
    return jetray.load_model(run_directory, "cpu")


@pytest.fixture(scope="module")
def classifier(run_directory):
    return jetray.load_classifier(run_directory, "cpu")


@pytest.fixture(scope="module")
def jet_table():
    return make_jet_table("top", [30, 0, 12, 40, 9, 15, 20, 25])


@pytest.fixture(scope="module")
def jets(jet_table):
    """Jets on both sides of η = 0, whose axes are the directions of their sums."""
    jets = jetray.to_jets(jet_table[["part_px", "part_py", "part_pz", "part_energy"]])
    assert set(np.sign(jets.axis[0])) == {-1, 0, 1}
    return jets


def pad_arrays(arrays, value):
    widths = ([(0, PADDED_LENGTH - len(array)), (0, 0)] for array in arrays)
    return np.array(
        [np.pad(*pair, constant_values=value) for pair in zip(arrays, widths, strict=True)]
    )


def split_four_vectors(jets):
    return np.split(jets.p4.T, jets.offsets[1:-1])


def build_records(jets):
    columns = zip(("px", "py", "pz", "E"), np.ascontiguousarray(jets.p4), strict=True)
    return ak.unflatten(ak.zip(dict(columns)), jets.counts)


CONTAINERS = {
    "list": list,
    "iterator": iter,
    "slices": lambda jets: [jets[index : index + 1] for index in range(len(jets))],
    "awkward": lambda jets: ak.Array(list(jets)),
    "zero_padded": lambda jets: pad_arrays(jets, 0),
    "nan_padded": lambda jets: pad_arrays(jets, np.nan),
    "extra_column": lambda jets: [
        np.pad(jet, [(0, 0), (0, 1)], constant_values=22) for jet in jets
    ],
    "weaver": lambda jets: pad_arrays(split_four_vectors(jets), 0).swapaxes(1, 2),
    "records": build_records,
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_scores_are_independent_of_container(model, classifier, jets, container):
    convert_jets = CONTAINERS[container]
    for score_jets in (
        classifier.predict_logits,
        lambda events: model.log_prob(events, "top"),
        lambda events: model.compute_llr(events, "top"),
    ):
        np.testing.assert_allclose(score_jets(convert_jets(jets)), score_jets(jets), atol=1e-6)


@pytest.mark.parametrize("container", CONTAINERS)
def test_log_prob_recovers_sampled_jets_from_any_container(model, container):
    sample = model.sample("top", 20)
    exported = BINNING.decode_preserving_order(BINNING.encode(sample))
    for jets in (sample, exported):
        actual = model.log_prob(CONTAINERS[container](jets), "top")
        np.testing.assert_allclose(actual, sample.log_prob, atol=1e-3)


def test_predict_logits_sorts_arrays_without_modifying_them(classifier, jets):
    padded = pad_arrays(jets, -999)[:, np.random.default_rng(0).permutation(PADDED_LENGTH)]
    original = padded.copy()
    np.testing.assert_allclose(classifier.predict_logits(padded), classifier.predict_logits(jets))
    assert np.array_equal(padded, original)


def test_predict_logits_uses_stored_axis_of_records(classifier, jets, jet_table, tmp_path):
    expected = classifier.predict_logits(jetray.read(write_table(jet_table, tmp_path / "a.root")))
    assert not np.allclose(classifier.predict_logits(jets)[0], expected[0])
    data_frame = pd.DataFrame(jet_table.to_list())
    for records in (jet_table, data_frame):
        np.testing.assert_allclose(classifier.predict_logits(records), expected, atol=1e-6)


def test_predict_logits_accepts_one_or_zero_jets_in_list(classifier, jets):
    np.testing.assert_allclose(
        classifier.predict_logits([jets[0]]), classifier.predict_logits(jets[:1])
    )
    assert classifier.predict_logits([]).shape == (0, 3)


def test_predict_logits_rejects_invalid_arrays(classifier, jets):
    for events, message in [
        (jets[0], r"For a single jet, pass jets\[i : i \+ 1\]"),
        (None, "Expected a sequence of events"),
        ([jets[0], -jets[2] * [1e-3, 1, 1]], "Jet 1 has a negative weight"),
        ([jets[0] * [1, np.nan, 1]], "Jet 0 has a coordinate that is NaN"),
        ([jets[0] * [1, 1e6, 1]], "Jet 0 has a four-vector that is NaN or infinite"),
        ([jets[0] * [1000, 1, 1]], "must be in GeV"),
    ]:
        with pytest.raises(jetray.JetrayError, match=message):
            classifier.predict_logits(events)
    with pytest.raises(jetray.JetrayError, match="charged_only=True"):
        classifier.with_read_options(charged_only=True).predict_logits(list(jets))
