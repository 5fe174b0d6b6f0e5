"""Scanning a study's source files, and storing their jets as shards of tokens."""

import shutil
from itertools import chain

import awkward as ak
import numpy as np
import pandas as pd
import pytest

import jetray
from jetray.config import load_study_config
from jetray.data.files import find_files
from jetray.data.formats import views
from jetray.jet_classes import SPLITS
from jetray.runtime import session
from jetray.storage.directory import Directory
from jetray.storage.stage import Stage
from jetray.workflows.study import sources, tokenization
from jetray.workflows.study.bin_edges import build_binning
from jetray.workflows.study.shards import list_shard_slices, load_binning
from jetray.workflows.study.sources import scan_sources
from jetray.workflows.study.tokenization import describe_counts, tokenise_range
from tests.networks import list_sequences
from tests.sources import make_jet_table, write_data_set, write_table
from tests.workflows.study.tokenising import tokenise_sources


def load_stored_jets(stage, class_name, split):
    """Return the (id, cells) of each jet."""
    jets = []
    for shard_slice in list_shard_slices(stage, class_name, split):
        tokens, ids = shard_slice.load()
        jets += zip(ids.tolist(), list_sequences(tokens), strict=True)
    return jets


def scale_momenta(table, factor):
    return ak.Array(
        {
            name: table[name] * factor if name.startswith("part_") else table[name]
            for name in table.fields
        }
    )


def remove_labels(table):
    return table[[name for name in table.fields if not name.startswith("label")]]


def make_particle_rows(labels, seed, is_dijet=False):
    """Return a row for each particle. With `is_dijet`, each event has two back-to-back jets."""
    table = make_jet_table("qcd", len(labels), seed)
    rows = ak.to_dataframe({name: table[f"part_{name}"] for name in ("px", "py", "pz", "energy")})
    event = rows.index.get_level_values(0)
    rows = rows.assign(event=event, label=np.array(labels)[event]).reset_index(drop=True)
    if not is_dijet:
        return rows
    mirrored_rows = rows.assign(px=-rows.px, py=-rows.py)
    return pd.concat([rows, mirrored_rows]).sort_values("event")


@pytest.mark.ray
def test_tokenisation_stores_or_counts_each_jet_of_mixed_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "JETS_PER_RANGE", 10_000)
    class_tables = [
        make_jet_table("qcd", 13_000),
        make_jet_table("top", [0, 0, 129, 128, *[5] * 9000]),
        make_jet_table("w", 7),
    ]
    table = ak.concatenate(class_tables)[np.random.default_rng(0).permutation(22_011)]
    jets = jetray.read(write_table(table, tmp_path / "data/mixed.root"))

    stage = tokenise_sources(tmp_path)

    assert len(list_shard_slices(stage, "top", "train")) == 3
    for class_name in ("qcd", "top"):
        class_jets = jets[(jets.label == class_name) & (jets.counts > 0)]
        sequences = list_sequences(load_binning(stage).encode(class_jets))
        expected = list(zip(class_jets.id.tolist(), sequences, strict=True))
        actual = [jet for split in SPLITS for jet in load_stored_jets(stage, class_name, split)]
        assert sorted(actual) == expected
    assert describe_counts(stage.summary)[1:] == [
        "1 jets were cut at 128 constituents; 2 were empty and left out.",
        "Not in this study: 7 w jets.",
    ]


