import json

import pytest

from tests.compatibility.archive import EXPECTED_VALUES_FILE, FIXTURE_DIRECTORY
from tests.compatibility.helpers import install_archive

ARCHIVE_PATHS = sorted(FIXTURE_DIRECTORY.glob("jetray-*.tar.xz"))
assert ARCHIVE_PATHS, f"{FIXTURE_DIRECTORY} contains no fixture archive."


@pytest.fixture(params=ARCHIVE_PATHS, ids=lambda path: path.name.removesuffix(".tar.xz"))
def archive_path(request):
    return request.param


@pytest.fixture
def root_directory(archive_path, tmp_path, monkeypatch):
    """A private copy of one release's outputs, to which `dir://` URIs resolve."""
    return install_archive(archive_path, tmp_path / "fixture", monkeypatch)


@pytest.fixture
def run_directory(root_directory):
    return root_directory / "run"


@pytest.fixture
def expected_values(root_directory):
    """The values that the release read and computed from its outputs."""
    return json.loads((root_directory / EXPECTED_VALUES_FILE).read_text())
