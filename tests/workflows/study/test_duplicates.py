"""Removing or refusing duplicate source jets during tokenisation."""

import awkward as ak
import numpy as np
import pytest

import jetray
from jetray.jet_classes import SPLITS
from jetray.storage.directory import REPAIR_MARKER, Directory
from jetray.storage.repair import repair_marked_stages
from jetray.workflows.study import duplicates
from jetray.workflows.study.shards import list_shard_slices
from jetray.workflows.study.source_steps import UNBINNED_JETS
from jetray.workflows.study.tokenization import describe_counts
from tests.sources import make_jet_table, write_table
from tests.workflows.in_process import run_stages_in_process
from tests.workflows.study.tokenising import tokenise_sources


@pytest.fixture(autouse=True)
def in_process_session(monkeypatch):
    run_stages_in_process(monkeypatch)


@pytest.fixture
def tables():
    """100 jets for each (class name, split)."""
    return {
        (class_name, split): make_jet_table(class_name, 100, seed)
        for class_name in ("qcd", "top")
        for seed, split in enumerate(SPLITS)
    }


def append_copies(tables, source_key, target_key, indices):
    """Append copies in float64, with their particles reversed and the target class's labels."""
    copies = tables[source_key][indices]
    columns = {}
    for name in copies.fields:
        if name.startswith("part_"):
            columns[name] = ak.values_astype(copies[name][:, ::-1], np.float64) * (1 + 3e-8)
        elif name.startswith("label"):
            columns[name] = tables[target_key][name][: len(copies)]
        else:
            columns[name] = copies[name]
    tables[target_key] = ak.concatenate([tables[target_key], ak.Array(columns)])


def write_tables(tables, root_directory):
    for (class_name, split), table in tables.items():
        suffix = "root" if split == "train" else "parquet"
        write_table(table, root_directory / f"data/{split}/{class_name}.{suffix}")


def load_ids(stage, class_name, split):
    return [
        jet_id
        for shard_slice in list_shard_slices(stage, class_name, split)
        for jet_id in shard_slice.read_columns("id")[0].tolist()
    ]


@pytest.mark.parametrize("jets_per_partition", [10**6, 200])
def test_tokenisation_removes_and_counts_few_duplicates(
    tables, tmp_path, monkeypatch, jets_per_partition
):
    monkeypatch.setattr(duplicates, "JETS_PER_PARTITION", jets_per_partition)
    append_copies(tables, ("top", "train"), ("top", "test"), [30, 31, 32])
    append_copies(tables, ("qcd", "train"), ("top", "val"), [99])
    append_copies(tables, ("qcd", "test"), ("qcd", "test"), list(range(20, 40)))
    append_copies(tables, ("top", "train"), ("top", "train"), list(range(50)))
    write_tables(tables, tmp_path)

    tokens_stage = tokenise_sources(tmp_path)
    unbinned_stage = tokenise_sources(tmp_path, "controls.unbinned=true", step=UNBINNED_JETS)

    expected_counts = dict.fromkeys(tables, 100) | {("qcd", "train"): 99, ("top", "train"): 150}
    for (class_name, split), jet_count in expected_counts.items():
        expected = jetray.read(tmp_path / f"data/{split}/{class_name}.*").id[:jet_count].tolist()
        assert load_ids(tokens_stage, class_name, split) == expected
        assert load_ids(unbinned_stage, class_name, split) == expected
    class_counts = tokens_stage.summary["classes"]
    assert (class_counts["qcd"]["duplicates"], class_counts["top"]["duplicates"]) == (21, 4)
    description = describe_counts(tokens_stage.summary)[-1]
    assert description.startswith("25 duplicate jets were removed")
    assert f"3 in {tmp_path}/data/test/top.parquet also in {tmp_path}/data/train/top" in description


@pytest.mark.parametrize(
    ("class_name", "split", "scope"), [("top", "train", "split"), ("qcd", "test", "class")]
)
def test_tokenisation_rejects_many_duplicates(tables, tmp_path, class_name, split, scope):
    append_copies(tables, (class_name, split), ("top", "test"), list(range(30, 60)))
    write_tables(tables, tmp_path)
    for _ in range(2):  # the second run starts with a finished duplicates stage
        with pytest.raises(jetray.JetrayError, match=f"30 of the .* in another {scope}") as raised:
            tokenise_sources(tmp_path)
        assert "data/test/top.parquet" in str(raised.value)
        assert f"data/{split}/{class_name}." in str(raised.value)


def test_repaired_shard_has_no_duplicates(tables, tmp_path):
    append_copies(tables, ("top", "train"), ("top", "test"), [30])
    write_tables(tables, tmp_path)
    stage = tokenise_sources(tmp_path)
    (shard,) = stage.list_artifacts(jet_class="top", split="test")
    stage.directory.write(shard.name, b"corrupt")
    (tmp_path / "run/stages" / REPAIR_MARKER).touch()

    repair_marked_stages(Directory(tmp_path / "run"))

    assert len(load_ids(tokenise_sources(tmp_path), "top", "test")) == 100


def test_describe_counts_reports_overflow(tables, tmp_path):
    write_tables(tables, tmp_path)
    _, deta, dphi = jetray.read(tmp_path / "data").relative()
    expected = np.count_nonzero(np.maximum(abs(deta), abs(dphi)) > 0.8)
    assert expected > 0
    description = " ".join(describe_counts(tokenise_sources(tmp_path).summary))
    assert f"and {expected} ({expected / len(deta):.2%}) beyond the angle edges" in description
