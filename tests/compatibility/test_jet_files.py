"""A release's export and simulation are read back unchanged."""

import numpy as np
import pyarrow.parquet as pq
import pytest

import jetray
from tests.compatibility.helpers import assert_scores_close, run_command


@pytest.mark.parametrize("directory_name", ["export", "simulation"])
def test_read_returns_stored_jets(root_directory, expected_values, directory_name):
    jets = jetray.read(root_directory / directory_name)
    expected = expected_values["jets"][directory_name]
    for name in ("id", "label", "counts"):
        assert getattr(jets, name).tolist() == expected[name]
    for name in ("pt", "mass"):
        assert getattr(jets, name) == pytest.approx(expected[name], rel=1e-5, abs=1e-3)


def test_score_reproduces_exported_likelihoods(root_directory, run_directory, tmp_path):
    export_directory = root_directory / "export"
    run_command("score", run_directory, export_directory, "--out", tmp_path / "scores.parquet")
    actual = pq.read_table(tmp_path / "scores.parquet").sort_by("id").to_pydict()

    likelihoods = [dict(np.load(path)) for path in export_directory.glob("likelihoods/*/*.npz")]
    jet_ids = np.concatenate([arrays["jetray_id"] for arrays in likelihoods])
    assert actual["id"] == sorted(jet_ids)
    for column in ("log_prob_qcd", "log_prob_top"):
        expected = np.concatenate([arrays[column] for arrays in likelihoods])
        assert_scores_close(actual[column], expected[np.argsort(jet_ids)])


def test_sample_reproduces_stored_export(root_directory, run_directory):
    export_directory = root_directory / "export"
    expected = jetray.read(export_directory)
    for path in export_directory.rglob("*.root"):
        path.unlink()
    run_command("sample", run_directory, "--out", export_directory)
    actual = jetray.read(export_directory)
    assert actual.id.tolist() == expected.id.tolist()
    np.testing.assert_allclose(actual.p4, expected.p4, rtol=1e-6, atol=1e-6)