@pytest.mark.ray
def test_published_edges_reject_mev_and_fitted_edges_match_training_jets(tmp_path):
    for class_name in ("qcd", "top"):
        for split, factor in (("train", 1e3), ("val", 1e3), ("test", 1e4)):
            table = scale_momenta(make_jet_table(class_name, 1000, seed=len(split)), factor)
            write_table(remove_labels(table), tmp_path / f"data/{split}/{class_name}.parquet")
    with pytest.raises(jetray.JetrayError, match="looks like MeV"):
        tokenise_sources(tmp_path)
    with pytest.raises(jetray.JetrayError, match=r"beyond the pT edges.* must be in GeV"):
        tokenise_sources(tmp_path, "read.unit=GeV")

    overrides = ["binning.edges=fitted", "read.unit=GeV", "data.background=top", "data.signals=qcd"]
    binning = load_binning(tokenise_sources(tmp_path, *overrides))

    pt, deta, dphi = jetray.read(tmp_path / "data/train", unit="GeV").relative()
    log_pt_limits = binning.log_pt.low, binning.log_pt.high
    assert log_pt_limits == pytest.approx(np.quantile(np.log(pt), [0.001, 1]), abs=0.01)
    expected_angle = np.quantile(np.maximum(abs(deta), abs(dphi)), 0.999)
    assert binning.deta.high == pytest.approx(expected_angle, abs=0.01)


@pytest.mark.ray
def test_tokenisation_names_file_with_nan_momentum(tmp_path):
    write_data_set(tmp_path / "data")
    table = make_jet_table("top", 3)
    table["part_px"] = table.part_px * [1, np.nan, 1]
    path = write_table(table, tmp_path / "data/val_5M/TTBar_121.root")
    with pytest.raises(jetray.JetrayError) as raised:
        tokenise_sources(tmp_path)
    assert str(raised.value) == f"Cannot read {path}: part_px is NaN or infinite in entry 1."


class TestValidationBeforeRayStarts:
    @pytest.fixture(autouse=True)
    def data_directory(self, tmp_path, monkeypatch):
        monkeypatch.setattr(session, "open_ray_session", lambda *_: pytest.fail("Ray was started."))
        return write_data_set(tmp_path / "data")

    def test_scan_rejects_class_without_jets(self, tmp_path):
        with pytest.raises(jetray.JetrayError, match=r"no hbb jets in .* there are: qcd, top"):
            tokenise_sources(tmp_path, "data.signals=top,hbb")

    def test_scan_rejects_class_without_test_file(self, tmp_path, data_directory):
        (data_directory / "test_20M/TTBar_100.parquet").unlink()
        with pytest.raises(jetray.JetrayError, match="no top jets for the test split"):
            tokenise_sources(tmp_path)

    def test_scan_rejects_training_file_copied_to_test_split(self, tmp_path, data_directory):
        shutil.copy(
            data_directory / "train_100M/TTBar_000.parquet",
            data_directory / "test_20M/TTBar_101.parquet",
        )
        error_pattern = r"TTBar_000\.parquet holds the same jets as .*TTBar_101"
        with pytest.raises(jetray.JetrayError, match=error_pattern):
            tokenise_sources(tmp_path)

    def test_scan_rejects_same_jets_in_two_formats(self, tmp_path, data_directory):
        table = make_jet_table("qcd", 41, seed=2)
        write_table(table, data_directory / "test_20M/ZJetsToNuNu_100.parquet")
        with pytest.raises(jetray.JetrayError, match=r"100\.root holds the same jets as .*parquet"):
            tokenise_sources(tmp_path)

    def test_scan_rejects_file_without_split_only_if_used(self, tmp_path, data_directory):
        write_table(make_jet_table("w", 3), data_directory / "extra.root")
        ranges = scan_sources(find_files(data_directory), ["qcd", "top"]).ranges
        assert {len(entry_range.splits) for entry_range in ranges} == {1}
        write_table(make_jet_table("top", 3, seed=9), data_directory / "extra.root")
        with pytest.raises(jetray.JetrayError, match=r"extra\.root gives no split"):
            tokenise_sources(tmp_path)

    def test_scan_rejects_file_without_class(self, tmp_path, data_directory):
        write_table(remove_labels(make_jet_table("top", 3)), data_directory / "val_5M/jets.root")
        with pytest.raises(jetray.JetrayError, match=r"jets\.root: it has no labels"):
            tokenise_sources(tmp_path)


