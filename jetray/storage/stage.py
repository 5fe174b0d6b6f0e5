"""Stages: directories of artifacts, named by a hash of their settings and inputs."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypedDict, cast

from jetray.errors import JetrayError
from jetray.storage.directory import STAGES_DIRECTORY, Directory, Json, compute_digest, compute_key

MANIFEST_FILE = "manifest.json"
COMMITS_DIRECTORY = "parts"  # also holds the checkpoints and status of a training stage
IO_THREAD_COUNT = 16  # for many small requests to an object store
_CHECKPOINT_NAME_PATTERN = re.compile(r"checkpoint-\d{12}\.safetensors")


class ArtifactRecord(TypedDict):
    """An `Artifact` as a manifest or a commit stores it."""

    name: str
    digest: str
    facts: Json  # `Artifact.metadata`


class Manifest(TypedDict):
    """The content of manifest.json."""

    recipe: Json  # `Stage.cache_key_inputs`
    summary: Json  # its keys depend on the stage
    files: list[ArtifactRecord]


@dataclass(frozen=True)
class Artifact:
    """A file of a stage, with the digest of its content and metadata to select it by."""

    directory: Directory
    name: str
    digest: str
    metadata: Json

    @classmethod
    def from_record(cls, directory: Directory, record: ArtifactRecord) -> Artifact:
        return cls(directory, record["name"], record["digest"], record["facts"])

    @property
    def uri(self) -> str:
        return f"{self.directory}/{self.name}"

    @property
    def stage(self) -> Stage:
        return Stage(self.directory)

    def read(self) -> bytes:
        """Return the content. Raises `CorruptArtifactError` if it does not match the digest."""
        try:
            content = self.directory.read(self.name)
        except FileNotFoundError:
            raise self.directory.report_corruption(self.name, is_missing=True) from None
        if compute_digest(content) != self.digest:
            raise self.directory.report_corruption(self.name)
        return content


class Stage:
    """The output directory of one cacheable computation.

    Each task commits its artifacts separately, so an interrupted stage resumes, and a corrupt
    artifact is recomputed alone. The manifest is written last, and marks the stage as finished.
    """

    def __init__(self, directory: Directory, cache_key_inputs: Json | None = None) -> None:
        self.directory = directory
        self.cache_key_inputs = cache_key_inputs or {}

    @classmethod
    def from_inputs(
        cls,
        job_directory: Directory,
        name: str,
        version: int,
        settings: object,
        inputs: Iterable[Artifact] = (),
    ) -> Stage:
        """Return the stage that the algorithm `version` computes from `settings` and `inputs`."""
        inputs_key = compute_key([artifact.digest for artifact in inputs])
        cache_key_inputs = {"version": version, "settings": settings, "inputs": inputs_key}
        stage_name = f"{name}-{compute_key(cache_key_inputs)}"
        return cls(job_directory / STAGES_DIRECTORY / stage_name, cache_key_inputs)

    @property
    def name(self) -> str:
        return self.directory.name

    @property
    def is_finished(self) -> bool:
        is_manifest_cached = "manifest" in vars(self)
        return is_manifest_cached or self.directory.contains(MANIFEST_FILE)

    @cached_property
    def manifest(self) -> Manifest:
        return cast(Manifest, self.directory.read_json(MANIFEST_FILE))

    @property
    def summary(self) -> Json:
        return self.manifest["summary"]

    def require_finished(self) -> None:
        if not self.is_finished:
            raise JetrayError(f"{self.directory} is missing. Run the study again to recompute it.")

    def list_artifacts(self, **metadata: object) -> list[Artifact]:
        """Return the finished stage's artifacts that have this `metadata`, in a fixed order."""
        return [
            Artifact.from_record(self.directory, record)
            for record in self.manifest["files"]
            if metadata.items() <= record["facts"].items()
        ]

    def read_json_by_class(self, **metadata: object) -> dict[str, Any]:
        """Return the JSON artifacts that have this `metadata`, by their `jet_class`."""
        return {
            artifact.metadata["jet_class"]: json.loads(artifact.read())
            for artifact in self.list_artifacts(**metadata)
        }

    def write_artifact(self, name: str, content: bytes, **metadata: object) -> ArtifactRecord:
        """Write one file, and return its record for `commit_task` or `write_manifest`."""
        self.directory.write(name, content)
        return {"name": name, "digest": compute_digest(content), "facts": metadata}

    def write_json_artifact(
        self, name: str, value: Mapping[str, object], **metadata: object
    ) -> ArtifactRecord:
        return self.write_artifact(name, json.dumps(value, allow_nan=False).encode(), **metadata)

    def commit_task(self, task_name: str, records: list[ArtifactRecord], **summary: object) -> None:
        """Record that the task has finished, and has written these artifacts."""
        self.directory.write_json(get_commit_path(task_name), {"files": records, **summary})

    def list_committed_tasks(self) -> set[str]:
        names = (self.directory / COMMITS_DIRECTORY).list_names()
        return {name.removesuffix(".json") for name in names if name.endswith(".json")}

    def read_commits(self, task_names: Iterable[str]) -> list[Json]:
        """Return the summary that each task committed, with its records under the key `files`."""
        with ThreadPoolExecutor(IO_THREAD_COUNT) as executor:
            return list(executor.map(self.directory.read_json, map(get_commit_path, task_names)))

    def list_checkpoint_paths(self) -> list[str]:
        """Return the existing results of `get_checkpoint_path`, oldest first."""
        names = (self.directory / COMMITS_DIRECTORY).list_names()
        return [
            f"{COMMITS_DIRECTORY}/{name}"
            for name in filter(_CHECKPOINT_NAME_PATTERN.fullmatch, names)
        ]

    def write_manifest(self, records: list[ArtifactRecord], **summary: object) -> None:
        """Mark the stage as finished."""
        manifest = Manifest(recipe=self.cache_key_inputs, summary=summary, files=records)
        self.directory.write_json(MANIFEST_FILE, manifest)


def get_commit_path(task_name: str) -> str:
    """Return the path of a task's commit, relative to the stage directory."""
    return f"{COMMITS_DIRECTORY}/{task_name}.json"


def get_checkpoint_path(step: int) -> str:
    """Return the path of a training checkpoint, relative to the stage directory."""
    return f"{COMMITS_DIRECTORY}/checkpoint-{step:012d}.safetensors"
