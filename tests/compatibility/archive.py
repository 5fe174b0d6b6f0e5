"""The layout of a fixture archive, shared by the generator and the tests."""

import lzma
import tarfile
from pathlib import Path

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
FIRST_ARCHIVE_PATH = FIXTURE_DIRECTORY / "jetray-0.1.0.tar.xz"
EXPECTED_VALUES_FILE = "expected.json"
# Stage keys contain the modification times of source files, so the archive must preserve them.
MODIFICATION_TIME = 1_700_000_000
# Logs and MLflow's records contain absolute paths. No job needs them to open or resume an output.
EXCLUDED_NAMES = {"ray.log", "mlflow.db", "mlflow-artifacts", ".mlflow-receipts"}


def build_fsspec_config(root_directory):
    """Return the options with which fsspec resolves `dir://NAME` to `root_directory / NAME`.

    jetray makes local input paths absolute and hashes them into stage keys, but stores a URI as
    it is. Outputs computed from `dir://` inputs are therefore valid in any directory.
    """
    return {"path": str(root_directory), "target_protocol": "file"}


def write_archive(root_directory, archive_path):
    """Archive the files below `root_directory`, unmodified and without owners."""
    archive_path.parent.mkdir(exist_ok=True)
    with tarfile.open(archive_path, "w:xz", preset=7 | lzma.PRESET_EXTREME) as archive:
        for path in sorted(root_directory.rglob("*")):
            relative_path = path.relative_to(root_directory)
            if path.is_file() and EXCLUDED_NAMES.isdisjoint(relative_path.parts):
                member = tarfile.TarInfo(relative_path.as_posix())
                member.size = path.stat().st_size
                member.mtime = MODIFICATION_TIME
                with path.open("rb") as file:
                    archive.addfile(member, file)


def extract_archive(archive_path, root_directory):
    with tarfile.open(archive_path) as archive:
        archive.extractall(root_directory, filter="data")
