import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from typer.testing import CliRunner

import jetray
from jetray.cli import app
from jetray.data.files import BUNDLED_SAMPLE, find_files
from jetray.data.options import ReadOptions
from jetray.data.reader import JetReader
from jetray.geometry.metric import Metric
from jetray.runtime import session
from jetray.workflows.emd.inputs import JetSet, PreprocessingSteps
from tests.sources import make_jet_table, write_table

EMD_COMMAND = [sys.executable, "-c", "from jetray.cli import app; app()", "emd"]


@pytest.fixture
def top_path(tmp_path):
    return write_table(make_jet_table("top", 101), tmp_path / "top.root")


@pytest.fixture
def qcd_path(tmp_path):
    return write_table(make_jet_table("qcd", [0, 3, 600, *[9] * 34]), tmp_path / "qcd.parquet")


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def run_emd_command(*arguments):
    return CliRunner().invoke(app, ["emd", *map(str, arguments)], catch_exceptions=False)


def centre_jets(jets):
    return jetray.prepare(jets, rotate=False, reflect=False)


def read_tile_mtimes(output_directory):
    paths = output_directory.glob("c/*/*")
    return {path: path.stat().st_mtime_ns for path in paths if path.name.isdigit()}


def list_rewritten_tiles(output_directory, previous_mtimes):
    mtimes = read_tile_mtimes(output_directory)
    return {path for path, mtime in previous_mtimes.items() if mtimes[path] != mtime}


@pytest.mark.ray
def test_emd_writes_centred_matrix_and_restores_missing_tiles(top_path, qcd_path, output_directory):
    arguments = [top_path, qcd_path, "--out", output_directory]
    jets = jetray.read([top_path, qcd_path])
    expected = jetray.emds(centre_jets(jets), R=0.8)
    assert run_emd_command(*arguments, "-R", 0.8).exit_code == 0
    assert np.array_equal(zarr.open(output_directory, mode="r"), expected)
    rows = pq.read_table(output_directory / "rows.parquet").to_pydict()
    assert (rows["id"], rows["label"]) == (jets.id.tolist(), jets.label.tolist())
    assert (rows["file"][101], rows["entry"][101]) == (str(qcd_path), 0)

    mtimes = read_tile_mtimes(output_directory)
    (output_directory / "c/3/1").unlink()
    with pytest.raises(jetray.JetrayError, match="lacks 1 tiles"):
        jetray.open_matrix(output_directory)
    run_emd_command(*arguments, "-R", 0.8)
    expected_tiles = {output_directory / "c/3/1", output_directory / "c/1/3"}
    assert list_rewritten_tiles(output_directory, mtimes) == expected_tiles
    assert read_tile_mtimes(output_directory).keys() == mtimes.keys()
    assert np.array_equal(jetray.open_matrix(output_directory)[40:70, 7], expected[40:70, 7])

    assert "result with different settings: metric." in run_emd_command(*arguments).stderr
    tile_path = output_directory / "c/0/0"
    tile_path.write_bytes(b"\1" + tile_path.read_bytes()[1:])
    with pytest.raises(ValueError, match="checksum"):
        jetray.open_matrix(output_directory)[0, 0]


@pytest.mark.ray
def test_emd_applies_options_to_both_sets(top_path, qcd_path, output_directory):
    options = ["--rotate", "--reflect", "--radius", 0.5, "--beta", 2, "--float32", "--jets", 50]
    options += ["--actors", 1]
    run_emd_command(top_path, "--against", qcd_path, "--out", output_directory, *options)
    row_jets = jetray.prepare(jetray.read(top_path)[:50], radius=0.5)
    column_jets = jetray.prepare(jetray.read(qcd_path)[:50], radius=0.5)
    expected = jetray.emds(row_jets, column_jets, beta=2).astype(np.float32)
    assert np.array_equal(jetray.open_matrix(output_directory), expected)


@pytest.mark.ray
def test_emd_writes_nearest_neighbours(top_path, output_directory):
    run_emd_command(top_path, "--out", output_directory, "--neighbours", 4, "--norm", "--no-centre")
    actual = jetray.open_matrix(output_directory)
    matrix = jetray.emds(jetray.read(top_path), norm=True, centre=False)
    assert np.array_equal(actual["indices"], np.argsort(matrix)[:, 1:5])
    assert np.array_equal(actual["distances"], np.sort(matrix)[:, 1:5])


