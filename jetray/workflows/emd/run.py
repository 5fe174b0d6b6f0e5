"""`jetray emd`: the distances between all pairs of jets from files, on a pool of Ray actors."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import timedelta
from functools import partial

import pyarrow.parquet as pq
from rich.filesize import decimal

from jetray.console import get_logger, show_progress
from jetray.data.files import find_files
from jetray.data.options import DEFAULT_READ_OPTIONS, ReadOptions
from jetray.data.read_statistics import describe_read_statistics
from jetray.errors import JetrayError
from jetray.geometry.analysis.neighbours import validate_neighbour_count
from jetray.geometry.metric import Metric
from jetray.geometry.pairwise import EventPairs
from jetray.matrix import RECORD_FILE, EmdRecord, EmdSettings, create_arrays
from jetray.runtime.session import Session
from jetray.storage.directory import Directory, Json
from jetray.workflows.emd.estimates import check_disk_space, count_bytes, measure_seconds_per_unit
from jetray.workflows.emd.inputs import JetSet, LoadedJets, PreprocessingSteps
from jetray.workflows.emd.record import build_record, list_changed_settings
from jetray.workflows.emd.tasks import (
    ActorState,
    EmdTasks,
    MatrixTasks,
    NeighbourTasks,
    count_chunks,
)
from jetray.workflows.emd.verification import verify_stored_distances
from jetray.workflows.job import ALL_CPUS, OutputSpec, check_output_directory, open_job

logger = get_logger(__name__)


def run_emd(
    sources: Sequence[str],
    column_sources: Sequence[str],
    output_directory: Directory,
    metric: Metric,
    steps: PreprocessingSteps,
    max_jets: int | None = None,
    neighbour_count: int | None = None,
    dtype: str = "float64",
    actor_count: int | None = None,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> None:
    """Write the EMD matrix or, if `neighbour_count` is set, each jet's nearest neighbours.

    If `column_sources` is empty, the jets of `sources` are both the rows and the columns.
    `max_jets` limits each set to its first jets.
    """
    statistics = Counter[str]()
    files_by_set = [find_files(paths) for paths in (sources, column_sources) if paths]
    jet_sets = [JetSet(files, read_options, max_jets, statistics) for files in files_by_set]
    if steps.centre is None:
        steps = replace(steps, centre=_should_centre(jet_sets))
    tasks = _create_tasks(output_directory, jet_sets, neighbour_count, dtype)
    settings = EmdSettings(
        metric=asdict(metric),
        preparation=asdict(steps),
        jets=[jet_set.jet_count for jet_set in jet_sets],
        neighbours=neighbour_count,
        dtype=dtype,
        read=asdict(read_options),
    )
    record = build_record(settings, jet_sets, tasks)
    output_spec = OutputSpec(
        "jetray emd",
        RECORD_FILE,
        required_keys={"key": str},
        find_conflict=partial(_find_conflict, record),
    )
    check_output_directory(output_directory, output_spec)  # before the jets are read
    check_disk_space(tasks)
    _log_plan(tasks, steps)

    loaded_sets = [jet_set.load_jets(metric, steps) for jet_set in jet_sets]
    for line in describe_read_statistics(statistics):
        logger.info(line)
    pairs = EventPairs(*(loaded_set.events for loaded_set in loaded_sets))
    with open_job(output_directory, output_spec, replace(ALL_CPUS, actors=actor_count)) as job:
        _check_stored_version(tasks, pairs, record)
        output_directory.update_json(RECORD_FILE, record)
        create_arrays(output_directory, tasks.dtypes, tasks.shape, tasks.chunk_shape, settings)
        _write_identifiers(output_directory, loaded_sets)
        _solve_missing_tiles(job.session, tasks, pairs)
        job.session.close()  # releases the cluster before the chunks are listed
        if next(tasks.iterate_missing_tiles(), None):
            raise JetrayError(
                f"Chunks that were just written are missing from {output_directory}. "
                "Run the same command again."
            )
        output_directory.update_json(RECORD_FILE, {"finished": True})


def _should_centre(jet_sets: Sequence[JetSet]) -> bool:
    """Return True for jets and False for whole events. Raises if the sets differ in this."""
    row_set, column_set = jet_sets[0], jet_sets[-1]
    if row_set.are_events != column_set.are_events:
        raise JetrayError(
            f"One of {row_set.files[0].uri} and {column_set.files[0].uri} contains jets, which are "
            "centred, and the other whole events, which are not. Cluster the events, or add "
            "--no-centre."
        )
    return not row_set.are_events


def _create_tasks(
    output_directory: Directory, jet_sets: Sequence[JetSet], neighbour_count: int | None, dtype: str
) -> EmdTasks:
    row_count, column_count = jet_sets[0].jet_count, jet_sets[-1].jet_count
    is_symmetric = len(jet_sets) == 1
    if neighbour_count is None:
        return MatrixTasks(output_directory, (row_count, column_count), is_symmetric, dtype)
    candidate_count = column_count - 1 if is_symmetric else column_count
    validate_neighbour_count(neighbour_count, candidate_count)
    return NeighbourTasks(output_directory, row_count, neighbour_count, dtype)


def _log_plan(tasks: EmdTasks, steps: PreprocessingSteps) -> None:
    row_count, column_count = tasks.shape
    size = decimal(count_bytes(tasks, count_chunks(tasks)))
    logger.info(f"The result is {row_count:,} × {column_count:,} values, {size}")
    enabled_steps = [
        name if value is True else f"{name} {value}"
        for name, value in asdict(steps).items()
        if value
    ]
    logger.info(f"Preparing the jets: {', '.join(enabled_steps) or 'no change'}")


def _find_conflict(record: EmdRecord, stored_record: Json) -> str | None:
    if changed_keys := list_changed_settings(stored_record, record):
        return f"contains a result with different settings: {', '.join(changed_keys)}"
    return None


def _check_stored_version(tasks: EmdTasks, pairs: EventPairs, record: EmdRecord) -> None:
    """Raise if another version of jetray stored distances that do not match `pairs`."""
    directory = tasks.output_directory
    if not directory.contains(RECORD_FILE):
        return
    is_other_version = directory.read_json(RECORD_FILE)["key"] != record["key"]
    if is_other_version and not verify_stored_distances(tasks, pairs):
        raise JetrayError(
            f"{directory} is from another version of jetray, and its distances cannot be confirmed "
            "for the jets as this version reads them. Choose another --out, or delete it."
        )


def _write_identifiers(output_directory: Directory, loaded_sets: Sequence[LoadedJets]) -> None:
    """Write the table of each set's jets, unless it exists: users may have added columns."""
    for name, loaded_set in zip(("rows.parquet", "columns.parquet"), loaded_sets, strict=False):
        if not output_directory.contains(name):
            with output_directory.open_writer(name) as file:
                pq.write_table(loaded_set.identifiers, file)


def _solve_missing_tiles(session: Session, tasks: EmdTasks, pairs: EventPairs) -> None:
    missing_tiles = list(tasks.iterate_missing_tiles())
    if not missing_tiles:
        logger.info("✓ Solving: already done")
        return
    unit_count = sum(map(tasks.count_units, missing_tiles))
    core_seconds = unit_count * measure_seconds_per_unit(tasks, pairs)
    allocation = session.start().get_allocation()
    actor_count = min(allocation.actor_count, len(missing_tiles))
    duration = timedelta(seconds=round(core_seconds / actor_count))
    noun = "actors" if actor_count > 1 else "actor"
    logger.info(f"{unit_count:,} {tasks.unit} to do: about {duration} on {actor_count} {noun}")
    actor_tasks = [partial(tasks.solve_tile, tile) for tile in missing_tiles]
    progress = session.map_tasks(actor_tasks, allocation, partial(ActorState, pairs))
    show_progress("Solving", unit_count, progress, tasks.unit)
