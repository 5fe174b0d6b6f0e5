"""Jobs keep a release's stages and trained networks, and reproduce its results."""

import json
import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import jetray
from tests.compatibility.helpers import (
    assert_contains,
    assert_digests_valid,
    read_results,
    run_command,
)
from tests.workflows.in_process import run_stages_in_process, train_networks_in_process

# The methods behind these keys have changed since jetray 0.1.0.
REVISED_KEY_PATTERN = re.compile(r".*_(interval|low|high)|source_bound|verdict")
# Stages that are cheap to recompute, and whose algorithm versions have been incremented.
RECOMPUTED_STAGE_PATTERN = re.compile(
    r"(duplicates|edges|tokens|unbinned|evaluation|measure-\w+|comparison)-[0-9a-f]+"
)
# Stages that the limit needs, which jetray 0.1.0 did not estimate.
MATCHED_STAGE_PREFIXES = ["matched-train", "matched-val", "matched-classifier", "scores"]
LIMIT_STAGE_PREFIXES = {
    "run": [*MATCHED_STAGE_PREFIXES, "limit"],
    # The first of the two trials has the study's classifier on source jets.
    "sweep": [*2 * MATCHED_STAGE_PREFIXES, "source-classifier", "scores"],
}


def read_manifests(output_directory):
    """Return each stage's manifest by name, except for reports, which a release may re-render."""
    paths = output_directory.glob("stages/*/manifest.json")
    return {
        path.parent.name: path.read_bytes() for path in paths if "report-" not in path.parent.name
    }


def read_tables(output_directory):
    paths = output_directory.glob("*.parquet")
    return {path.name: pq.read_table(path).to_pydict() for path in paths}


def remove_revised_keys(value):
    """Return the JSON `value` without intervals, one-sided bounds and what derives from them."""
    if isinstance(value, list):
        return list(map(remove_revised_keys, value))
    if not isinstance(value, dict):
        return value
    bound_keys = {
        key.removesuffix("_is_bound") for key in value if key.endswith("_is_bound") and value[key]
    }
    return {
        key: remove_revised_keys(child)
        for key, child in value.items()
        if not REVISED_KEY_PATTERN.fullmatch(key) and key not in bound_keys
    }


def replace_trial_ids(expected, actual):
    """Return `expected` with the trial ids of `actual`. A new config key changes those hashes."""
    text = json.dumps(expected)
    trial_lists = (outputs["results"].get("trials", []) for outputs in (expected, actual))
    for old_trial, new_trial in zip(*trial_lists, strict=True):
        text = text.replace(json.dumps(old_trial["id"]), json.dumps(new_trial["id"]))
    return json.loads(text)


@pytest.mark.parametrize(
    ("command", "output_path", "results_path"),
    [
        pytest.param(["run"], "run", "run", id="run"),
        pytest.param(["sweep"], "run", "run/sweeps/variants", id="sweep"),
        pytest.param(["explore", "--config"], "exploration", "exploration", id="explore"),
    ],
)
def test_rerun_keeps_stages_and_restores_results(
    root_directory, tmp_path, monkeypatch, command, output_path, results_path
):
    run_stages_in_process(monkeypatch)
    train_networks_in_process(monkeypatch)
    output_directory = root_directory / output_path
    results_directory = root_directory / results_path
    expected_manifests = read_manifests(output_directory)
    expected_results = read_results(results_directory)
    expected_tables = read_tables(results_directory)
    # A sweep is named after its config file.
    config_path = tmp_path / f"{results_directory.name}.yaml"
    shutil.copy(results_directory / "config.yaml", config_path)
    for name in ("results.json", "report.html", *expected_tables):
        (results_directory / name).unlink()
    # With this marker, the job first verifies the digests in every manifest.
    repair_marker = output_directory / "stages/.suspect"
    repair_marker.touch()

    run_command(*command, config_path, "--out", output_directory)

    assert not repair_marker.exists()
    actual_manifests = read_manifests(output_directory)
    assert actual_manifests.items() >= expected_manifests.items()
    if output_path == "run":
        new_names = actual_manifests.keys() - expected_manifests.keys()
        actual_prefixes = [
            name.rpartition("-")[0]
            for name in new_names
            if not RECOMPUTED_STAGE_PATTERN.fullmatch(name)
        ]
        assert sorted(actual_prefixes) == sorted(LIMIT_STAGE_PREFIXES[command[0]])
    actual = {"results": read_results(results_directory), "tables": read_tables(results_directory)}
    if command == ["run"]:
        assert actual["results"]["networks"].pop()["kind"] == "matched classifier"
    expected = {"results": expected_results, "tables": expected_tables}
    assert_contains(actual, remove_revised_keys(replace_trial_ids(expected, actual)), "outputs")
    assert (results_directory / "report.html").is_file()
    assert_digests_valid(output_directory)


def test_compare_preserves_earlier_tagger_and_results(root_directory, run_directory, tmp_path):
    expected_results = read_results(run_directory)
    jets = jetray.read(root_directory / "export/test_20M")
    np.savez(tmp_path / "multiplicity.npz", id=jets.id, score=jets.counts)

    run_command("compare", run_directory, tmp_path / "multiplicity.npz")

    actual_results = read_results(run_directory)
    assert_contains(actual_results, remove_revised_keys(expected_results))
    taggers = actual_results["tasks"]["top"]["taggers"]
    assert taggers.keys() == {"mass", "multiplicity"}
    for name, scores in (("mass", jets.mass), ("multiplicity", jets.counts)):
        assert taggers[name]["auc"] == pytest.approx(roc_auc_score(jets.label == "top", scores))
    assert_digests_valid(run_directory)
