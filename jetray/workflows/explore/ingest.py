"""The stage that reads each source file once, and splits its jets into shards."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from jetray.data.files import SourceFile
from jetray.data.options import ReadOptions
from jetray.data.read import error_context, iterate_jets, open_jet_reader
from jetray.errors import JetrayError
from jetray.jets import Jets
from jetray.report.explore.results import PileupSummary
from jetray.runtime.tasks import StageSpec, Task
from jetray.storage.directory import Directory
from jetray.storage.stage import ArtifactRecord, Stage
from jetray.workflows.explore.preprocessing import compute_shard_sums
from jetray.workflows.explore.shards import ShardMetadata, encode_jets

VERSION = 2
# A file's first shards are small, so that a small data set uses every core. Later ones are larger,
# to limit the number of files for a large data set.
_MIN_SHARD_JETS = 500
_MAX_SHARD_JETS = 4000
_PILEUP_ROLES = ("puppi", "vertex", "stored_puppi")
_STATISTICS_TAG = "tally"  # the metadata `kind` of each file's read statistics


def build_ingest_stage(
    output_directory: Directory, files: Sequence[SourceFile], read_options: ReadOptions
) -> StageSpec:
    """Return the stage of the shards and read statistics of `files`, with one task for each."""
    settings = {"files": [asdict(file) for file in files], "read": asdict(read_options)}
    stage = Stage.from_inputs(output_directory, "jets", VERSION, settings)
    tasks = []
    for index, file in enumerate(files):
        task_name = f"{index:05d}"
        tasks.append(Task(task_name, 1, partial(_read_file, stage, task_name, file, read_options)))
    return StageSpec(stage, tasks, unit="files")


def load_read_statistics(ingest_stage: Stage) -> Counter[str]:
    """Return the counts of what the readers read and excluded, summed over the files."""
    statistics: Counter[str] = Counter()
    for artifact in ingest_stage.list_artifacts(kind=_STATISTICS_TAG):
        statistics.update(json.loads(artifact.read()))
    return statistics


def summarise_pileup(ingest_stage: Stage, read_options: ReadOptions) -> PileupSummary:
    """Return whether pileup was removed, and how many files have the columns for each method."""
    artifacts = ingest_stage.list_artifacts(kind=_STATISTICS_TAG)
    roles_by_file = [artifact.metadata["pileup_roles"] for artifact in artifacts]
    file_counts = Counter(role for roles in roles_by_file for role in roles)
    return PileupSummary(
        removed=read_options.remove_pileup,
        files=len(roles_by_file),
        supported_files=sum(1 for roles in roles_by_file if roles),
        puppi_files=file_counts["puppi"],
        vertex_files=file_counts["vertex"],
        stored_puppi_files=file_counts["stored_puppi"],
    )


def write_shards(
    stage: Stage, task_name: str, source: str, chunks: Iterable[Jets]
) -> list[ArtifactRecord]:
    """Split the `chunks` of one source into shards, and write them as artifacts of `stage`."""
    records = []
    written_count = 0
    for chunk in chunks:
        start = 0
        while start < len(chunk):
            shard_size = min(_MAX_SHARD_JETS, max(_MIN_SHARD_JETS, written_count // 8))
            jets = chunk[start : start + shard_size]
            is_weighted = "weight" in jets.columns
            with error_context(source, jets):
                jets = _normalise_columns(jets)
                metadata: ShardMetadata = {
                    "source": source,
                    "jets": len(jets),
                    "weighted": is_weighted,
                    **compute_shard_sums(jets),
                    "has_event_numbers": "event" in jets.columns,
                }
            name = f"{task_name}/{written_count:010d}.npz"
            records.append(stage.write_artifact(name, encode_jets(jets), kind="jets", **metadata))
            start += len(jets)
            written_count += len(jets)
    return records


def _read_file(
    stage: Stage, task_name: str, file: SourceFile, read_options: ReadOptions
) -> list[ArtifactRecord]:
    statistics: Counter[str] = Counter()
    chunks = iterate_jets([file], read_options, statistics)
    shard_records = write_shards(stage, task_name, file.uri, chunks)
    statistics_record = stage.write_json_artifact(
        f"{task_name}/tally.json",
        {description: int(count) for description, count in statistics.items()},
        kind=_STATISTICS_TAG,
        pileup_roles=_find_pileup_roles(file, read_options),
    )
    return [*shard_records, statistics_record]


def _find_pileup_roles(file: SourceFile, read_options: ReadOptions) -> list[str]:
    """Return the roles of the columns in `file` that `remove_pileup` applies.

    `stored_puppi` means that the file's momenta already include the PUPPI weights.
    """
    with open_jet_reader(file, read_options) as reader:
        if reader.layout.is_puppi_weighted:
            return ["stored_puppi"]
        collections = reader.layout.particles
    return [role for role in _PILEUP_ROLES if any(role in columns for columns in collections)]


def _normalise_columns(jets: Jets) -> Jets:
    """Return `jets` with a float64 `weight`, a text `label`, and their scalar numeric columns."""
    weights = np.asarray(jets.columns.get("weight", np.ones(len(jets))), np.float64)
    invalid_indices = np.flatnonzero(~((weights >= 0) & (weights < np.inf)))
    if len(invalid_indices):
        index = invalid_indices[0]
        raise JetrayError(
            f"Jet {index} has the weight {weights[index]:g}. Medoids and mean distances need "
            "finite, non-negative weights. To ignore the weights, add --read unweighted=true."
        )
    columns = {
        name: column
        for name, column in jets.columns.items()
        if column.ndim == 1 and column.dtype.kind in "biuf"
    }
    return replace(jets, columns=columns | {"weight": weights, "label": jets.label.astype(str)})
