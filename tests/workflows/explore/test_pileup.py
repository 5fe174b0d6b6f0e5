import h5py
import numpy as np
import pytest
from typer.testing import CliRunner

from jetray.cli import app
from tests.data.format_writers import write_nano_aod
from tests.workflows.explore.helpers import make_jets, read_columns, write_jets


def write_aspen_jets(path):
    """Write four jets in the Aspen Open Jets layout, with PUPPI weights of 1, 0.5 and 0."""
    candidates = np.zeros((4, 3, 11))
    candidates[..., 0] = 100
    candidates[..., 1] = np.outer(np.arange(1, 5), [1, -2, 0])
    candidates[..., 3] = np.hypot(candidates[..., 0], candidates[..., 1])
    candidates[..., 9] = 211
    candidates[..., 10] = [1, 0.5, 0]
    with h5py.File(path, "w") as file:
        file["PFCands"] = candidates
        file["jet_kinematics"] = np.tile([150.0, 0, 0, 10], (4, 1))
    return path


def run_explore_command(output_directory, *arguments):
    options = [
        f"--out={output_directory}",
        "--set=histogram.observable=pt",
        "--set=histogram.bins=1",
        "--set=map.colours=pt",
    ]
    result = CliRunner().invoke(app, ["explore", *map(str, arguments), *options])
    assert result.exit_code == 0, result.stderr
    return result.stderr


def test_pileup_message_appears_in_terminal_and_report(in_process, output_directory, tmp_path):
    path = write_aspen_jets(tmp_path / "aspen.h5")
    expected = "PUPPI weights were not applied. To remove pileup, use --read remove_pileup=true."
    assert expected in run_explore_command(output_directory, path)
    assert expected in (output_directory / "report.html").read_text()
    assert read_columns(output_directory)["pt"] == pytest.approx(300, rel=1e-3)


def test_pileup_message_depends_on_files_and_option(without_figures, output_directory, tmp_path):
    aspen_path = write_aspen_jets(tmp_path / "aspen.h5")
    plain_path = write_jets(tmp_path / "plain.parquet", make_jets(3))

    output = run_explore_command(output_directory, aspen_path, "--read=remove_pileup=true")
    assert "PUPPI weights were applied. To keep pileup, use --read remove_pileup=false." in output
    assert read_columns(output_directory)["pt"] == pytest.approx(150, rel=1e-3)
    output = run_explore_command(output_directory, aspen_path, plain_path)
    assert "not applied (available in 1 of 2 files). To remove pileup, explore only those" in output
    assert "remove_pileup" not in run_explore_command(output_directory, plain_path)
    assert "event" not in read_columns(output_directory)


def test_pileup_message_reports_stored_puppi_weights(without_figures, output_directory, tmp_path):
    path = tmp_path / "nano.root"
    write_nano_aod(path, candidates="PFCand", index="pfCandIdx")
    output = run_explore_command(output_directory, path, "--set=prepare.radius=10")
    assert "PUPPI weights were applied before the jets were stored." in output
    assert "remove_pileup" not in output
