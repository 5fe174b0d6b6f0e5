"""Loading of a sweep: read its grids, apply command-line options, and expand them into trials."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from functools import cache
from itertools import product
from typing import Any

import yaml

from jetray.config.keys import KEYS, SECTIONS, STUDY_SCHEMA
from jetray.config.loader import (
    PRESETS,
    STUDY_LOADER,
    SWEEP_KEY,
    build_study,
    find_config,
    resolve_sources,
)
from jetray.config.parsers import split_items
from jetray.config.sweep import MAX_TRIALS, SWEEP_PRESETS, parse_axis, parse_grid
from jetray.config.values import RawValue, error_context, normalise_spelling
from jetray.errors import JetrayError, shorten_text, suggest_name
from jetray.workflows.sweep.grid import Axis, Grid, GridIndex, Sweep, Trial
from jetray.workflows.sweep.measures import MEASURES, list_measure_keys

MAX_AXIS_VALUES = 20 * MAX_TRIALS  # over all grids of a file


def load_sweep(
    config: str = "demo",
    overrides: Sequence[str] = (),
    axes: Sequence[str] = (),
    measures: Sequence[str] = (),
    files: Sequence[str] = (),
    default_files: Sequence[str] = (),
) -> Sweep:
    """Return the sweep of a preset or a file, with the study of each trial validated.

    Each of `axes` is `key=value,value`, and replaces any axis that sets that key. `measures`
    replaces the measures of every grid. The other arguments are those of `load_study_config`.

    >>> [trial.name for trial in load_sweep("paper", axes=["seed=3,4"]).trials]
    ['seed=3', 'seed=4']
    """
    path = find_config(config, PRESETS | SWEEP_PRESETS)
    file_settings = STUDY_LOADER.read_file(path, allow_sweep=True)
    section = file_settings.pop(SWEEP_KEY, None)
    override_settings: dict[str, Any] = STUDY_LOADER.read_overrides(overrides)
    if files:
        override_settings["data.files"] = tuple(files)
    # Parse the text once, and not for each trial.
    settings = STUDY_SCHEMA.validate_values(file_settings | override_settings)

    grids = _parse_grids(section) if section else [Grid("", (), ())]
    for axis in map(_parse_axis_option, axes):
        grids = [_replace_axis(grid, axis) for grid in grids]
    with error_context("--measure"):
        if measure_names := _parse_measures(measures):
            grids = [replace(grid, measures=measure_names) for grid in grids]

    origin = f"In {config}"
    with error_context(origin):
        grids = [_validate_grid(grid) for grid in grids]
        _reject_unused_overrides(override_settings, grids)
        _validate_trial_count(grids)
        return _expand_grids(path.stem, grids, settings, default_files, origin)


def sweep_to_yaml(sweep: Sweep) -> str:
    """Return the base study and the grids of `sweep` as YAML that `load_sweep` can read."""
    grids = [
        {
            "name": grid.name,
            "measure": grid.measures,
            "axes": {axis.name: _serialise_points(axis) for axis in grid.axes},
        }
        for grid in sweep.grids
    ]
    document = asdict(sweep.study) | {SWEEP_KEY: grids}
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)


def _serialise_points(axis: Axis) -> list[Any]:
    if axis.name in KEYS:
        return [point[axis.name] for point in axis.points]
    prefix = f"{axis.name}." if axis.name in SECTIONS else ""
    return [{key.removeprefix(prefix): point[key] for key in point} for point in axis.points]


def _parse_grids(section: RawValue) -> list[Grid]:
    items = section.to_list()
    if not 0 < len(items) <= MAX_TRIALS:
        raise JetrayError(f"{section.origin}: sweep takes 1 to {MAX_TRIALS:,} grids.")
    grids: dict[str, Grid] = {}
    value_count = 0
    for number, item in enumerate(items, 1):
        config = parse_grid(item, default_name=f"grid {number}" if len(items) > 1 else "")
        with error_context(item.origin):
            if config.name in grids:
                raise JetrayError(f"two grids are named '{shorten_text(config.name)}'.")
            axes = []
            for name, value in config.axes.items():
                axes.append(Axis(name, parse_axis(name, value)))
                value_count += len(axes[-1].points)
                if value_count > MAX_AXIS_VALUES:
                    raise JetrayError(
                        f"the axes have over {MAX_AXIS_VALUES:,} values, and the limit is "
                        f"{MAX_TRIALS:,} trials."
                    )
            grids[config.name] = Grid(config.name, _parse_measures(config.measure), axes)
    return list(grids.values())


def _parse_axis_option(option: str) -> Axis:
    source = f"--axis {shorten_text(option)}"
    name, separator, text = option.partition("=")
    if not separator:
        raise JetrayError(f"{source}: write key=value,value, such as data.train_jets=1000,2000.")
    name = normalise_spelling(name)
    read_value = RawValue.from_yaml if text.lstrip().startswith("[") else RawValue.from_text
    return Axis(name, parse_axis(name, read_value(text, source, line=None)))


def _parse_measures(texts: Sequence[str]) -> list[str]:
    names = [normalise_spelling(item) for item in split_items(",".join(texts))]
    for name in names:
        if name not in MEASURES:
            suggestion = suggest_name(name, MEASURES)
            raise JetrayError(f"there is no measure '{shorten_text(name)}'. {suggestion}")
    return list(dict.fromkeys(names))


def _replace_axis(grid: Grid, new_axis: Axis) -> Grid:
    """Return `grid` with `new_axis` appended, and without the axes that set any of its keys."""
    other_axes = [axis for axis in grid.axes if set(axis.keys).isdisjoint(new_axis.keys)]
    return replace(grid, axes=[*other_axes, new_axis])


def _validate_grid(grid: Grid) -> Grid:
    """Validate `grid`. If `measures` is empty, add measures until each axis affects one.

    Such a grid also measures `limit` if an axis affects the optimum.
    """
    axis_counts = Counter(key for axis in grid.axes for key in axis.keys)
    if not axis_counts:
        raise JetrayError("there are no axes. Add sweep.axes, or an option like --axis seed=0,1,2.")
    measures = list(grid.measures or ["optimum"])
    measured_keys = list_measure_keys(measures)
    for key, axis_count in axis_counts.items():
        if axis_count > 1:
            raise JetrayError(f"two axes set {key}.")
        if key in measured_keys:
            continue
        affected_measure = next((m for m in MEASURES if key in list_measure_keys([m])), None)
        if affected_measure is None:
            raise JetrayError(f"{key} changes no result, so it cannot be an axis.")
        if grid.measures:
            raise JetrayError(
                f"{key} does not change {' or '.join(measures)}. Also measure {affected_measure}."
            )
        measures.append(affected_measure)
        measured_keys = list_measure_keys(measures)
    affects_optimum = not axis_counts.keys().isdisjoint(list_measure_keys(["optimum"]))
    if affects_optimum and not grid.measures:
        measures.append("limit")
    return replace(grid, measures=measures)


def _reject_unused_overrides(override_keys: Iterable[str], grids: Sequence[Grid]) -> None:
    for key in override_keys:
        if all(_is_always_set(key, grid) for grid in grids):
            raise JetrayError(f"an axis sets {key}. Change it with --axis {key}=VALUE,VALUE.")


def _is_always_set(key: str, grid: Grid) -> bool:
    """Return whether the axes of `grid` set `key` in every trial."""
    return any(all(key in point for point in axis.points) for axis in grid.axes)


def _validate_trial_count(grids: Sequence[Grid]) -> None:
    trial_count = sum(math.prod(len(axis.points) for axis in grid.axes) for grid in grids)
    if trial_count > MAX_TRIALS:
        count_text = shorten_text(f"{trial_count:,}")
        raise JetrayError(f"there are {count_text} trials, and the limit is {MAX_TRIALS:,}.")


def _expand_grids(
    name: str,
    grids: Sequence[Grid],
    settings: dict[str, Any],
    default_files: Sequence[str],
    origin: str,
) -> Sweep:
    """Return the sweep with one trial per distinct study. `origin` prefixes error messages."""
    trials: dict[str, Trial] = {}
    trial_ids: dict[str, dict[GridIndex, str]] = {grid.name: {} for grid in grids}
    resolve_paths = cache(resolve_sources)
    for grid in grids:
        for grid_index in product(*(range(len(axis.points)) for axis in grid.axes)):
            trial_name = _format_trial_name(grid, grid_index)
            trial_settings = dict(settings)
            for axis, index in zip(grid.axes, grid_index, strict=True):
                trial_settings |= axis.points[index]
            with error_context(f"{origin}: trial {shorten_text(trial_name, 200)}"):
                study = build_study(trial_settings, (), default_files, resolve_paths)
            trial = Trial(trial_name, study, ())
            trial_id = trial.id
            trial = trials.get(trial_id, trial)
            measures = tuple(m for m in MEASURES if m in (*trial.measures, *grid.measures))
            trials[trial_id] = replace(trial, measures=measures)
            trial_ids[grid.name][grid_index] = trial_id
    # A base value that no trial uses may conflict with other settings, so use the first trial's.
    # The base seed is retained, because it seeds a known truth's jets.
    first_trial = next(iter(trials.values()))
    replacements = {
        key: value
        for key, value in first_trial.settings.items()
        if key != "seed" and all(_is_always_set(key, grid) for grid in grids)
    }
    base_study = build_study(settings | replacements, (), default_files)
    return Sweep(name, base_study, grids, list(trials.values()), trial_ids)


def _format_trial_name(grid: Grid, grid_index: GridIndex) -> str:
    """Return the grid's name and the labels of its varying axes, or of all if none varies."""
    coordinates = list(zip(grid.axes, grid_index, strict=True))
    varying = [(axis, index) for axis, index in coordinates if len(axis.points) > 1]
    labels = " ".join(axis.format_label(index) for axis, index in varying or coordinates)
    return f"{grid.name}: {labels}" if grid.name else labels
