import hashlib
import io
import re
import shutil
import socket
import tarfile
import time
from itertools import cycle, repeat
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest
from typer.testing import CliRunner

import jetray
from jetray.cli import app
from jetray.data.datasets import http_transfer
from jetray.data.datasets.catalogue import DATA_SETS
from jetray.data.datasets.http_transfer import MAX_HEAD_RETRIES, MAX_RETRIES
from tests.server import Disconnect, Fault, serve_files

CONTENT = np.random.default_rng(0).bytes(3 * 2**20)


def compute_md5(content):
    return hashlib.md5(content).hexdigest()


def create_tar(members):
    """Return an archive of `members` by name: bytes for a file, or a str for a link's target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type = tarfile.SYMTYPE
                info.linkname = content
                content = b""
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    """The durations that urllib3 would sleep for, in seconds."""
    delays = []
    clock = SimpleNamespace(sleep=delays.append, time=time.time)
    monkeypatch.setattr("urllib3.util.retry.time", clock)
    return delays


@pytest.fixture
def server():
    with serve_files({}) as server:
        yield server


@pytest.fixture
def publish_dataset(server, monkeypatch):
    """Return a function that serves `contents` at a data set's paths and patches its checksums."""

    def publish_files(name, *contents):
        files = []
        for file, content in zip(DATA_SETS[name].files, contents, strict=False):
            server.files[urlsplit(file.url).path] = content
            files.append(file._replace(md5=compute_md5(content), size=None))
        monkeypatch.setitem(DATA_SETS, name, DATA_SETS[name]._replace(files=tuple(files)))

    return publish_files


@pytest.fixture
def run_download(server, tmp_path):
    def invoke_download(name, *options):
        arguments = ["download", name, "--out", str(tmp_path / "out"), "--mirror", server.url]
        return CliRunner().invoke(app, [*arguments, *options], catch_exceptions=False)

    return invoke_download


def read_visible_files(directory):
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(directory / "out")): path.read_bytes() for path in paths}


def get_range_headers(server):
    return [headers["Range"] for method, headers in server.requests if method == "GET"]


def test_download_skips_installed_file(publish_dataset, run_download, server, tmp_path):
    publish_dataset("jetclass-example", CONTENT)
    assert "1 file, 3.1 MB" in run_download("jetclass-example").stderr
    assert "Already there: 1 of 1" in run_download("JetClass_example").stderr
    assert read_visible_files(tmp_path) == {"JetClass_example_100k.root": CONTENT}
    assert server.body_sizes == [len(CONTENT)]


def test_download_extracts_archives_into_split_directories(
    publish_dataset, run_download, server, tmp_path
):
    archives = (
        {"val_5M/a.root": b"a"},
        {"test_20M/b.root": b"b"},
        {"c.root": b"c"},
        {"d.root": b"d"},
    )
    publish_dataset("jetclass", *map(create_tar, archives))
    assert run_download("jetclass", "--parts", "3").exit_code == 0
    expected = {"val_5M/a.root": b"a", "test_20M/b.root": b"b", "train_100M/c.root": b"c"}
    assert read_visible_files(tmp_path) == expected
    (tmp_path / "out/val_5M/a.root").unlink()
    assert "Already there: 2 of 4" in run_download("jetclass").stderr
    assert read_visible_files(tmp_path) == expected | {"train_100M/d.root": b"d"}
    assert not list(tmp_path.rglob("*.part"))


@pytest.mark.parametrize("member", [{"../../evil": b"x"}, {"/evil": b"x"}, {"link": "../.."}])
def test_download_rejects_unsafe_archive(publish_dataset, run_download, tmp_path, member):
    publish_dataset("jetclass-val", create_tar({"a.root": b"a"} | member))
    assert "unsafe to unpack" in run_download("jetclass-val").stderr
    assert read_visible_files(tmp_path) == {}


def test_catalogue_pins_every_mod_checksum():
    files = DATA_SETS["mod"].files
    assert [file.name for file in files] == [
        f"CMS_Jet300_pT375-infGeV_{index}_compressed.h5" for index in range(18)
    ]
    assert len({file.md5 for file in files if re.fullmatch("[0-9a-f]{32}", file.md5)}) == 18
    assert files[0].md5 == "f1d2d4013e1e0026b4f8cc84b9d5f944"


