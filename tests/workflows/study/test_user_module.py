"""Commands on a study whose classifier is in my_tagger.py. They reuse a stored run's densities."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import jetray
from jetray.cli import app
from jetray.config import load_study_config
from jetray.density.inference.scoring import compute_logits
from jetray.report.explore import page as explore_page
from jetray.report.study import page as study_page
from jetray.report.sweep import page as sweep_page
from jetray.runtime.preflight import DRIVER_MARKER_FILE, NodeCheck
from jetray.runtime.session import Session
from jetray.storage.directory import Directory
from jetray.storage.stage import Stage
from jetray.taggers.importing import import_module_class
from jetray.taggers.loading import load_network
from jetray.taggers.user_code import UserCode
from jetray.tracking.logger import MlflowLogger
from jetray.workflows.study import graph
from jetray.workflows.study.mlflow_runs import build_network_record, build_study_record
from jetray.workflows.study.source_steps import TOKENS
from jetray.workflows.study.sources import find_source_files
from jetray.workflows.study.steps import CLASSIFIERS
from tests.compatibility.archive import FIRST_ARCHIVE_PATH
from tests.compatibility.helpers import (
    get_stage_directories,
    install_archive,
    read_results,
    run_command,
)
from tests.taggers.modules import TAGGER_SOURCE, write_tagger
from tests.workflows.explore.helpers import SMALL_SAMPLE_OVERRIDES
from tests.workflows.in_process import run_stages_in_process, train_networks_in_process
from tests.workflows.runs import read_stage_names

ARCHITECTURE_OPTION = "--set=classifier.architecture=my_tagger:Tagger"


def forget_imports():
    import_module_class.cache_clear()
    Path("imports").unlink(missing_ok=True)
    for name in ("my_tagger", "my_layers"):
        sys.modules.pop(name, None)


@pytest.fixture
def root_directory(tmp_path, monkeypatch):
    """The working directory, with my_tagger.py and a stored run. Importing Ray would fail."""
    install_archive(FIRST_ARCHIVE_PATH, tmp_path, monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    run_stages_in_process(monkeypatch)
    train_networks_in_process(monkeypatch)
    monkeypatch.setattr(MlflowLogger, "sync", lambda *_: None)
    monkeypatch.setattr(study_page, "render_study_report", lambda *_: {})
    monkeypatch.setattr(sweep_page, "render_sweep_report", lambda *_: {})
    monkeypatch.setattr(explore_page, "render_explore_report", lambda *_: {})
    shutil.copy("run/config.yaml", "study.yaml")
    write_tagger(tmp_path)
    yield tmp_path
    forget_imports()


@pytest.fixture
def run_directory(root_directory):
    run_command("run", "study.yaml", "--out=run", ARCHITECTURE_OPTION)
    return root_directory / "run"


def invoke_failing_command(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 1
    return " ".join(result.stderr.split())


def test_run_reports_auc_of_user_module(run_directory):
    (stage_directory,) = get_stage_directories(run_directory, "classifiers")
    (weights,) = Stage(Directory(stage_directory)).list_artifacts()
    classifier = load_network(weights, "cpu", "my_tagger:Tagger")
    jets = jetray.read("export/test_20M")
    logits = compute_logits(classifier, classifier.binning.encode(jets))
    expected = roc_auc_score(jets.label == "top", logits[:, 1] - logits[:, 0])
    assert read_results(run_directory)["tasks"]["top"]["classifier"]["auc"] == pytest.approx(
        expected
    )


def test_run_repeats_only_classifier_stages_after_edit(run_directory):
    """The edit changes no weight, so the scores' keys must contain the code too."""
    previous_names = read_stage_names(run_directory)
    run_command("run", "study.yaml", "--out=run", ARCHITECTURE_OPTION)
    assert read_stage_names(run_directory) == previous_names
    Path("my_layers.py").write_text(Path("my_layers.py").read_text() + "UNUSED = 1\n")
    run_command("run", "study.yaml", "--out=run", ARCHITECTURE_OPTION)
    names = read_stage_names(run_directory)
    changed_roles = {role for role in names if names[role] != previous_names[role]}
    assert {"classifiers", "control_networks", "scores"} <= changed_roles
    assert changed_roles.isdisjoint({"tokens", "densities", "synthetic", "emd"})
    assert names["scores"][0] != previous_names["scores"][0]


