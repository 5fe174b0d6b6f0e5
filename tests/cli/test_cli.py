import subprocess
import sys

import pytest
from typer.testing import CliRunner

from jetray.cli import app
from tests.imports import list_imported_modules


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "--set", "density.hed=joint"], "Did you mean 'density.head'?"),
        (["run", "--data", "nowhere"], "There is no file at"),
        (["run", "--data", "text.root"], "text.root: it is not ROOT"),
        (["run", "--out", "text.root"], "text.root"),
        (["simulate", "--out", "output", "--classes", "topp"], "Did you mean 'top'?"),
        (["run", "closure", "--data", "text.root"], "data.truth and data.files cannot both be set"),
        (["run", "closure", "--set", "data.signals=top"], "has no class 'top'"),
        (["run", "closure", "--set", "data.truth=nowhere"], "nowhere holds no finished study"),
        (["run", "closure", "--set", "binning.pt_edges=9"], "to 40, 30, 30, 128"),
        (["run", "--set", "analysis.working_points=70"], "between 0.001 and 0.999, not 70"),
        (["run", "--set", "analysis.min_pt=9", "--set", "analysis.max_pt=8"], "must be below"),
        (["run", "--time-budget", "90"], "has no unit. Write 90m or 90h"),
        (["run", "demo", "--time-budget", "1h"], "demo has fixed sizes"),
        (["run", "autto"], "Did you mean 'auto'?"),
        (["sweep", "auto"], "Only `jetray run` chooses sizes"),
        (["sample", "nowhere", "--out", "output"], "nowhere holds no finished study"),
        (["compare", "nowhere", "text.root"], "nowhere holds no finished study"),
        (["score", "nowhere", "text.root", "--out", "x.txt"], "must end in .parquet or .csv"),
        (["sweep", "paper"], "there are no axes"),
        (["sweep", "gapp"], "Did you mean 'gap'?"),
        (["sweep", "--data", "text.root"], "text.root: it is not ROOT"),
        (["sweep", "--data", "text.root", "--dry-run"], "text.root: it is not ROOT"),
        (["sweep", "--out", "text.root"], "text.root"),
        (["ui"], "holds no tracked study"),
    ],
)
def test_cli_reports_invalid_input_in_one_line(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text.root").write_text("some text")
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 1
    assert result.stderr.splitlines()[-1].startswith("Error: ")
    assert message in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("name", ["config.yaml", "sweeps/demo/config.yaml"])
def test_sweep_rejects_directory_with_unrelated_files(name, tmp_path):
    user_file = tmp_path / name
    user_file.parent.mkdir(parents=True, exist_ok=True)
    user_file.write_text("user content")
    result = CliRunner().invoke(app, ["sweep", "--out", str(tmp_path)])
    assert "Choose another --out" in result.stderr
    assert user_file.read_text() == "user content"


def test_cli_reports_ray_startup_failure_without_traceback(tmp_path, monkeypatch):
    def raise_timeout(*_, **__):
        raise Exception("The current node timed out during startup.")

    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.init", raise_timeout)
    monkeypatch.setattr("ray.shutdown", lambda: None)
    result = CliRunner().invoke(app, ["explore", "--out", str(tmp_path)], catch_exceptions=False)
    assert "Error: Ray did not start. Exception: The current node timed out" in result.stderr


def test_run_reads_default_config_from_environment():
    result = CliRunner().invoke(app, ["run"], env={"JETRAY_CONFIG": "papr"})
    assert "Did you mean 'paper'?" in result.stderr


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"]])
def test_help_imports_no_numerical_library(arguments):
    assert not list_imported_modules(*arguments) & {"numpy", "pyarrow", "ray", "torch"}


def test_top_level_help_does_not_import_pydantic():
    # Typer itself imports pydantic to parse a command's arguments.
    assert "pydantic" not in list_imported_modules("--help")


def test_cli_and_sweep_modules_import_neither_torch_nor_ray():
    code = (
        "import sys, jetray.cli, jetray.workflows.sweep.run\n"
        "print({'torch', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
