"""Checking that a node has the driver's jetray, and sees its run directory and its input files."""

import socket
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

from jetray.data.files import SourceFile
from jetray.errors import JetrayError
from jetray.runtime.node_tasks import submit_to_node
from jetray.storage.directory import Directory, compute_digest, resolve_filesystem

DRIVER_MARKER_FILE = "driver"
_LIBRARIES = ("numba", "numpy", "pyarrow", "torch", "uproot")  # those that affect stored results
_MAX_OPENED_FILES = 16
_SOFTWARE_HINT = "Install the same jetray on every node, with `pip install -c constraints.txt .`"
_STORAGE_HINT = (
    "A cluster cannot use a path on one machine: give {} a URI such as s3://bucket/{}, or a path "
    "on a file system that every node mounts at the same location."
)
_ACCESS_HINT = "Give every node the same permissions, credentials and endpoint."

_verified_marker_uris: set[str] = set()  # of the checks that this process has passed


@dataclass(frozen=True)
class NodeCheck:
    """What the driver sees. Each process calls it before its first task, as nodes may join late."""

    software_versions: dict[str, str]
    job_directory: Directory
    marker_directory: Directory  # a new subdirectory, in which the driver wrote a file
    files: list[tuple[SourceFile, int | None]]  # some with the id that their content gives
    extra_checks: Sequence[Callable[[], None]] = ()  # each raises `JetrayError` if it fails

    @classmethod
    def from_driver(
        cls,
        job_directory: Directory,
        marker_directory: Directory,
        files: Sequence[SourceFile],
        extra_checks: Sequence[Callable[[], None]] = (),
    ) -> NodeCheck:
        """Return a check that looks up every local file, and opens one file of each directory."""
        file_by_directory = {file.uri.rpartition("/")[0]: file for file in files}
        opened_files = list(file_by_directory.values())[:_MAX_OPENED_FILES]
        checked_files: list[tuple[SourceFile, int | None]] = [
            (file, None) for file in files if "://" not in file.uri
        ]
        checked_files += [(file, file.compute_first_id()) for file in opened_files]
        return cls(
            get_software_versions(), job_directory, marker_directory, checked_files, extra_checks
        )

    def __call__(self) -> None:
        if self.marker_directory.uri in _verified_marker_uris:
            return
        require_same_software(self.software_versions)
        if message := self._check_job_directory() or self._check_input_files():
            raise JetrayError(f"The node {socket.gethostname()} {message}")
        for check in self.extra_checks:
            check()
        _verified_marker_uris.add(self.marker_directory.uri)

    def run_on_nodes(self, hostnames_by_node_id: Mapping[str, str]) -> None:
        import ray
        from ray.exceptions import RayError, RayTaskError

        references = [
            submit_to_node(self, node_id, num_cpus=0, max_calls=0)
            for node_id in hostnames_by_node_id
        ]
        for reference, hostname in zip(references, hostnames_by_node_id.values(), strict=True):
            try:
                ray.get(reference)
            except RayTaskError as error:
                if isinstance(error.cause, JetrayError):
                    raise
                cause = str(error).strip().splitlines()[-1]
                if isinstance(error.cause, OSError):
                    message = f"cannot use the data or the run directory ({cause}). {_ACCESS_HINT}"
                else:
                    message = f"cannot run this jetray ({cause}). {_SOFTWARE_HINT}"
                raise JetrayError(f"The node {hostname} {message}") from None
            except RayError:  # the node has left, and no task needs one particular node
                pass

    def _check_job_directory(self) -> str | None:
        """Return an error message, unless the directory can be read and written."""
        if DRIVER_MARKER_FILE in self.marker_directory.list_names():
            self.marker_directory.write(uuid.uuid4().hex, b"")
            return None
        is_local = self.job_directory.is_local
        hint = _STORAGE_HINT.format("--out", "runs/mine") if is_local else _ACCESS_HINT
        return f"does not see the run directory {self.job_directory}. {hint}"

    def _check_input_files(self) -> str | None:
        """Return an error message, unless each file is the same as on the driver."""
        for file, first_id in self.files:
            is_local = "://" not in file.uri
            hint = _STORAGE_HINT.format("the data", "JetClass") if is_local else _ACCESS_HINT
            filesystem, path = resolve_filesystem(file.uri)
            info = filesystem.get_file_info(path)
            if not info.is_file:
                return f"does not see {file.uri}. {hint}"
            if info.size != file.size or (
                first_id is not None and file.compute_first_id() != first_id
            ):
                return f"has another file at {file.uri}. {hint}"
        return None


def require_same_software(driver_versions: Mapping[str, str]) -> None:
    differences = [
        f"{name} {version} (here: {driver_versions[name]})"
        for name, version in get_software_versions().items()
        if version != driver_versions[name]
    ]
    if differences:
        hostname = socket.gethostname()
        raise JetrayError(f"The node {hostname} has {', '.join(differences)}. {_SOFTWARE_HINT}")


@cache
def get_software_versions() -> dict[str, str]:
    """Return the libraries' versions, and a digest of jetray's source in place of its version."""
    source_paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    source_digest = compute_digest(b"".join(path.read_bytes() for path in source_paths))
    # The suffix after "+" distinguishes CPU from GPU builds, in which nodes may differ.
    library_versions = {name: metadata.version(name).partition("+")[0] for name in _LIBRARIES}
    return {"jetray": source_digest[:8], **library_versions}