def test_download_rejects_wrong_checksum(publish_dataset, run_download, server, tmp_path):
    publish_dataset("mod", b"first", b"second")
    second_file = DATA_SETS["mod"].files[1]
    server.files[urlsplit(second_file.url).path] = b"other"
    assert (
        f"MD5 {compute_md5(b'other')}, not {compute_md5(b'second')}" in run_download("mod").stderr
    )
    assert list(read_visible_files(tmp_path).values()) == [b"first"]


def test_download_sends_user_agent_with_every_request(publish_dataset, run_download, server):
    publish_dataset("jetclass-example", CONTENT)
    server.faults = iter([Fault(status=503), Fault(body_bytes=2**20)])
    assert run_download("jetclass-example").exit_code == 0
    actual = [headers["User-Agent"] for _, headers in server.requests]
    assert actual == [f"jetray/{jetray.__version__}"] * 4


def test_read_sends_user_agent(server):
    server.files["/jets.csv"] = b"jet,pt,eta,phi\n0,100,0.1,0.2\n0,50,0.2,0.3\n"
    assert len(jetray.read(f"{server.url}/jets.csv", jets="whole")) == 1
    actual = {headers["User-Agent"] for _, headers in server.requests}
    assert actual == {f"jetray/{jetray.__version__}"}


def test_download_obeys_retry_after(publish_dataset, run_download, server, tmp_path, delays):
    publish_dataset("jetclass-example", CONTENT)
    server.head_faults = iter([Fault(status=429, retry_after="7")])
    server.faults = iter([Fault(status=429, retry_after="90")])
    stderr = run_download("jetclass-example").stderr
    assert "1 file, 3.1 MB" in stderr
    assert "Request failed: HTTP 429. Retrying in 90 s." in stderr
    assert delays == [7, 90]
    assert list(read_visible_files(tmp_path).values()) == [CONTENT]


@pytest.mark.parametrize(
    "fault",
    [
        *(Fault(status=status) for status in (429, 500, 502, 503, 504)),
        *(Fault(disconnect=disconnect) for disconnect in Disconnect),
        *(Fault(body_bytes=0, disconnect=disconnect) for disconnect in Disconnect),
    ],
    ids=repr,
)
def test_download_retries_with_backoff(
    publish_dataset, run_download, server, tmp_path, monkeypatch, delays, fault
):
    if fault.disconnect is Disconnect.STALL:
        monkeypatch.setattr(http_transfer, "TIMEOUT_SECONDS", 3)
    publish_dataset("jetclass-example", CONTENT)
    server.faults = repeat(fault, 3)
    stderr = run_download("jetclass-example").stderr
    assert re.findall(r"Retrying in (\d+) s", stderr) == ["0", "4", "8"]
    assert delays == [4, 8]
    assert list(read_visible_files(tmp_path).values()) == [CONTENT]


@pytest.mark.parametrize("status", [403, 404])
def test_download_does_not_retry_client_error(publish_dataset, run_download, server, status):
    publish_dataset("jetclass-example", CONTENT)
    server.faults = repeat(Fault(status=status))
    result = run_download("jetclass-example")
    assert result.exit_code == 1
    assert f"JetClass_example_100k.root: HTTP {status}" in result.stderr
    assert get_range_headers(server) == [None]


def test_download_stops_after_max_retries(publish_dataset, run_download, server, delays):
    publish_dataset("jetclass-example", CONTENT)
    server.faults = cycle(
        [Fault(status=503), Fault(body_bytes=0)]
    )  # both use the same retry budget
    result = run_download("jetclass-example")
    assert result.exit_code == 1
    assert "JetClass_example_100k.root: HTTP 503 Service Unavailable." in result.stderr
    assert len(get_range_headers(server)) == 1 + MAX_RETRIES
    assert delays == [4, 8, 16, 32, 64, 120, 120, 120, 120]


