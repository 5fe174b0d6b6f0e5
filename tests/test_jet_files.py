import os
from dataclasses import replace

import awkward as ak
import fsspec
import numpy as np
import pytest
import uproot

import jetray
from jetray.data.files import find_files
from jetray.data.read import open_jet_reader
from jetray.density.tokenizer import Binning
from jetray.errors import JetrayError
from jetray.jet_files import write_jets
from tests.jet_samples import ORIGINS, assert_same_jets, make_jets_of_origin, make_random_jets
from tests.networks import make_network

SUFFIXES = ["root", "parquet"]
# What weaver's JetClass_kin.yaml reads.
WEAVER_BRANCHES = {
    *(f"part_{name}" for name in ("px", "py", "pz", "energy", "deta", "dphi")),
    *(f"jet_{name}" for name in ("pt", "eta", "phi", "energy", "nparticles", "sdmass")),
    *(f"jet_tau{n}" for n in range(1, 5)),
    *(f"label_{name}" for name in ("QCD", "Hbb", "Hcc", "Hgg", "H4q", "Hqql", "Zqq", "Wqq")),
    *("label_Tbqq", "label_Tbl"),
}


@pytest.mark.parametrize(("suffix", "seed"), [("root", 0), ("parquet", 1)])
@pytest.mark.parametrize("origin", ORIGINS)
def test_write_jets_round_trips_twice(tmp_path, origin, suffix, seed):
    jets = make_jets_of_origin(origin, seed)
    actual = jets
    for stem in ("first", "second"):
        write_jets(actual, tmp_path / f"{stem}.{suffix}")
        actual = jetray.read(tmp_path / f"{stem}.{suffix}")
        assert_same_jets(actual, jets, ignored_columns=("id", "entry"))
        assert actual.entry.tolist() == list(range(len(jets)))
        if "entry" in jets.columns and len(jets):
            assert actual.source_entry.tolist() == jets.entry.tolist()


def test_write_jets_keeps_file_ids_and_replaces_array_indices(tmp_path):
    jets = make_jets_of_origin("read")
    write_jets(jets, tmp_path / "read.root")
    assert jetray.read(tmp_path / "read.root").id.tolist() == jets.id.tolist()
    for seed in range(2):
        write_jets(make_jets_of_origin("arrays", seed), tmp_path / f"arrays/{seed}.root")
    actual = jetray.read(tmp_path / "arrays")
    assert (len(set(actual.id)), actual.source_id.tolist()) == (24, 2 * list(range(12)))


def test_write_jets_writes_weaver_branches(tmp_path):
    jets = make_jets_of_origin("arrays")
    write_jets(jets, tmp_path / "jets.root")
    with uproot.open(tmp_path / "jets.root") as file:
        actual = file["tree"].arrays()
    assert set(actual.fields) >= WEAVER_BRANCHES
    for branch, label in (("Tbqq", "top"), ("QCD", "qcd"), ("my_signal", "my signal")):
        assert actual[f"label_{branch}"].tolist() == (jets.label == label).tolist()
    total_px, total_py = (ak.sum(actual[name], axis=1) for name in ("part_px", "part_py"))
    assert actual.jet_pt.tolist() == pytest.approx(np.hypot(total_px, total_py).tolist())
    assert ak.all((actual.jet_tau1 > actual.jet_tau4) & (actual.jet_tau4 > 0))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_jets_converts_column_types_and_names(tmp_path, suffix):
    columns = {
        "label": np.array(["top", "qcd"], object),
        "jet_features/0": np.array([0.5, 2], np.float16),
        "run": np.array([7, 8], ">i4"),
        "sample": np.array([b"a", b"b"]),
    }
    write_jets(replace(make_random_jets(0, [2, 3]), columns=columns), tmp_path / f"a.{suffix}")
    actual = jetray.read(tmp_path)
    assert (actual.label.tolist(), actual.sample.tolist()) == (["top", "qcd"], ["a", "b"])
    assert (actual.jet_features_0.tolist(), actual.run.tolist()) == ([0.5, 2], [7, 8])


def test_read_takes_class_of_unlabelled_jets_from_file_name(tmp_path):
    write_jets(make_random_jets(0, [2, 3]), tmp_path / "top.root")
    assert jetray.read(tmp_path).label.tolist() == ["top", "top"]


def test_read_does_not_repeat_applied_correction(tmp_path):
    jets = make_jets_of_origin("columns")
    write_jets(jets, tmp_path / "raw.root")
    corrected = jetray.read(tmp_path / "raw.root", corrected=True)
    assert corrected.pt == pytest.approx(jets.pt * jets.jec)
    write_jets(corrected, tmp_path / "corrected.root")
    assert_same_jets(jetray.read(tmp_path / "corrected.root", corrected=True), corrected)


