"""Finding a study's source test jets again, and exchanging jets and scores with a tagger."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import jetray
from jetray.config import load_study_config
from jetray.data.files import SourceFile
from jetray.data.scores.identifiers import FileEntries
from jetray.data.scores.read import ScoreTable
from jetray.errors import JetrayError
from jetray.storage.directory import Directory
from jetray.workflows.study.file_entries import EntryIndex, match_file_names
from jetray.workflows.study.held_out_jets import NOT_FOUND, HeldOutJets
from jetray.workflows.study.scoring import ScoreType, build_scoring_stage
from jetray.workflows.study.shards import list_source_slices, load_binning
from jetray.workflows.study.tagger_calls import convert_output
from jetray.workflows.study.tagger_inputs import mix_classes, open_tagger_inputs
from jetray.workflows.study.tagger_scores import ScoreCollector
from jetray.workflows.study.truth import build_truth_stage
from tests.sources import make_jet_table, write_table
from tests.workflows.in_process import run_stages_in_process
from tests.workflows.study.test_tokenization import make_particle_rows
from tests.workflows.study.tokenising import tokenise_sources

SCORES = [0.5, -2.0, 3.0]


@pytest.fixture(autouse=True)
def _run_without_ray(monkeypatch):
    run_stages_in_process(monkeypatch)


def run_stage(spec):
    records = [record for task in spec.tasks for record in task.run()]
    spec.stage.write_manifest(records, **spec.summary)
    return spec.stage


def build_held_out_jets(root_directory, config, tokens_stage):
    """Return the source test jets, with a reference stage that has kinematics but no scores."""
    spec = build_scoring_stage(
        Directory(root_directory / "run"),
        load_binning(tokens_stage),
        config.data.tasks,
        ScoreType.LOGITS,
        {},
        list_source_slices(config, tokens_stage, "test"),
    )
    return HeldOutJets("source", config, tokens_stage, run_stage(spec))


def tokenise_held_out_jets(root_directory, *overrides):
    config = load_study_config("demo", ["data.signals=top", *overrides])
    return build_held_out_jets(root_directory, config, tokenise_sources(root_directory, *overrides))


def read_tagger_inputs(held_out):
    chunks = [replace(jets, columns={"id": ids}) for jets, ids in open_tagger_inputs(held_out, 16)]
    jets = jetray.Jets.concatenate(chunks)
    return jets[np.argsort(jets.id)]


def assert_inputs_equal_read_jets(held_out, all_jets):
    expected = all_jets[np.isin(all_jets.id, held_out.ids)]
    expected = expected[np.argsort(expected.id)]
    actual = read_tagger_inputs(held_out)
    assert actual.id.tolist() == sorted(held_out.ids)
    assert np.array_equal(actual.p4, expected.p4)


@pytest.mark.parametrize("read_options", [{}, {"min_pt": 200, "particle_min_pt": 3}])
def test_test_jets_split_from_training_files_are_found_by_id_and_entry(tmp_path, read_options):
    for name in ("qcd", "top", "w"):
        write_table(make_jet_table(name, 300), tmp_path / "data" / name / "jets.parquet")
    overrides = [f"read.{name}={value}" for name, value in read_options.items()]
    held_out = tokenise_held_out_jets(tmp_path, "data.test_jets=12", *overrides)
    jets = jetray.read(tmp_path / "data", **read_options)
    assert len(held_out.ids) == 24
    assert_inputs_equal_read_jets(held_out, jets)

    class_names, name_indices = np.unique(jets.label, return_inverse=True)
    rows = FileEntries([f"{name}/jets.parquet" for name in class_names], name_indices, jets.entry)
    indices = EntryIndex(held_out).find_indices(rows)
    is_test_jet = np.isin(jets.id, held_out.ids)
    assert np.array_equal(indices != NOT_FOUND, is_test_jet)
    assert np.array_equal(held_out.ids[indices[is_test_jet]], jets.id[is_test_jet])


def test_clustered_jets_are_found_by_id_but_not_by_shared_entry(tmp_path):
    (tmp_path / "data").mkdir()
    rows = make_particle_rows(["qcd", "top"] * 60, seed=0, is_dijet=True)
    rows.to_parquet(tmp_path / "data/events.parquet")
    options = {"jets": "antikt", "radius": 0.8, "min_pt": 50}
    held_out = tokenise_held_out_jets(tmp_path, *(f"read.{k}={v}" for k, v in options.items()))
    assert_inputs_equal_read_jets(held_out, jetray.read(tmp_path / "data", **options))
    entries = FileEntries(["events.parquet"], np.zeros(120, int), np.arange(120))
    with pytest.raises(JetrayError, match="has several jets"):
        EntryIndex(held_out).find_indices(entries)


def test_jets_with_stored_ids_are_found_and_verified(tmp_path):
    def write_class(class_name, first_id, seed):
        table = make_jet_table(class_name, 100, seed, jetray_id=first_id + np.arange(100))
        write_table(table, tmp_path / f"data/{class_name}.parquet")

    write_class("qcd", 10**14, seed=0)
    write_class("top", 2 * 10**14, seed=0)
    held_out = tokenise_held_out_jets(tmp_path)
    assert_inputs_equal_read_jets(held_out, jetray.read(tmp_path / "data"))
    write_class("top", 2 * 10**14, seed=1)
    with pytest.raises(JetrayError, match=r"top\.parquet no longer gives the top test jets"):
        read_tagger_inputs(held_out)


def write_classes_with_ids(directory, top_seed=0, top_first_id=2 * 10**14, rows=slice(None)):
    for class_name, seed, first_id in (("qcd", 0, 10**14), ("top", top_seed, top_first_id)):
        for split_index, split in enumerate(("train", "val", "test")):
            ids = first_id + 1000 * split_index + np.arange(30)
            table = make_jet_table(class_name, 30, 10 * seed + split_index, jetray_id=ids)
            write_table(table[rows], directory / f"data/{split}/{class_name}.parquet")


def test_repeated_jets_with_stored_ids_reach_tagger_once(tmp_path):
    write_classes_with_ids(tmp_path, rows=np.r_[0, 0, 1, 1:30])
    held_out = tokenise_held_out_jets(tmp_path, "data.test_jets=null")
    actual = np.concatenate([ids for _, ids in open_tagger_inputs(held_out, 16)])
    assert sorted(actual) == sorted(held_out.ids)
    assert len(set(actual)) == 60


def test_different_jets_with_equal_stored_ids_are_refused(tmp_path):
    write_classes_with_ids(tmp_path, top_first_id=10**14)
    with pytest.raises(JetrayError, match="have the same jetray_id"):
        read_tagger_inputs(tokenise_held_out_jets(tmp_path))


def test_source_key_depends_on_momenta_and_read_options_but_not_on_networks(tmp_path):
    write_classes_with_ids(tmp_path)
    key = tokenise_held_out_jets(tmp_path).key
    assert tokenise_held_out_jets(tmp_path, "classifier.network.layers=3").key == key
    assert tokenise_held_out_jets(tmp_path, "read.particle_min_pt=2").key != key
    write_classes_with_ids(tmp_path, top_seed=1)
    assert tokenise_held_out_jets(tmp_path).key != key


@pytest.mark.parametrize(("column", "expected"), [("logit_W", ["w"]), ("bdt", ["top", "w"])])
def test_column_that_names_signal_scores_only_that_task(tmp_path, column, expected):
    for class_name in ("qcd", "top", "w"):
        write_table(make_jet_table(class_name, 100), tmp_path / f"data/{class_name}.parquet")
    held_out = tokenise_held_out_jets(tmp_path, "data.signals=top,w")
    scores = pa.chunked_array([np.arange(len(held_out.ids), dtype=float) % 11])
    collector = ScoreCollector(held_out, column)
    collector.add_table(ScoreTable(held_out.ids, {column.lower(): scores}), np.arange(len(scores)))
    assert list(collector.collect_tasks()) == expected


def test_closure_source_jets_are_decoded_from_tokens(tmp_path):
    sizes = [f"data.{split}_jets=20" for split in ("train", "val", "test")]
    config = load_study_config("closure", sizes)
    truth_stage = run_stage(build_truth_stage(Directory(tmp_path / "run"), config))
    held_out = build_held_out_jets(tmp_path, config, truth_stage)
    jets = read_tagger_inputs(held_out)
    for (shard_slice,) in list_source_slices(config, truth_stage, "test").values():
        expected, ids = shard_slice.load()
        actual = load_binning(truth_stage).encode(jets[np.isin(jets.id, ids)])
        assert np.array_equal(actual.cells, expected.cells)
    with pytest.raises(JetrayError, match="closure test has no source files"):
        EntryIndex(held_out)


def test_mix_classes_reveals_no_class_by_chunk_or_position():
    def iterate_chunks(first_id, jet_count):
        p4, offsets = np.ones((4, jet_count)), np.arange(jet_count + 1)
        ids = first_id + np.arange(jet_count)
        jets = jetray.Jets(p4, offsets, np.zeros((2, jet_count)), {"id": ids})
        return (jets[start : start + 333] for start in range(0, jet_count, 333))

    streams = {"qcd": iterate_chunks(0, 7501), "top": iterate_chunks(7501, 2500)}
    chunks = [ids for _, ids in mix_classes(streams, {"qcd": 7501, "top": 2500}, 500, seed=0)]
    assert sorted(np.concatenate(chunks)) == list(range(10_001))
    assert set(map(len, chunks)) == {476, 477}
    is_top = np.array([ids[:476] >= 7501 for ids in chunks])
    # The tolerances are five binomial standard deviations.
    assert is_top.mean(axis=1) == pytest.approx(0.25, abs=0.1)
    assert is_top[:, :238].mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["qcd.root", "test/top.root", "train/top.root", "w.root"], [1, 0, -1, -1]),
        (["/eos/test/top.root", "val/top.root", r"D:\jets\qcd.root"], [0, -1, 1]),
        (["./test/qcd.root", "old/qcd.root", "xqcd.root"], [1, -1, -1]),
    ],
)
def test_match_file_names_uses_longest_common_suffix(names, expected):
    uris = ["/data/test/top.root", "/data/test/qcd.root", "/data/train/top.root"]
    files = [SourceFile(uri, 1, 1) for uri in uris]
    assert match_file_names(names, files, uris[:2]).tolist() == expected
    with pytest.raises(JetrayError, match=r"'top\.root' could mean /data/test/top\.root or"):
        match_file_names(["top.root"], files, uris[:2])


@pytest.mark.parametrize(
    "output",
    [
        SCORES,
        pd.Series(SCORES),
        np.float16(SCORES)[:, None],
        torch.tensor(SCORES, dtype=torch.bfloat16, requires_grad=True),
        list(torch.tensor(SCORES, requires_grad=True)),
        {"Score": torch.tensor(SCORES)},
    ],
)
def test_convert_output_accepts_arrays_lists_and_tensors(output):
    assert {name: x.tolist() for name, x in convert_output(output, 3).items()} == {"score": SCORES}


@pytest.mark.parametrize(
    ("output", "column_names", "message"),
    [
        (None, None, "real numbers, not NoneType"),
        (["top", "qcd", "top"], None, "real numbers, not an array of"),
        ([[1], [1, 2], [3]], None, "not an array of numbers"),
        (0.5, None, r"has shape \(\), not \(3,\)"),
        (np.ones((3, 2)), None, "Name the columns"),
        (np.ones((2, 3)), ["qcd", "top"], r"has shape \(2, 3\), not \(3, 2\)"),
        ({"top": SCORES, "Top": SCORES}, None, "two columns named top"),
        ({"top": SCORES}, ["top"], "columns does not apply"),
    ],
)
def test_convert_output_reports_cause_of_invalid_output(output, column_names, message):
    with pytest.raises(JetrayError, match=message):
        convert_output(output, 3, column_names)