def test_download_stops_at_first_file_if_host_is_unreachable(run_download):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = run_download("mod", "--mirror", f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert result.exit_code == 1
    assert result.stderr.count("Connection refused. Retrying") == MAX_HEAD_RETRIES


@pytest.mark.parametrize("has_content_length", [True, False])
def test_download_resets_retry_budget_after_progress(
    publish_dataset, run_download, server, tmp_path, has_content_length
):
    publish_dataset("jetclass-example", CONTENT)
    server.faults = repeat(Fault(body_bytes=2**17, has_content_length=has_content_length))
    assert run_download("jetclass-example").exit_code == 0
    offsets = range(2**17, len(CONTENT), 2**17)
    assert len(offsets) > MAX_RETRIES
    assert get_range_headers(server) == [None, *(f"bytes={offset}-" for offset in offsets)]
    assert list(read_visible_files(tmp_path).values()) == [CONTENT]


def test_download_bounds_retries_if_server_ignores_ranges(
    publish_dataset, run_download, server, tmp_path
):
    publish_dataset("jetclass-example", CONTENT)
    server.answers_ranges = False
    server.faults = (Fault(body_bytes=2**16 * index) for index in range(1, 40))
    assert "Error: Cannot fetch" in run_download("jetclass-example").stderr
    assert len(server.body_sizes) == 1 + MAX_RETRIES
    assert read_visible_files(tmp_path) == {}


@pytest.mark.parametrize("has_size", [True, False])
@pytest.mark.parametrize("answers_ranges", [True, False])
def test_download_resumes_in_next_command(
    publish_dataset, run_download, server, tmp_path, answers_ranges, has_size
):
    publish_dataset("jetclass-example", CONTENT)
    server.answers_ranges = answers_ranges
    if not has_size:
        server.head_faults = repeat(Fault(status=405))
    server.faults = iter([Fault(body_bytes=2**21), Fault(status=403)])
    assert "Error: Cannot fetch" in run_download("jetclass-example").stderr
    assert read_visible_files(tmp_path) == {}
    assert run_download("jetclass-example").exit_code == 0
    assert list(read_visible_files(tmp_path).values()) == [CONTENT]
    assert server.body_sizes == [2**21, 2**20 if answers_ranges else len(CONTENT)]


@pytest.mark.parametrize(
    "page", [Fault(page_type="text/html", has_content_length=False), Fault(page_type="text/plain")]
)
def test_download_keeps_partial_file_after_error_page_with_status_200(
    publish_dataset, run_download, server, tmp_path, page
):
    publish_dataset("jetclass-example", CONTENT)
    server.faults = iter([Fault(body_bytes=2**21), page])
    assert run_download("jetclass-example").exit_code == 0
    assert (tmp_path / "out/JetClass_example_100k.root").read_bytes() == CONTENT
    assert server.body_sizes == [2**21, len(CONTENT) - 2**21]


def test_download_accepts_complete_partial_file_of_unknown_size(
    publish_dataset, run_download, server, tmp_path
):
    publish_dataset("jetclass-example", CONTENT)
    server.head_faults = repeat(Fault(status=405))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.JetClass_example_100k.root.part").write_bytes(CONTENT)
    assert run_download("jetclass-example").exit_code == 0
    assert (list(read_visible_files(tmp_path).values()), server.body_sizes) == ([CONTENT], [])


def test_download_never_overwrites_existing_file(publish_dataset, run_download, server, tmp_path):
    publish_dataset("jetclass-example", CONTENT)
    publish_dataset("jetclass-val", create_tar({"a.root": b"a"}))
    existing_files = {"JetClass_example_100k.root": b"mine", "val_5M/a.root": b"b"}
    (tmp_path / "out/val_5M").mkdir(parents=True)
    for name, content in existing_files.items():
        (tmp_path / "out" / name).write_bytes(content)
    for name in ("jetclass-example", "jetclass-val"):
        assert "is not the published file" in run_download(name).stderr
    assert read_visible_files(tmp_path) == existing_files
    (tmp_path / "out/JetClass_example_100k.root").write_bytes(CONTENT)
    assert run_download("jetclass-example").exit_code == 0
    assert len(server.body_sizes) == 1


def test_download_checks_disk_space_before_transfer(
    publish_dataset, run_download, server, monkeypatch
):
    publish_dataset("jetclass-example", CONTENT)
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "This needs 3.1 MB" in run_download("jetclass-example").stderr
    assert server.body_sizes == []
