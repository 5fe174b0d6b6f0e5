"""Reopening stages with corrupt artifacts, so that the tasks that wrote them run again."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from jetray.console import get_logger
from jetray.errors import JetrayError
from jetray.storage.directory import REPAIR_MARKER, STAGES_DIRECTORY, Directory, is_stage_name
from jetray.storage.stage import (
    IO_THREAD_COUNT,
    MANIFEST_FILE,
    Artifact,
    ArtifactRecord,
    Stage,
    get_commit_path,
)

logger = get_logger(__name__)


def repair_marked_stages(job_directory: Directory) -> None:
    """If a reader has written the `REPAIR_MARKER`, verify all stages: faults come in groups."""
    stages_directory = job_directory / STAGES_DIRECTORY
    if not stages_directory.contains(REPAIR_MARKER):
        return
    logger.info("An earlier job found a corrupt file here. Verifying every stage")
    for name in stages_directory.list_names():
        if is_stage_name(name) and _remove_invalid_records(Stage(stages_directory / name)):
            logger.info(f"  {name} has lost files, and is no longer finished.")
    stages_directory.remove(REPAIR_MARKER)


def _remove_invalid_records(stage: Stage) -> bool:
    """Remove the manifest and commits that are unreadable or list a corrupt artifact.

    Returns whether any was removed.
    """
    paths = [MANIFEST_FILE] if stage.is_finished else []
    paths += map(get_commit_path, stage.list_committed_tasks())
    with ThreadPoolExecutor(IO_THREAD_COUNT) as executor:
        contents = executor.map(partial(_read_artifact_records, stage.directory), paths)
        records_by_path = dict(zip(paths, contents, strict=True))
        artifacts = {
            record["name"]: Artifact.from_record(stage.directory, record)
            for records in records_by_path.values()
            for record in records or ()
        }
        checks = executor.map(_has_valid_checksum, artifacts.values())
        is_valid = dict(zip(artifacts, checks, strict=True))
    invalid_paths = [
        path
        for path, records in records_by_path.items()
        if records is None or not all(is_valid[record["name"]] for record in records)
    ]
    has_lost_artifacts = any(records_by_path[path] for path in invalid_paths)
    for path in invalid_paths:
        stage.directory.remove(path)
    if has_lost_artifacts:  # training must pass the step of a lost snapshot again
        for path in stage.list_checkpoint_paths():
            stage.directory.remove(path)
    return bool(invalid_paths)


def _read_artifact_records(directory: Directory, path: str) -> list[ArtifactRecord] | None:
    """Return the records in a manifest or a commit, or None if it is unreadable."""
    try:
        return directory.read_json(path).get("files", [])
    except JetrayError:
        return None


def _has_valid_checksum(artifact: Artifact) -> bool:
    try:
        artifact.read()
    except JetrayError:
        return False
    return True
