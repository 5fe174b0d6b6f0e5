"""Empty, mixed, public and invalid sources, and invalid options."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import jetray
from jetray.cli import app
from tests.data.format_writers import SHARED, needs_shared
from tests.workflows.explore.helpers import make_jets, read_columns, write_jets


def test_explore_accepts_empty_jets_and_empty_files(in_process, output_directory, tmp_path):
    empty_jets_path = write_jets(tmp_path / "a", [[]] * 9)
    jets_path = write_jets(tmp_path / "b", make_jets(4))
    empty_file_path = tmp_path / "c"
    pq.write_table(pq.read_table(jets_path)[:0], empty_file_path)
    paths = [empty_file_path, empty_jets_path, jets_path]
    overrides = ["histogram.low=-2", "histogram.high=-1", "map.colours=pt"]
    results = jetray.explore(paths, output_directory, changes=overrides)
    assert results["jets"].items() >= {"read": 13, "empty": 9, "counted": 4}.items()
    assert not any(results["histogram"]["counts"])
    is_missing = np.isnan(read_columns(output_directory)["anomaly_1"])
    assert is_missing.tolist() == [True] * 9 + [False] * 4


@pytest.mark.parametrize("command", ["explore", "emd"])
def test_commands_reject_mixed_jets_and_whole_events(
    command, in_process, output_directory, tmp_path
):
    events = [np.array([[50, y, 1], [50, -y, 1 - np.pi]]) for y in (0, 1, 2)]
    jets_path = write_jets(tmp_path / "a", make_jets(4))
    events_path = write_jets(tmp_path / "b", events)
    arguments = [command, str(jets_path), str(events_path), "--out", str(output_directory)]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 1
    assert f"{events_path}: it gives whole events, but {jets_path} gives jets" in result.stderr


@needs_shared
@pytest.mark.parametrize(
    ("file_name", "read_options", "expected_jet_count", "expected_radius"),
    [
        ("cms2010_pfcandidate_flat.root", ["jets=antikt", "radius=0.5", "min_pt=30"], 47, 0.5),
        ("2016H_job0_mini.h5", [], 100, 0.8),
        ("JetClassII_example.parquet", [], 100, 0.8),
    ],
)
def test_explore_infers_radius_of_public_samples(
    file_name, read_options, expected_jet_count, expected_radius, without_figures, output_directory
):
    overrides = [f"read.{option}" for option in read_options]
    results = jetray.explore(SHARED / file_name, output_directory, changes=overrides)
    assert results["jets"]["counted"] == expected_jet_count
    assert results["space"]["R"] == expected_radius
    assert (read_columns(output_directory)["anomaly_1"] > 0).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "There is no file at"),
        ("plain --out .", "is not empty, and not from `jetray explore`"),
        ("plain --out plain", "is a file, not a directory"),
        ("plain --preset cms_track", "Did you mean 'cms_tracks'?"),
        ("plain --set map.medoid=3", "Did you mean 'map.medoids'?"),
        ("plain --set histogram.observable=tau12", "no observable or column 'tau12'"),
        ("plain --set sample.landmarks=9 --set sample.map_jets=8", "cannot be more"),
        ("plain --set prepare.centre=no --set prepare.rotate=yes", "need centred jets"),
        ("plain --read min_pt=1e5", "Check that the cuts in `read` suit these files."),
        ("plain --run nowhere", "nowhere holds no finished study"),
        ("negative", "negative: Jet 1 has the weight -1"),
        ("plain weighted", "weighted has weights and"),
        ("single", "at least two jets"),
        ("identical", "are all identical after preprocessing"),
    ],
)
def test_explore_reports_invalid_input_in_one_line(
    arguments, message, without_figures, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    jets = make_jets(3)
    write_jets("plain", jets)
    write_jets("single", [jets[0], []])
    write_jets("identical", [jets[0]] * 3)
    write_jets("weighted", jets, weight=[1.0, 2, 3])
    write_jets("negative", jets, weight=[1.0, -1, 3])
    command = ["explore", "--set=map.colours=pt", *arguments.split()]
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert result.exit_code == 1
    assert message in result.stderr.splitlines()[-1]
