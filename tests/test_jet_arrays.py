from dataclasses import replace

import awkward as ak
import numpy as np
import pytest

import jetray
from jetray.errors import JetrayError
from tests.jet_samples import ORIGINS, assert_same_jets, make_jets_of_origin, make_random_jets


@pytest.mark.parametrize("max_particles", [None, 1, 4, np.int64(40)])
@pytest.mark.parametrize("is_ordered", [False, True])
def test_to_padded_matches_loop_over_jets(max_particles, is_ordered, monkeypatch):
    monkeypatch.setattr("jetray.jet_arrays._BLOCK_SIZE", 16)
    counts = [0, 5, 30, 1, 0, 4, 17, 0]
    jets = replace(make_random_jets(0, counts), ordered=is_ordered)
    original_p4 = jets.p4.copy()
    width = max_particles or 30
    expected = np.zeros((len(counts), 4, width), np.float32)
    for index, constituents in enumerate(np.split(jets.p4, jets.offsets[1:-1], axis=1)):
        if not is_ordered:
            constituents = constituents[:, np.argsort(-np.hypot(*constituents[:2]))]
        expected[index, :, : counts[index]] = constituents[:, :width]

    p4, mask = jets.to_padded(max_particles)

    np.testing.assert_array_equal(p4, expected, strict=True)
    np.testing.assert_array_equal(mask, expected[:, 3] > 0, strict=True)
    np.testing.assert_array_equal(jets.p4, original_p4)


@pytest.mark.parametrize("max_particles", [0, -1, 2.0, True, "3"])
def test_to_padded_rejects_invalid_max_particles(max_particles):
    with pytest.raises(JetrayError, match="max_particles must be a positive integer"):
        make_random_jets(0, [3]).to_padded(max_particles)


def test_to_padded_rejects_integer_dtype():
    with pytest.raises(JetrayError, match="floating-point type, not int64"):
        make_random_jets(0, [3]).to_padded(dtype=np.int64)


@pytest.mark.parametrize("origin", ORIGINS)
def test_to_jets_restores_padded_constituents_in_order(origin):
    jets = make_jets_of_origin(origin)
    actual = jetray.to_jets(jets.to_padded(dtype=np.float64))
    np.testing.assert_array_equal(actual.offsets, jets.offsets)
    np.testing.assert_array_equal(actual.p4, jets.in_order().p4)
    assert (actual.frames is not None) == (origin == "events")


def test_to_jets_reads_padded_jets_with_four_slots_and_modified_mask():
    jets = make_random_jets(0, [4, 4, 4, 4])
    padded = jets.to_padded()
    padded.mask[0, 1:] = False
    actual = jetray.to_jets(padded, label="top")
    assert (actual.counts.tolist(), set(actual.label)) == ([1, 4, 4, 4], {"top"})
    assert actual.mass[1:] == pytest.approx(jets.mass[1:], rel=1e-3)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("origin", ORIGINS)
def test_to_jets_restores_awkward_records(origin, seed):
    jets = make_jets_of_origin(origin, seed)
    assert_same_jets(jetray.to_jets(jets.to_awkward()), jets)


def test_to_awkward_gives_vector_momenta_and_copies():
    vector = pytest.importorskip("vector")
    jets = make_jets_of_origin("arrays")
    records = jets.to_awkward()
    constituents = ak.Array(records.constituents, behavior=vector.backends.awkward.behavior)
    assert ak.sum(constituents, axis=1).mass.tolist() == pytest.approx(jets.mass)
    assert constituents[0].rapidity.tolist() == pytest.approx(jets[0][:, 1])
    assert records.label.tolist() == jets.label.tolist()
    assert not np.shares_memory(ak.to_numpy(records.weight), jets.weight)
    assert not np.shares_memory(ak.to_numpy(ak.flatten(records.constituents.px)), jets.p4)


def test_to_jets_sorts_and_selects_modified_records():
    jets = make_jets_of_origin("arrays")
    records = jets.to_awkward()[jets.weight > 0]
    records["constituents"] = records.constituents[:, ::-1]
    records["score"] = np.arange(len(records))
    actual = jetray.to_jets(records)
    assert_same_jets(actual, jets[jets.weight > 0])
    assert actual.score.tolist() == list(range(len(records)))


def test_emds_accepts_awkward_records():
    jets = make_jets_of_origin("arrays")
    assert jetray.emds(jets.to_awkward()) == pytest.approx(jetray.emds(jets, centre=False))


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("constituents", np.zeros(2), "'constituents' is reserved"),
        ("label_score", np.zeros(2), "'label_score' is reserved"),
        ("logits", np.zeros((2, 5)), r"shape \(2, 5\)"),
        ("score", np.zeros(3), "each of the 2 jets"),
        ("score", np.zeros(2, complex), "type complex128"),
        ("note", np.array(["a", None]), "type object"),
    ],
)
def test_to_awkward_rejects_unsupported_column(name, values, message):
    with pytest.raises(JetrayError, match=message):
        replace(make_random_jets(0, [1, 2]), columns={name: values}).to_awkward()
