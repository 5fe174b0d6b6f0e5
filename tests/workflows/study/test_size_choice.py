"""`jetray run` with automatic sizes: choosing, storing and reusing them."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from jetray.cli import app
from jetray.config import ResourcesConfig, load_study_config
from jetray.runtime.allocation import Allocation
from jetray.runtime.session import Session
from jetray.storage.directory import Directory
from jetray.workflows.study import cost_model, graph, hardware, run
from jetray.workflows.study.cost_model import Hardware
from jetray.workflows.study.default_config import load_default_study
from jetray.workflows.study.sizing import SCALES, SIZE_TABLE
from tests.compatibility.archive import FIXTURE_DIRECTORY
from tests.compatibility.helpers import install_archive
from tests.imports import list_imported_modules
from tests.sources import TINY_STUDY, format_set_options
from tests.workflows.in_process import run_stages_in_process, train_networks_in_process

AUTO_RESOURCES = ResourcesConfig("auto", workers=None, actors=None)


def invoke_run(*arguments, exit_code=0):
    result = CliRunner().invoke(app, ["run", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def set_hardware(monkeypatch, cpu_count, gpu_count=0):
    monkeypatch.setattr(run, "count_hardware", lambda _: Hardware(cpu_count, gpu_count))


@pytest.fixture
def options(source_directory, tmp_path, monkeypatch):
    """The options of a study without a preset, whose stages run in this process."""
    run_stages_in_process(monkeypatch)
    set_hardware(monkeypatch, 2)
    return ["--data", source_directory, "--out", tmp_path / "run", "--set", "data.signals=top"]


@pytest.fixture
def plan_densities(options, monkeypatch):
    """Return a function that runs until training starts, and returns its stages and the output."""
    stage_names = []

    def interrupt_training(_session, _title, specs, _on_status):
        stage_names.append([spec.stage.name for spec in specs])
        raise KeyboardInterrupt

    def run_until_training(*arguments):
        output = invoke_run(*options, *arguments, exit_code=130)
        return stage_names.pop(), output

    monkeypatch.setattr(graph, "train_networks", interrupt_training)
    return run_until_training


def test_run_resumes_with_same_sizes_on_other_hardware(plan_densities, options, monkeypatch):
    expected, output = plan_densities("--time-budget", "90m")
    assert "Sizes, chosen for these jets and 2 CPU cores" in output
    assert "within the budget" in output

    # So few jets get the same sizes on any hardware, so the table must change too.
    set_hardware(monkeypatch, 64, gpu_count=8)
    monkeypatch.setitem(SIZE_TABLE, "density.network.width", (32,) * len(SCALES))
    assert plan_densities("--time-budget", "2h")[0] != expected

    monkeypatch.setattr(cost_model, "_STARTUP_SECONDS", 10**5)
    actual, output = plan_densities("--time-budget", "1.5h")
    assert actual == expected
    assert "Sizes, kept from an earlier run on 2 CPU cores" in output
    assert "on 8 GPUs, at the speed of an H100, which exceeds the budget of 90 min" in output
    assert "kept from" in invoke_run(*options, "--time-budget", "90m", "--dry-run")


def test_run_keeps_densities_after_unrelated_change(plan_densities, monkeypatch):
    expected, _ = plan_densities()
    set_hardware(monkeypatch, 64)
    overrides = ["classifier.network.width=8", "analysis.min_pt=50", "resources.actors=1"]
    actual, output = plan_densities(*format_set_options(overrides))
    assert actual == expected
    assert "kept from" in output
    assert "Classifiers: width 8," in output


def test_run_rejects_short_budget_before_tokenising(options, tmp_path):
    assert "too short" in invoke_run(*options, "--time-budget", "10s", exit_code=1)
    assert not list(tmp_path.glob("run/stages/*"))


def test_run_reports_corrupt_choice(plan_densities, options, tmp_path):
    plan_densities()
    path = tmp_path / "run/.jetray-sizes.json"
    path.write_text(path.read_text().replace("cpu_count", "cpus"))
    assert ".jetray-sizes.json is corrupt" in invoke_run(*options, exit_code=1)


def test_finished_run_is_reproduced_by_config_file(options, tmp_path, monkeypatch):
    train_networks_in_process(monkeypatch)
    overrides = [text for text in TINY_STUDY if not text.startswith("synthetic.train")]
    options += format_set_options([*overrides, "data.train_jets=100"])
    output = invoke_run(*options)
    assert "3 of the 203 source training jets are left out" in output
    assert output.index("Expected time") < output.index("Sampling")
    config_path = tmp_path / "run/config.yaml"
    config = load_study_config(str(config_path))
    assert (config.synthetic.train_jets, config.density.network.width) == (100, 16)

    expected = json.loads((tmp_path / "run/run.json").read_text())
    monkeypatch.setattr(Session, "start", lambda _: pytest.fail("Ray was started."))
    invoke_run(config_path, "--out", tmp_path / "run")
    assert json.loads((tmp_path / "run/run.json").read_text()) == expected
    assert not list_imported_modules("run", *options) & {"ray", "torch"}


def test_dry_run_states_choice_and_writes_nothing(options, tmp_path):
    gpu_options = format_set_options(["resources.device=gpu", "resources.workers=4"])
    output = invoke_run(*options, *gpu_options, "--dry-run")
    assert "Sizes, chosen for these jets and 4 GPUs" in output
    assert "Expected time: about" in output
    assert "Sizes" not in invoke_run("demo", *options, "--dry-run")
    assert not list(tmp_path.iterdir())


def test_load_default_study_chooses_sizes_only_with_data_or_budget(tmp_path):
    directory = Directory(tmp_path)
    assert load_default_study(directory) == (load_study_config("demo"), None)
    assert load_default_study(directory, time_budget=60)[1]
    assert load_default_study(directory, files=["jets"])[1]
    assert load_default_study(directory, default_files=["jets"])[1]
    assert load_default_study(directory, ["data.files=jets"])[1]


def test_load_default_study_keeps_sizes_of_initial_release(source_directory, tmp_path, monkeypatch):
    root = install_archive(FIXTURE_DIRECTORY / "jetray-0.1.0.tar.xz", tmp_path / "old", monkeypatch)
    directory = Directory(root / "run")
    moved_sources = [str(shutil.move(root / "sources", tmp_path / "moved"))]
    config, request = load_default_study(directory, ["seed=4"], moved_sources)
    assert request is None
    assert (config.seed, config.synthetic.train_jets, config.controls.source_epochs) == (
        4,
        10**4,
        10,
    )
    assert (config.classifier.architecture, config.classifier.network.width) == ("transformer", 48)
    assert load_default_study(directory, files=moved_sources, time_budget=60)[1]
    assert load_default_study(directory, files=[str(source_directory)])[1]


def test_count_hardware_counts_autoscaling_cluster_at_its_largest():
    head, worker = {"CPU": 0}, {"CPU": 16, "GPU": 4}
    allocation = Allocation.from_cluster(AUTO_RESOURCES, [head], [head, worker, worker])
    assert hardware.count_hardware(allocation) == Hardware(32, 8)


@pytest.mark.ray
def test_detect_hardware_counts_running_cluster(monkeypatch):
    import ray

    monkeypatch.setattr(hardware, "find_cluster_address", lambda: "127.0.0.1:6379")
    monkeypatch.setattr(hardware, "list_autoscaler_nodes", list)
    monkeypatch.setattr(hardware.os, "process_cpu_count", lambda: 1000)
    assert hardware.detect_hardware(AUTO_RESOURCES).cpu_count == ray.cluster_resources()["CPU"]
