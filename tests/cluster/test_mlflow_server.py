"""The command `jetray mlflow-server`."""

import gzip
import os
import signal
import socket
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from jetray.cli import app
from tests.cluster.programs import find_free_port, is_listening, wait_until

JETRAY_PATH = Path(sys.executable).with_name("jetray")


def build_arguments(directory, port):
    return ["mlflow-server", str(directory), "--port", str(port)]


def capture_error(directory, port):
    """Run the command in this process, assert that it fails, and return its stderr."""
    result = CliRunner().invoke(app, build_arguments(directory, port), catch_exceptions=False)
    assert result.exit_code == 1
    return result.stderr


@contextmanager
def run_server(directory, state_directory):
    """Yield the command's process and a client. Assert that MLflow listens only on loopback."""
    from mlflow import MlflowClient

    port = find_free_port()
    environment = os.environ | {"XDG_STATE_HOME": str(state_directory)}
    with psutil.Popen([JETRAY_PATH, *build_arguments(directory, port)], env=environment) as server:
        try:
            wait_until(lambda: is_listening(port) or server.poll() is not None)
            assert server.poll() is None
            listening_addresses = {
                connection.laddr
                for process in server.children(recursive=True)
                for connection in process.net_connections()
                if connection.status == "LISTEN"
            }
            assert listening_addresses == {("127.0.0.1", port)}
            yield server, MlflowClient(f"http://127.0.0.1:{port}")
        finally:
            if server.poll() is None:
                server.kill()
            wait_until(lambda: not is_listening(port))  # MLflow must exit with its supervisor


def test_server_rejects_invalid_directory_and_busy_port(tmp_path):
    file_path = tmp_path / "file"
    file_path.touch()
    assert f"Error: Cannot write to {file_path}" in capture_error(file_path, find_free_port())
    assert "must be a path or an s3:// URI" in capture_error("gs://records", find_free_port())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "is not free" in capture_error(tmp_path, listener.getsockname()[1])


def test_server_that_ignores_sigterm_exits_when_supervisor_is_killed():
    program = textwrap.dedent("""
        from jetray.tracking.server import _run_server
        with _run_server(["sh", "-c", "trap '' TERM; sleep 600 & echo started; wait"]) as server:
            server.wait()
    """)
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as supervisor:
        assert supervisor.stdout.readline() == b"started\n"
        supervisor.kill()
        # The pipe closes only once the server and its child, which inherit it, have exited.
        assert supervisor.communicate(timeout=60) == (b"", None)


@pytest.mark.slow
@pytest.mark.process
def test_server_restores_records_from_s3_on_new_disk(aws_session, tmp_path, monkeypatch):
    store_uri = "s3://records/mlflow"
    bucket = aws_session.resource("s3").Bucket("records")
    bucket.create()

    def is_in_latest_snapshot(text):
        objects = bucket.objects.filter(Prefix="mlflow/snapshots/")
        snapshots = [item for item in objects if item.size]
        return snapshots and text in gzip.decompress(snapshots[-1].get()["Body"].read())

    with run_server(store_uri, tmp_path / "first") as (server, client):
        run_id = client.create_run(client.create_experiment("study")).info.run_id
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "first"))
        second_command = [JETRAY_PATH, *build_arguments(store_uri, find_free_port())]
        assert b"already" in subprocess.run(second_command, capture_output=True, timeout=60).stderr
        client.log_text(run_id, "<p>report</p>", "report.html")
        client.log_metric(run_id, "top.optimum.auc", 0.995)
        wait_until(lambda: is_in_latest_snapshot(b"top.optimum.auc"), timeout_seconds=20)
        server.kill()

    with run_server(store_uri, tmp_path / "second") as (server, client):
        assert client.get_run(run_id).data.metrics == {"top.optimum.auc": 0.995}
        report_path = client.download_artifacts(run_id, "report.html", str(tmp_path))
        assert Path(report_path).read_text() == "<p>report</p>"
        client.set_tag(run_id, "comment", "set before SIGTERM")
        server.terminate()
        assert server.wait(60) == 0
        assert is_in_latest_snapshot(b"set before SIGTERM")

    command = [JETRAY_PATH, *build_arguments("s3://missing/mlflow", find_free_port())]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: Cannot write to s3://missing/mlflow")


@pytest.mark.slow
@pytest.mark.process
def test_server_retries_failed_save_and_saves_nothing_after_reads(tmp_path, capfd):
    directory = tmp_path / "my records"
    snapshot_directory = directory / "snapshots"
    with run_server(directory, tmp_path / "first") as (server, client):
        run_id = client.create_run("0").info.run_id
        client.log_text(run_id, "text", "note.txt")
        wait_until(lambda: any(snapshot_directory.glob("*.gz")))
        moved_directory = snapshot_directory.rename(tmp_path / "moved")
        snapshot_directory.symlink_to(tmp_path / "unmounted")
        client.set_tag(run_id, "comment", "set during outage")
        wait_until(lambda: f"Cannot save to {snapshot_directory}" in capfd.readouterr().err)
        snapshot_directory.unlink()
        moved_directory.rename(snapshot_directory)
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0
    assert [path.read_text() for path in directory.rglob("note.txt")] == ["text"]

    snapshot_paths = set(snapshot_directory.iterdir())
    with run_server(directory, tmp_path / "second") as (server, client):
        assert client.get_run(run_id).data.tags["comment"] == "set during outage"
        server.terminate()
        assert server.wait(60) == 0
    assert set(snapshot_directory.iterdir()) == snapshot_paths