@pytest.mark.parametrize("origin", ["sampled", "prepared", "events"])
def test_reader_restores_state_without_optional_columns(tmp_path, origin):
    jets = make_jets_of_origin(origin)
    write_jets(jets, tmp_path / "jets.root")
    with open_jet_reader(find_files(tmp_path)[0]) as reader:
        (actual,) = reader.iterate_jets()
        assert reader.contains_events(actual) == (origin == "events")
    assert_same_jets(actual.in_order(), replace(jets, columns={}))


def test_read_clusters_written_events(tmp_path):
    pytest.importorskip("fastjet")
    events = make_jets_of_origin("events")
    write_jets(events, tmp_path / "events.parquet")
    actual = jetray.read(tmp_path, jets="antikt", radius=0.8, min_pt=50)
    np.testing.assert_array_equal(
        actual.p4, jetray.cluster(events, "antikt", 0.8, 50).in_order().p4
    )
    assert actual.frames is None


def test_model_read_applies_particle_cuts_except_to_written_samples(tmp_path):
    model = jetray.Model([make_network("joint", Binning(), noise=0.1)], {"particle_min_pt": 10})
    sample = model.sample("top", 5)
    assert min(jet[:, 0].min() for jet in sample) < 10
    write_jets(sample, tmp_path / "sample.root")
    actual = model.read(tmp_path / "sample.root")
    assert model.log_prob(actual, "top") == pytest.approx(sample.log_prob, abs=1e-2)

    jets = make_jets_of_origin("read")
    write_jets(jets, tmp_path / "source.root")
    expected_counts = [(jet[:, 0] >= 10).sum() for jet in jets]
    assert model.read(tmp_path / "source.root").counts.tolist() == expected_counts


@pytest.mark.parametrize("url", ["memory://written.root", "memory://written/jets.parquet"])
def test_write_jets_accepts_fsspec_url(url, request):
    request.addfinalizer(lambda: fsspec.filesystem("memory").rm(url))
    jets = make_random_jets(0, [2, 3])
    write_jets(jets, url)
    assert_same_jets(jetray.read(url), jets)
    with pytest.raises(JetrayError, match="overwrite=True"):
        write_jets(jets, url)


def test_write_jets_replaces_file_only_on_request_and_on_success(tmp_path, monkeypatch):
    def raise_io_error(_descriptor):
        raise OSError("Input/output error")

    jets = make_random_jets(0, [2, 3])
    path = tmp_path / "jets.root"
    path.write_bytes(b"original")
    with pytest.raises(JetrayError, match=r"jets\.root: It exists"):
        write_jets(jets, path)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_io_error)
        with pytest.raises(JetrayError, match=r"jets\.root: OSError: Input/output"):
            write_jets(jets, path, overwrite=True)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"original"]
    write_jets(jets, path, overwrite=True)
    assert_same_jets(jetray.read(path), jets)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"p4": np.array([[1.0, 0], [0, 0], [0, 1], [1, 1]])}, "Jet 1 has a constituent whose pT"),
        ({"p4": np.array([[1, np.nan], [0, 0], [0, 1], [1, 1]])}, "Jet 1 has a four-vector that"),
        ({"axis": np.array([[0, 0], [np.inf, 0]])}, "axis of jet 0 is NaN or infinite"),
        ({"columns": {"weight": np.array([1, np.nan])}}, "weight of jet 1 is NaN"),
        ({"columns": {"weight": np.array(["1", "2"])}}, "'weight' must have numbers"),
        ({"columns": {"part_px": np.ones(2)}}, "'part_px' is reserved"),
        ({"columns": {"a.b": np.ones(2), "a_b": np.ones(2)}}, "branch name 'a_b'"),
    ],
)
def test_write_jets_rejects_jets_that_cannot_be_read_back(tmp_path, changes, message):
    with pytest.raises(JetrayError, match=message):
        write_jets(replace(make_random_jets(0, [1, 1]), **changes), tmp_path / "jets.root")
    assert not list(tmp_path.iterdir())


def test_write_jets_rejects_invalid_arguments(tmp_path):
    with pytest.raises(JetrayError, match=r"must end in \.root or \.parquet"):
        write_jets(make_random_jets(0, [1]), tmp_path / "jets.h5")
    with pytest.raises(JetrayError, match="Expected Jets, not ndarray"):
        write_jets(np.ones((2, 3, 3)), tmp_path / "jets.root")
