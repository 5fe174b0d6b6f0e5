"""Running commands on a release's outputs, and reading them as in docs/stored-formats.md."""

import hashlib
import json
import sys

import fsspec.config
import numpy as np
import pyarrow.parquet as pq
from typer.testing import CliRunner

from jetray.cli import app
from tests.compatibility.archive import build_fsspec_config, extract_archive


def install_archive(archive_path, root_directory, monkeypatch):
    """Extract an archive to `root_directory`, resolve `dir://` URIs there, and return it."""
    extract_archive(archive_path, root_directory)
    monkeypatch.setitem(fsspec.config.conf, "dir", build_fsspec_config(root_directory))
    # A job that recomputes a stored stage then raises ImportError instead of starting Ray.
    monkeypatch.setitem(sys.modules, "ray", None)
    return root_directory


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr


def read_json(path):
    return json.loads(path.read_text())


def get_stage_directories(run_directory, role):
    names = read_json(run_directory / "run.json")["stages"][role]
    return [run_directory / "stages" / name for name in names]


def read_stage_columns(stage_directory, jet_ids):
    """Return the columns of the stage's Parquet files, with rows in the order of `jet_ids`."""
    columns = pq.read_table(sorted(stage_directory.rglob("*.parquet"))).to_pydict()
    row_indices = [columns["id"].index(jet_id) for jet_id in jet_ids]
    return {name: [values[index] for index in row_indices] for name, values in columns.items()}


def assert_scores_close(actual, expected):
    """Allow for float32 rounding, which differs between instruction sets."""
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-4, equal_nan=False)


def assert_contains(actual, expected, key_path="results"):
    """Assert that all of the JSON value `expected` is in `actual`, which may have more keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{key_path}.{key} is missing"
            assert_contains(actual[key], value, f"{key_path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), f"{key_path} has a different length"
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{key_path}[{index}]")
    elif isinstance(expected, float):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-12, err_msg=key_path)
    else:
        assert actual == expected, key_path


def read_results(output_directory):
    """Return results.json without `format_version`, which a later release may increment."""
    results = read_json(output_directory / "results.json")
    del results["format_version"]
    return results


def assert_digests_valid(directory):
    manifest_paths = list(directory.rglob("manifest.json"))
    assert manifest_paths, f"{directory} contains no manifest"
    for manifest_path in manifest_paths:
        for record in read_json(manifest_path)["files"]:
            path = manifest_path.parent / record["name"]
            assert hashlib.sha256(path.read_bytes()).hexdigest()[:32] == record["digest"], path
