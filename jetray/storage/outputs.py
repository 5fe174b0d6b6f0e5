"""Publishing a job's outputs, such as report.html, in a directory that users also write to.

A file is replaced or removed only if its digest is one that jetray recorded when it wrote the file.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath

from jetray.console import get_logger
from jetray.errors import JetrayError
from jetray.storage.directory import STAGES_DIRECTORY, Directory
from jetray.storage.stage import Artifact, Stage

logger = get_logger(__name__)

DIGEST_RECORD = ".jetray-outputs.json"
_REPORT_STAGE_PREFIXES = ("report-", "sweep-report-")


class OutputDirectory:
    """The directory with the index file `index_name`, whose stages are in `run_directory`.

    Create it before the index is rewritten: jetray 0.1.0 kept the digests of its outputs only in
    the manifest of the report stage that the index names.
    """

    def __init__(
        self, directory: Directory, index_name: str, run_directory: Directory | None = None
    ) -> None:
        self.directory = directory
        self._digests: dict[str, str] = {}
        with suppress(FileNotFoundError, JetrayError):  # then no file counts as unmodified
            self._digests = directory.read_json(DIGEST_RECORD).get("digests", {})
        stages_directory = (run_directory or directory) / STAGES_DIRECTORY
        self._report_digests = _load_report_digests(directory, index_name, stages_directory)

    def publish(self, report: Stage) -> list[str]:
        """Copy the files of `report`, remove obsolete ones, and return the names of the files."""
        names = [file.name for file in report.list_artifacts()]
        for file in report.list_artifacts():
            self._copy_file(file)
        for name in {*self._digests, *self._report_digests} - set(names):
            if _is_in_subdirectory(name):  # figures and trials, whose names depend on the settings
                if self._is_unmodified(name):
                    self.directory.remove(name)
                self._digests.pop(name, None)
        self._save_digests()
        return names

    @contextmanager
    def replace_file(self, name: str) -> Iterator[None]:
        """Let the block write `name`, a file that is in no stage, and record its digest."""
        self._back_up_if_modified(name)
        yield
        if file_digest := self.directory.compute_file_digest(name):
            self._digests[name] = file_digest
        self._save_digests()

    def _copy_file(self, file: Artifact) -> None:
        name = file.name
        if self.directory.compute_file_digest(name) != file.digest:
            # Users edit a config for their next run, so it must stay at its path.
            if name.endswith(".yaml") and self._is_modified(name):
                logger.warning(
                    f"  Kept the edited {self.directory}/{name}. Settings in use: {file.uri}"
                )
                self._digests.pop(name, None)
                return
            content = file.read()
            self._back_up_if_modified(name)
            self.directory.write(name, content)
        self._digests[name] = file.digest

    def _back_up_if_modified(self, name: str) -> None:
        if self._is_modified(name):
            backup_name = self.directory.move_to_backup(name)
            logger.warning(
                f"  Moved {self.directory}/{name} to {backup_name}, as it may contain your edits."
            )

    def _is_modified(self, name: str) -> bool:
        return self.directory.contains(name) and not self._is_unmodified(name)

    def _is_unmodified(self, name: str) -> bool:
        if self.directory.is_symlink(name):
            return False
        actual = self.directory.compute_file_digest(name)
        recorded = (self._digests.get(name), self._report_digests.get(name))
        return actual is not None and actual in recorded

    def _save_digests(self) -> None:
        self.directory.write_json(DIGEST_RECORD, {"digests": self._digests})


def _load_report_digests(
    directory: Directory, index_name: str, stages_directory: Directory
) -> dict[str, str]:
    """Return the digests of the last published report, or none if its stage is missing."""
    stage_names = directory.read_json(index_name).get("stages", [])
    if isinstance(stage_names, dict):  # a study lists its stages by role
        stage_names = stage_names.get("report", [])
    for stage_name in stage_names:
        if stage_name.startswith(_REPORT_STAGE_PREFIXES):
            with suppress(FileNotFoundError, JetrayError):
                files = Stage(stages_directory / stage_name).list_artifacts()
                return {file.name: file.digest for file in files}
    return {}


def _is_in_subdirectory(name: str) -> bool:
    path = PurePosixPath(name)
    return len(path.parts) > 1 and not path.is_absolute() and ".." not in path.parts