@pytest.mark.parametrize(
    ("column", "weights_per_file"),
    [
        ("genWeight", [[1.0, -1.0], [1.0, 1.0]]),
        ("event_wgt", [[2.0, 2.0], [0.5, 0.5]]),  # as in pT slices
        ("w", [[-1.0, -1.0], [-1.0, -1.0]]),
        ("weight", [[1.0, np.nan], [1.0, 1.0]]),
        ("mcEventWeights", [[[1.0], [2.0]], [[1.0], [1.0]]]),
    ],
)
def test_scan_sources_rejects_event_weights(tmp_path, column, weights_per_file):
    for seed, weights in enumerate(weights_per_file):
        table = make_jet_table("top", 2, seed, **{column: weights})
        write_table(table, tmp_path / f"{seed}.parquet")
    files = find_files(tmp_path)
    with pytest.raises(jetray.JetrayError, match=rf"event weights: with {tmp_path}/\d\.parquet"):
        scan_sources(files, ["top"])
    assert scan_sources(files, ["top"], not_weights=[column]).jet_counts == {"top": 4}


def test_scan_sources_accepts_constant_class_weights(tmp_path):
    for class_name, weight in (("top", 3.0), ("qcd", 0.1)):
        table = make_jet_table(class_name, 5, weight=np.full(5, weight))
        write_table(table, tmp_path / f"{class_name}.root")
    assert scan_sources(find_files(tmp_path), ["qcd", "top"]).jet_counts == {"qcd": 5, "top": 5}


@pytest.mark.ray
def test_tokenisation_clusters_labelled_events_and_splits_by_event(tmp_path):
    data_directory = tmp_path / "data"
    data_directory.mkdir()
    rows = make_particle_rows(["W+ <b>", "-1", "other"] * 100, seed=0, is_dijet=True)
    rows.to_csv(data_directory / "events.csv")
    class_overrides = ["data.background=-1", "data.signals=w_plus_b"]
    with pytest.raises(jetray.JetrayError, match="holds whole events, and a study takes jets"):
        tokenise_sources(tmp_path, *class_overrides)

    clustering_overrides = ["read.jets=antikt", "read.radius=1", "read.min_pt=10"]
    stage = tokenise_sources(tmp_path, *class_overrides, *clustering_overrides)

    jets = jetray.read(data_directory, jets="antikt", radius=1, min_pt=10)
    events_by_id = dict(zip(jets.id.tolist(), jets.event.tolist(), strict=True))
    for class_name, label in (("minus_1", "-1"), ("w_plus_b", "W+ <b>")):
        ids_per_split = [
            [jet_id for jet_id, _ in load_stored_jets(stage, class_name, split)] for split in SPLITS
        ]
        assert sorted(chain(*ids_per_split)) == jets.id[jets.label == label].tolist()
        assert sum(len({events_by_id[jet_id] for jet_id in ids}) for ids in ids_per_split) == 100
    assert {"Events read: 300.", "Jets found: 600."} < set(describe_counts(stage.summary))


def test_tokenise_range_limits_shard_size_for_indivisible_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tokenization, "JETS_PER_RANGE", 20)
    monkeypatch.setattr(views, "_ROWS_PER_CHUNK", 130)
    path = tmp_path / "rows.parquet"
    make_particle_rows(["any"] * 200, seed=0).to_parquet(path)
    (entry_range,) = scan_sources(find_files(f"top={path}"), ["top"]).ranges
    stage = Stage(Directory(tmp_path / "stage"))

    tokenise_range(stage, build_binning(load_study_config().binning), ["top"], entry_range)

    (commit,) = stage.read_commits([entry_range.name])
    shard_sizes = [record["facts"]["jets"] for record in commit["files"]]
    assert sum(shard_sizes) == 200
    assert max(shard_sizes) < 60


def test_scan_sources_rejects_ambiguous_labels_and_misspelt_classes(tmp_path):
    make_particle_rows(["a b", "a/b", "signal"], seed=0).to_csv(tmp_path / "rows.csv")
    with pytest.raises(jetray.JetrayError, match="'a b' and 'a/b' both give the class a_b"):
        scan_sources(find_files(tmp_path), ["a_b"])
    with pytest.raises(jetray.JetrayError, match="Did you mean 'signal'"):
        scan_sources(find_files(tmp_path), ["singal"])
