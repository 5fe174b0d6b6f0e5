"""The stages that compute the observables for the histogram and for the map's colours."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial

import numpy as np

from jetray.config import ExploreConfig
from jetray.data.read import error_context
from jetray.errors import JetrayError, shorten_text, suggest_name
from jetray.jets import Jets
from jetray.observables.registry import OBSERVABLES_BY_NAME
from jetray.ragged import Array
from jetray.runtime.tasks import StageSpec, Task
from jetray.storage.arrays import pack_arrays
from jetray.storage.directory import Directory
from jetray.storage.stage import Artifact, ArtifactRecord, Stage
from jetray.workflows.explore.preprocessing import JetSpace
from jetray.workflows.explore.shards import Shard, load_jets
from jetray.workflows.explore.slices import build_slice_tasks
from jetray.workflows.explore.study_scores import StudyTaggers

VERSION = 2
_DEFAULT_JET_OBSERVABLES = ("mass", "pt", "multiplicity", "width", "tau21", "tau32")
_DEFAULT_EVENT_OBSERVABLES = {
    "euclidean": ("transverse_thrust", "transverse_spherocity", "multiplicity"),
    "spherical": ("thrust", "spherocity", "multiplicity"),
}
_JETS_PER_COLOUR_TASK = 1000


def select_observables(config: ExploreConfig, space: JetSpace, jets: Jets) -> list[str]:
    """Return the name of the histogram's observable, then those of the map's other colours.

    A name may also be that of a column of `jets`.
    """
    defaults: Sequence[str] = _DEFAULT_JET_OBSERVABLES
    if space.are_events:
        defaults = _DEFAULT_EVENT_OBSERVABLES[space.measure]
    names = [config.histogram.observable or defaults[0], *(config.map.colours or defaults)]
    return list(dict.fromkeys(_resolve_name(name, jets) for name in names))


def get_observable_title(name: str) -> str:
    return OBSERVABLES_BY_NAME[name].title if name in OBSERVABLES_BY_NAME else name


def build_columns_stage(
    output_directory: Directory, shards: Sequence[Shard], space: JetSpace, observable: str
) -> StageSpec:
    """Return the stage of the columns that the driver needs for every jet, without constituents.

    They are `id`, `entry`, `label`, `weight`, `event` if the source has it, `value` (the
    `observable`), `usable` (has particles after preprocessing) and `empty` (has none before).
    """
    settings = {"space": asdict(space), "observable": observable}
    inputs = [shard.artifact for shard in shards]
    stage = Stage.from_inputs(output_directory, "survey", VERSION, settings, inputs)
    write_columns = partial(_write_jet_columns, stage, space, observable)
    tasks = [Task(shard.name, shard.jet_count, partial(write_columns, shard)) for shard in shards]
    return StageSpec(stage, tasks)


def _write_jet_columns(
    stage: Stage, space: JetSpace, observable: str, shard: Shard
) -> list[ArtifactRecord]:
    jets = load_jets(shard.artifact)
    values = np.full(shard.jet_count, np.nan)
    with error_context(shard.source, jets):
        is_usable = space.has_particles(jets)
        if is_usable.any():
            values[is_usable] = _compute_observable(observable, jets[is_usable])
    columns = {name: jets.columns[name] for name in ("id", "entry", "label", "weight")}
    if "event" in jets.columns:
        columns["event"] = jets.event
    content = pack_arrays(**columns, value=values, usable=is_usable, empty=jets.counts == 0)
    return [stage.write_artifact(f"{shard.name}.npz", content)]


def build_colours_stage(
    output_directory: Directory,
    map_artifact: Artifact,
    observables: Sequence[str],
    taggers: StudyTaggers | None,
) -> StageSpec:
    """Return the stage of the `observables`, as `value_<index>`, and tagger scores on the map."""
    inputs = [map_artifact]
    if taggers:
        inputs += taggers.artifacts
    stage = Stage.from_inputs(output_directory, "colours", VERSION, observables, inputs)
    write_columns = partial(_write_colour_columns, stage, map_artifact, observables, taggers)
    tasks = build_slice_tasks(write_columns, map_artifact.metadata["jets"], _JETS_PER_COLOUR_TASK)
    return StageSpec(stage, tasks)


def _write_colour_columns(
    stage: Stage,
    map_artifact: Artifact,
    observables: Sequence[str],
    taggers: StudyTaggers | None,
    rows: slice,
) -> list[ArtifactRecord]:
    jets = load_jets(map_artifact)[rows]
    columns = {
        f"value_{index}": _compute_observable(name, jets) for index, name in enumerate(observables)
    }
    if taggers:
        columns |= taggers.score_jets(jets)
    return [stage.write_artifact(f"{rows.start:06d}.npz", pack_arrays(**columns))]


def _resolve_name(name: str, jets: Jets) -> str:
    """Return `name`, or its lower-case form, whichever is an observable or a column of `jets`."""
    column_names = [column_name for column_name in jets.columns if column_name != "label"]
    for candidate in (name, name.lower()):
        if candidate in OBSERVABLES_BY_NAME or candidate in column_names:
            return candidate
    suggestion = suggest_name(name, [*OBSERVABLES_BY_NAME, *column_names])
    raise JetrayError(f"There is no observable or column '{shorten_text(name)}'. {suggestion}")


def _compute_observable(name: str, jets: Jets) -> Array:
    if name in OBSERVABLES_BY_NAME:
        values = OBSERVABLES_BY_NAME[name].compute(jets)
    else:
        values = jets.columns[_resolve_name(name, jets)]
    return np.asarray(values, np.float64)
