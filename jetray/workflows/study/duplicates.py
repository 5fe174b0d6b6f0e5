"""The stage that finds copies among a study's source jets.

Tokenising writes each range's signatures, in partitions of bounded size such that copies share a
partition. Each partition is then searched on its own.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypedDict

import numpy as np

from jetray.data import duplicates
from jetray.data.duplicates import DuplicateStatus
from jetray.errors import JetrayError
from jetray.jet_classes import SPLITS
from jetray.jets import Jets
from jetray.ragged import Array
from jetray.runtime.session import Session
from jetray.runtime.tasks import StageSpec, Task
from jetray.storage.arrays import load_array, pack_array
from jetray.storage.directory import Directory, Json
from jetray.storage.stage import COMMITS_DIRECTORY, Artifact, ArtifactRecord, Stage
from jetray.workflows.study.sources import EntryRange, GroupMasks

VERSION = 1
JETS_PER_PARTITION = 1_000_000
# A class's split is refused if its copies from other splits or classes exceed both limits.
MAX_COPY_COUNT = 5
MAX_COPY_FRACTION = 0.05
_MAX_LISTED_PAIRS = 3
_SPLIT_NAMES = tuple(SPLITS)
_SIGNATURE_DTYPE = np.dtype(  # stored, with these field names
    [
        ("signature", np.float32, duplicates.SIGNATURE_SIZE),
        ("position", np.uint32),  # among the jets of the range
        ("class_index", np.uint16),
        ("split_index", np.uint8),
        ("is_owned", bool),  # False for a jet that is here only to be compared with
    ]
)


class _Match(TypedDict):
    """Removed jets with the same cause, as the metadata of a partition's artifact lists them."""

    status: int  # from `classify_duplicates`
    group: str  # "<class>/<split>"
    range_index: int
    files: list[str]  # the URIs of the copies and of their originals
    jets: int


def get_duplicates_stage(run_directory: Directory, source_key: Json) -> Stage:
    return Stage.from_inputs(run_directory, "duplicates", VERSION, source_key)


def count_partitions(ranges: Sequence[EntryRange]) -> int:
    jet_count = sum(entry_range.size for entry_range in ranges)
    return max(1, math.ceil(jet_count / JETS_PER_PARTITION))


@dataclass
class SignatureWriter:
    """Collects the signatures of one range, and commits them to the stage."""

    stage: Stage
    range_name: str
    classes: Sequence[str]
    partition_count: int
    _buffers: dict[int, list[Array]] = field(default_factory=lambda: defaultdict(list))
    _artifact_records: list[ArtifactRecord] = field(default_factory=list)
    _jet_counts: Counter[str] = field(default_factory=Counter)

    def add_chunk(self, jets: Jets, masks: GroupMasks, first_position: int) -> None:
        """Add the jets in `masks`. `first_position` is that of the first jet within the range."""
        is_identifiable = duplicates.is_identifiable(jets)
        for (class_name, split), mask in masks.items():
            self._jet_counts[f"{class_name}/{split}"] += int(mask.sum())
            indices = np.flatnonzero(mask & is_identifiable)
            if not len(indices):
                continue
            records = np.zeros(len(indices), _SIGNATURE_DTYPE)
            records["signature"] = duplicates.compute_signatures(jets[indices])
            records["position"] = first_position + indices
            records["class_index"] = self.classes.index(class_name)
            records["split_index"] = _SPLIT_NAMES.index(split)
            records = records[np.isfinite(records["signature"]).all(axis=1)]
            partitions = duplicates.assign_partitions(records["signature"], self.partition_count)
            for partition in np.unique(partitions).tolist():
                records["is_owned"] = partitions[0] == partition
                self._buffers[partition].append(records[(partitions == partition).any(axis=0)])

    def flush(self) -> None:
        for partition in sorted(self._buffers):
            content = pack_array(np.concatenate(self._buffers.pop(partition)))
            name = f"{COMMITS_DIRECTORY}/{self.range_name}-{len(self._artifact_records):05d}.npy"
            self._artifact_records.append(
                self.stage.write_artifact(name, content, partition=partition)
            )

    def commit(self) -> None:
        self.flush()
        self.stage.commit_task(self.range_name, self._artifact_records, jet_counts=self._jet_counts)


def find_duplicates(
    session: Session, stage: Stage, classes: Sequence[str], ranges: Sequence[EntryRange]
) -> None:
    """Search the signatures that all `ranges` have committed, and finish the stage."""
    commits = stage.read_commits(entry_range.name for entry_range in ranges)
    inputs: list[list[tuple[int, Artifact]]] = [[] for _ in range(count_partitions(ranges))]
    jet_counts = Counter[str]()
    for range_index, commit in enumerate(commits):
        jet_counts.update(commit["jet_counts"])
        for record in commit["files"]:
            artifact = Artifact.from_record(stage.directory, record)
            inputs[artifact.metadata["partition"]].append((range_index, artifact))
    uris = [entry_range.file.uri for entry_range in ranges]
    tasks = []
    for index, partition_inputs in enumerate(inputs):
        name = f"partition-{index:05d}"
        search = partial(_search_partition, stage, name, partition_inputs, classes, uris)
        tasks.append(Task(name, 1, search))
    summary = {"jet_counts": jet_counts, "ranges": [entry_range.name for entry_range in ranges]}
    if len(tasks) == 1:  # one partition takes less time than starting an actor
        stage.write_manifest(tasks[0].run(), **summary)
    else:
        spec = StageSpec(stage, tasks, summary, unit="partitions")
        session.run_stages("Finding duplicates", spec)
    stage.directory.remove(COMMITS_DIRECTORY)


