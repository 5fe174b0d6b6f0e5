"""Exports have the substructure branches of JetClass, which a rerun adds to an older export."""

import awkward as ak
import numpy as np
import pytest
import uproot

import jetray
from jetray.jet_files import SUBSTRUCTURE_BRANCHES
from tests.compatibility.archive import FIRST_ARCHIVE_PATH
from tests.compatibility.helpers import install_archive, run_command
from tests.sources import write_table
from tests.user_files import read_tree


@pytest.fixture
def root_directory(tmp_path, monkeypatch):
    return install_archive(FIRST_ARCHIVE_PATH, tmp_path / "fixture", monkeypatch)


@pytest.mark.parametrize("file_format", ["root", "parquet"])
def test_sample_writes_substructure_of_exported_jets(root_directory, tmp_path, file_format):
    pytest.importorskip("fastjet")
    from jetray.data.simulation.clustering import compute_substructure

    run_command(
        "sample", root_directory / "run", "--out", tmp_path / "new", "--format", file_format
    )
    jets = jetray.read(tmp_path / "new/test_20M")
    mass, tau = compute_substructure(jets.p4.T, jets.counts, 0.8)
    for name, expected in zip(SUBSTRUCTURE_BRANCHES, [mass, *tau.T], strict=True):
        # Binned angles have ties, which the two implementations may resolve differently.
        tolerance = 0.1 if name == "jet_sdmass" else 1e-3
        assert np.mean(abs(jets.columns[name] - expected) < tolerance) > 0.9, name
        assert expected.std() > 10 * tolerance


def test_sample_adds_substructure_only_to_unmodified_files(root_directory):
    export_directory = root_directory / "export"
    modifications = {
        "train_100M/TTBar_000.root": lambda table: table[1:],
        "val_5M/TTBar_120.root": lambda table: ak.with_field(table, table.jet_pt, "score"),
        "test_20M/TTBar_100.root": lambda table: ak.with_field(table, table.part_px * 2, "part_px"),
    }
    expected_jets = jetray.read(export_directory / "*/ZJets*")
    assert "jet_sdmass" not in expected_jets.columns
    for name, modify_table in modifications.items():
        with uproot.open(export_directory / name) as file:
            table = ak.without_field(file["tree"].arrays(), "npart")
        write_table(modify_table(table), export_directory / name)
    original_files = read_tree(export_directory)

    run_command("sample", root_directory / "run", "--out", export_directory)

    files = read_tree(export_directory)
    changed_names = {name for name in files if files[name] != original_files[name]}
    assert changed_names - {"export.json"} == {
        f"{path.parent.name}/{path.name}" for path in export_directory.glob("*/ZJets*.root")
    }
    actual_jets = jetray.read(export_directory / "*/ZJets*")
    assert actual_jets.columns.keys() >= set(SUBSTRUCTURE_BRANCHES)
    assert actual_jets.id.tolist() == expected_jets.id.tolist()
    np.testing.assert_allclose(actual_jets.p4, expected_jets.p4, rtol=1e-6)
    run_command("sample", root_directory / "run", "--out", export_directory)
    assert read_tree(export_directory) == files
