"""The fixture archives are complete, small, and independent of the machine that wrote them."""

import re
import tarfile

import pytest

from tests.compatibility.helpers import assert_digests_valid, read_json
from tests.compatibility.text_search import ABSOLUTE_PATH_PATTERN, search_archive

MAX_ARCHIVE_BYTES = 1_000_000


def test_archive_is_small(archive_path):
    assert archive_path.stat().st_size < MAX_ARCHIVE_BYTES


def test_archive_members_are_relative_files_without_owner(archive_path):
    with tarfile.open(archive_path) as archive:
        for member in archive:
            assert member.isfile(), member.name
            assert not member.name.startswith("/")
            assert (member.uname, member.gname, member.uid, member.gid) == ("", "", 0, 0)


def test_archive_contains_no_absolute_path(archive_path):
    assert search_archive(archive_path, ABSOLUTE_PATH_PATTERN) == {}


def test_archive_contains_no_file_that_records_host_names(archive_path):
    """The generator, which knows the host name, also searches every member for it."""
    with tarfile.open(archive_path) as archive:
        for name in archive.getnames():
            assert not re.search(r"\.lease-|\.log|\.ray/|mlflow", name), name


def test_manifest_digests_are_valid(root_directory):
    assert_digests_valid(root_directory)


@pytest.mark.parametrize(
    "index_path", ["run/run.json", "run/sweeps/variants/sweep.json", "exploration/explore.json"]
)
def test_indexed_outputs_exist(root_directory, index_path):
    output_names = read_json(root_directory / index_path)["outputs"]
    assert "results.json" in output_names
    for name in output_names:
        assert ((root_directory / index_path).parent / name).is_file()