def _search_partition(
    stage: Stage,
    name: str,
    inputs: Sequence[tuple[int, Artifact]],
    classes: Sequence[str],
    uris: Sequence[str],
) -> list[ArtifactRecord]:
    """Write the (range index, position) of each jet of one partition that must be removed."""
    if not inputs:
        return []
    chunks = [load_array(artifact) for _, artifact in inputs]
    range_indices = np.repeat([index for index, _ in inputs], list(map(len, chunks)))
    records = np.concatenate(chunks)
    del chunks
    class_indices, split_indices = records["class_index"].astype(int), records["split_index"]
    statuses, originals = duplicates.classify_duplicates(
        records["signature"], class_indices, split_indices
    )
    is_removed = (statuses != DuplicateStatus.KEPT) & records["is_owned"]
    if not is_removed.any():
        return []
    keys = np.stack(
        [statuses, class_indices, split_indices, range_indices, range_indices[originals]]
    )
    unique_keys, counts = np.unique(keys[:, is_removed], axis=1, return_counts=True)
    matches: list[_Match] = [
        {
            "status": status,
            "group": f"{classes[class_index]}/{_SPLIT_NAMES[split_index]}",
            "range_index": range_index,
            "files": [uris[range_index], uris[original_index]],
            "jets": count,
        }
        for (status, class_index, split_index, range_index, original_index), count in zip(
            unique_keys.T.tolist(), counts.tolist(), strict=True
        )
    ]
    removals = np.stack([range_indices, records["position"]])[:, is_removed].astype(np.uint32)
    return [stage.write_artifact(f"{name}.npy", pack_array(removals), matches=matches)]


def _list_matches(stage: Stage) -> list[_Match]:
    return [match for artifact in stage.list_artifacts() for match in artifact.metadata["matches"]]


def list_affected_ranges(stage: Stage) -> set[str]:
    """Return the names of the ranges that lose jets."""
    return {stage.summary["ranges"][match["range_index"]] for match in _list_matches(stage)}


def load_removed_positions(stage: Stage, range_name: str) -> Array:
    """Return the positions, among the jets of one range, of the duplicates to remove."""
    range_index = stage.summary["ranges"].index(range_name)
    positions = [np.empty(0, np.uint32)]
    for artifact in stage.list_artifacts():
        if any(match["range_index"] == range_index for match in artifact.metadata["matches"]):
            range_indices, file_positions = load_array(artifact)
            positions.append(file_positions[range_indices == range_index])
    return np.concatenate(positions)


def check_duplicate_counts(stage: Stage) -> None:
    """Raise if too many jets of one class and split are copies from other splits or classes."""
    matches_by_group = defaultdict(list)
    for match in _list_matches(stage):
        if match["status"] != DuplicateStatus.REPEATED:
            matches_by_group[match["group"]].append(match)
    for group, matches in sorted(matches_by_group.items()):
        copy_count = sum(match["jets"] for match in matches)
        jet_count = stage.summary["jet_counts"][group]
        if copy_count > max(MAX_COPY_COUNT, MAX_COPY_FRACTION * jet_count):
            class_name, _, split = group.rpartition("/")
            is_cross_class = {
                match["status"] == DuplicateStatus.ACROSS_CLASSES for match in matches
            }
            scope = " or ".join("class" if flag else "split" for flag in sorted(is_cross_class))
            raise JetrayError(
                f"{copy_count:,} of the {jet_count:,} {class_name} jets in the {split} split are "
                f"duplicates of jets in another {scope}: {_format_file_pairs(matches)}. Remove "
                "the copies from the files, so that each jet has one class and one split."
            )


def describe_duplicates(stage: Stage) -> str | None:
    """Return the files that the removed jets are in and are copies from, or None."""
    matches = _list_matches(stage)
    return _format_file_pairs(matches) if matches else None


def _format_file_pairs(matches: Sequence[_Match]) -> str:
    counts = Counter[tuple[str, str]]()
    for match in matches:
        uri, original_uri = match["files"]
        counts[uri, original_uri] += match["jets"]
    descriptions = [
        f"{count:,} within {uri}" if uri == other else f"{count:,} in {uri} also in {other}"
        for (uri, other), count in counts.most_common(_MAX_LISTED_PAIRS)
    ]
    if len(counts) > _MAX_LISTED_PAIRS:
        descriptions.append(f"others in {len(counts) - _MAX_LISTED_PAIRS:,} more pairs of files")
    return "; ".join(descriptions)