def test_commands_that_open_run_directory_never_import_its_module(run_directory):
    assert Path("imports").exists()
    forget_imports()
    sys.path.insert(0, str(run_directory.parent))
    jets = jetray.read("export/test_20M")
    np.savez("mass.npz", id=jets.id, score=jets.mass)
    run_command("compare", "run", "mass.npz", "--name=mass2")
    run_command("sample", "run", "--out=samples", "--format=parquet")
    run_command("score", "run", "sources/test_20M")
    truth_overrides = ["data.truth=run", "data.files=[]"]
    truth_overrides += [f"data.{split}_jets=20" for split in ("train", "val", "test")]
    truth_config = load_study_config("study.yaml", [*truth_overrides, "controls.unbinned=false"])
    plan = graph.StudyPlan(Directory("closure"), truth_config, [])
    with Session(plan.run_directory, truth_config.resources) as session:
        plan.run_steps(session, [TOKENS])
    assert plan.is_finished(TOKENS)
    assert jetray.load_model("run", "cpu").classes == ("qcd", "top")

    overrides = [*SMALL_SAMPLE_OVERRIDES, "map.colours=pt"]
    stored = jetray.explore("run", "stored", changes=overrides)
    assert stored["study"]["tasks"]["top"]["jets"] == len(jets)
    computed = jetray.explore("sources/test_20M", "computed", changes=overrides, run="run")
    assert (
        "left out: the study's classifier is the module 'my_tagger:Tagger'" in computed["notes"][-1]
    )
    columns = pq.read_table("computed/map.parquet").to_pandas()
    assert columns["llr_top"].notna().all()
    assert columns["logit_top"].isna().all()
    assert not Path("imports").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", "--out=new"],
        ["run", "--out=new", "--dry-run"],
        ["sweep", "--out=new", "--axis=seed=1,2"],
        ["sweep", "--out=new", "--axis=seed=1,2", "--dry-run"],
        ["check"],
    ],
    ids=" ".join,
)
def test_faulty_module_is_reported_before_ray_starts(root_directory, arguments):
    source = TAGGER_SOURCE.replace("self.embed(features)", "self.embed(vectors)")
    Path("my_tagger.py").write_text(source)
    line_number = source[: source.index("embed(vectors)")].count("\n") + 1
    message = invoke_failing_command(*arguments, "study.yaml", ARCHITECTURE_OPTION)
    assert "The module my_tagger:Tagger failed in its forward pass" in message
    assert f"my_tagger.py, line {line_number}): RuntimeError" in message
    assert not Path("new").exists()


def test_sweep_fits_each_architecture_separately(root_directory):
    """One axis sets the architecture and the size. The module ignores `feedforward`."""
    points = [
        {"architecture": name, "network": {"width": width, "feedforward": width}}
        for name in ("transformer", "my_tagger:Tagger")
        for width in (8, 12)
    ]
    with Path("study.yaml").open("a") as file:
        file.write(f"sweep: {json.dumps({'measure': 'gap', 'axes': {'classifier': points}})}")
    result = CliRunner().invoke(app, ["sweep", "study.yaml", "--out=run"], catch_exceptions=False)
    assert "varies classifier.network.feedforward, which" in " ".join(result.stderr.split())
    results = read_results(root_directory / "run/sweeps/study")
    assert [series["name"] for series in results["series"]] == [
        "classifier.architecture=transformer",
        "classifier.architecture=my_tagger:Tagger",
    ]
    actual = [trial["networks"]["classifier"]["parameters"] for trial in results["trials"][2:]]
    assert actual == [10 * w + 2 * w + (w + 1) * w + (w + 1) * 2 for w in (8, 12)]


def test_sweep_rejects_axis_that_module_ignores(root_directory):
    axis_option = "--axis=classifier.network.layers=1,2"
    message = invoke_failing_command("sweep", "study.yaml", axis_option, ARCHITECTURE_OPTION)
    assert re.search(r"varies classifier.network.layers, .* ignores.* would be equal", message)


def test_mlflow_records_architecture_and_code(root_directory):
    config = load_study_config("study.yaml", ["classifier.architecture=my_tagger:Tagger"])
    plan = graph.StudyPlan(Directory("run"), config, find_source_files(config))
    with Session(plan.run_directory, config.resources) as session:
        plan.run_steps(session, [TOKENS])
    spec = plan.get_output(CLASSIFIERS)["top"]
    study_record = build_study_record(plan.run_directory, config, plan.get_stage(TOKENS))
    params = build_network_record(study_record, spec, spec.read_status()).params
    assert study_record.params["classifier"]["architecture"] == "my_tagger:Tagger"
    assert params["architecture"] == "my_tagger:Tagger"
    assert params["code_digest"] == plan.user_code.digest


def test_run_makes_nodes_check_packages_of_module(root_directory, monkeypatch):
    checks = []
    monkeypatch.setattr(Session, "add_node_check", lambda _, check: checks.append(check))
    monkeypatch.setattr(graph.StudyPlan, "run_steps", lambda *_: sys.exit(1))
    invoke_failing_command("run", "study.yaml", "--out=run", ARCHITECTURE_OPTION)
    assert [check.__self__.requirements for check in checks] == [("torch",)]

    marker_directory = Directory("marker")
    marker_directory.write(DRIVER_MARKER_FILE, b"")
    checks.append(UserCode("mine:Net", requirements=("absent",)).require_installed_packages)
    with pytest.raises(jetray.JetrayError, match="the package 'absent' is missing"):
        NodeCheck.from_driver(Directory("run"), marker_directory, [], checks)()