@pytest.mark.parametrize("cuts", [{}, {"min_pt": 200}])
def test_jet_set_reads_each_file_once(top_path, qcd_path, cuts, monkeypatch):
    paths = [top_path, qcd_path]
    expected = jetray.read(paths, **cuts)[:-1]
    iterate_jets = JetReader.iterate_jets
    calls = []

    def record_call(*arguments, **keywords):
        calls.append(arguments)
        return iterate_jets(*arguments, **keywords)

    monkeypatch.setattr(JetReader, "iterate_jets", record_call)
    jet_set = JetSet(find_files(paths), ReadOptions(**cuts), len(expected), Counter())
    assert jet_set.jet_count == len(expected)
    actual = jet_set.load_jets(Metric(), PreprocessingSteps())
    assert actual.identifiers["id"].to_pylist() == expected.id.tolist()
    assert len(calls) == len(paths)


def test_emd_rejects_invalid_input_before_starting_ray_or_writing(
    top_path, qcd_path, output_directory, tmp_path, monkeypatch
):
    def get_error(*arguments):
        return run_emd_command(top_path, *arguments, "--out", output_directory).stderr

    monkeypatch.setattr(session, "open_ray_session", lambda *_: pytest.fail("Ray was started"))
    assert f"In {qcd_path}: Jet 0 has a total weight of zero" in get_error(qcd_path, "--norm")
    assert "R must be a positive number" in get_error("-R", 0)
    assert "the 100 other jets" in get_error("--neighbours", 101)
    assert "is not empty" in run_emd_command(top_path, "--out", tmp_path).stderr
    disk_usage = shutil.disk_usage(tmp_path)._replace(free=50_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk_usage)
    assert "needs 100.4 kB" in get_error()
    assert sorted(tmp_path.iterdir()) == [qcd_path, top_path]


def test_emd_rejects_jets_against_whole_events(top_path, output_directory, tmp_path):
    events_path = tmp_path / "events.parquet"
    momenta = {"pt": [[50.0, 50.0]], "eta": [[0.0, 0.0]], "phi": [[0.0, np.pi]]}
    pq.write_table(pa.table(momenta), events_path)
    result = run_emd_command(top_path, "--against", events_path, "--out", output_directory)
    assert "the other whole events" in " ".join(result.stderr.split())


@pytest.mark.process
def test_emd_resumes_after_sigkill(output_directory):
    command = [*EMD_COMMAND, BUNDLED_SAMPLE, "--jets", "900", "--out", output_directory]
    with psutil.Popen(command) as job:
        while len(read_tile_mtimes(output_directory)) < 20 and job.poll() is None:
            time.sleep(0.02)
        for process in [job, *job.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
    with pytest.raises(jetray.JetrayError, match="unfinished"):
        jetray.open_matrix(output_directory)

    mtimes = read_tile_mtimes(output_directory)
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    assert "pairs to do: about 0:00:" in result.stderr
    assert len(list_rewritten_tiles(output_directory, mtimes)) <= os.cpu_count()
    expected = jetray.emds(centre_jets(jetray.read(BUNDLED_SAMPLE)[:900]))
    assert np.array_equal(jetray.open_matrix(output_directory), expected)


@pytest.mark.process
@pytest.mark.slow
def test_emd_reads_and_writes_s3(top_path):
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    credentials = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
    environment = os.environ | {key.upper(): value for key, value in credentials.items()}
    environment |= {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_REGION": "us-east-1",
    }
    command = [*EMD_COMMAND, "s3://jets/in/*.root", "--jets", "40", "--out", "s3://jets/out"]
    read_script = "import jetray; print(jetray.open_matrix('s3://jets/out')[:].tolist())"
    try:
        s3 = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **credentials)
        s3.create_bucket(Bucket="jets")
        s3.put_object(Bucket="jets", Key="in/top.root", Body=top_path.read_bytes())
        subprocess.run(command, env=environment, check=True)
        output = subprocess.check_output([sys.executable, "-c", read_script], env=environment)
    finally:
        server.stop()
    expected = jetray.emds(centre_jets(jetray.read(top_path)[:40]))
    assert np.array_equal(json.loads(output), expected)
