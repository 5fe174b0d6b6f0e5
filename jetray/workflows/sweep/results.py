"""Gathering the trials' measurements and their scaling fits into a sweep's results.json."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import numpy as np

from jetray.ragged import Array
from jetray.stats.estimates import CONFIDENCE
from jetray.stats.optimum_bounds import clip_optimum_intervals
from jetray.stats.scaling.convergence import TrialPoint, check_optimum_convergence
from jetray.stats.scaling.extrapolation import fit_scaling_law
from jetray.stats.scaling.losses import compute_loss_covariance
from jetray.stats.scaling.results import (
    MeasuredLoss,
    NetworkLoss,
    NetworkType,
    OptimumConvergence,
    OtherAxis,
    Series,
    SeriesFit,
    SweepResults,
    TrialMeasurements,
    TrialNetworks,
    TrialResults,
    TrialStatus,
)
from jetray.storage.directory import compute_key
from jetray.workflows.study.cost_model import count_training_flops
from jetray.workflows.sweep.grid import Grid, Sweep
from jetray.workflows.sweep.limit_series import extrapolate_limit_series
from jetray.workflows.sweep.series import (
    NETWORK_SPECS,
    get_task_settings,
    group_trials,
    is_scaling_axis,
)
from jetray.workflows.sweep.trial import TrialState


def gather_sweep_results(sweep: Sweep, states: Sequence[TrialState]) -> SweepResults:
    """Return the sweep's results, without the findings."""
    measurements = {state.trial.id: state.read_results() for state in states}
    trials = {
        state.trial.id: _describe_trial(sweep, state, measurements[state.trial.id])
        for state in states
    }
    series = list(_fit_all_series(sweep, trials, measurements))  # needs the unclipped intervals
    for trial in trials.values():
        clip_optimum_intervals(trial)
    return {
        "name": sweep.name,
        "confidence": CONFIDENCE,
        "trials": list(trials.values()),
        "series": series,
        "limit_series": list(extrapolate_limit_series(sweep, trials)),
        "other_axes": list(_describe_other_axes(sweep)),
    }


def describe_networks(
    state: TrialState, measurements: TrialMeasurements
) -> dict[NetworkType, TrialNetworks]:
    """Return the size, training compute and losses of each measured type of network."""
    networks: dict[NetworkType, TrialNetworks] = {}
    for network_type, losses in measurements["losses"].items():
        specs = state.list_training_specs(NETWORK_SPECS[network_type].training_step)
        parameter_count = specs[0].stage.summary["parameters"]
        jet_count = sum(spec.stage.summary["jets"] for spec in specs)
        class_count = sum(len(spec.model_config.classes) for spec in specs)
        processed_jet_count = sum(
            spec.training_config.epochs * spec.stage.summary["jets"] for spec in specs
        )
        mean_multiplicity = next(iter(losses.values()))["constituents"]
        networks[network_type] = {
            "parameters": parameter_count,
            "jets": round(jet_count / class_count),
            "flops": count_training_flops(parameter_count, processed_jet_count, mean_multiplicity),
            "stages": [spec.stage.name for spec in specs],
            "losses": {task_name: _summarise_loss(loss) for task_name, loss in losses.items()},
        }
    return networks


def _summarise_loss(loss: MeasuredLoss) -> NetworkLoss:
    summary: NetworkLoss = {"loss": loss["loss"], "loss_interval": loss["loss_interval"]}
    if "classes" in loss:
        summary["classes"] = loss["classes"]
    if "floor" in loss:
        summary["floor"] = loss["floor"]
    return summary


def _describe_trial(
    sweep: Sweep, state: TrialState, measurements: TrialMeasurements
) -> TrialResults:
    trial = state.trial
    grid_sizes = {
        grid_name: len(trial_ids)
        for grid_name, trial_ids in sweep.trial_ids_by_grid_index.items()
        if trial.id in trial_ids.values()
    }
    tasks = measurements["tasks"]
    return {
        "id": trial.id,
        "name": trial.name,
        # The smallest grid is the most specific, so figures label the trial with it.
        "grids": sorted(grid_sizes, key=lambda grid_name: grid_sizes[grid_name]),
        "status": TrialStatus.FAILED if state.error_message else TrialStatus.FINISHED,
        "problem": state.error_message,
        "settings": {key: trial.settings[key] for key in ("seed", "density.mode", *sweep.keys)},
        "background": trial.study.data.background,
        "networks": describe_networks(state, measurements),
        "tasks": {signal: tasks.get(signal, {}) for signal in trial.study.data.signals},
        "controls": measurements["controls"],
    }


def _fit_all_series(
    sweep: Sweep, trials: Mapping[str, TrialResults], measurements: Mapping[str, TrialMeasurements]
) -> Iterator[Series]:
    """Yield each series that has two sizes or more, once even if several grids contain it."""
    series_keys = set()
    for network_type, network in NETWORK_SPECS.items():
        for series_name, group in group_trials(sweep, network.measure, [network]):
            trials_by_stages = _deduplicate_trials([trials[t.id] for t in group], network_type)
            members = list(trials_by_stages.values())
            sizes = [_get_size(trial, network_type) for trial in members]
            task_key = compute_key(get_task_settings(group[0], network))
            series_key = frozenset(trials_by_stages), task_key
            if len(set(sizes)) < 2 or series_key in series_keys:
                continue
            series_keys.add(series_key)
            trial_losses = [measurements[trial["id"]]["losses"][network_type] for trial in members]
            fits = {
                task_name: _fit_losses(np.array(sizes), [row[task_name] for row in trial_losses])
                for task_name in trial_losses[0]
                if all(task_name in row for row in trial_losses)
            }
            yield {
                "name": series_name,
                "network": network_type,
                "trials": [trial["id"] for trial in members],
                "fits": fits,
                "limits": _check_optima(members) if network_type == NetworkType.DENSITY else {},
            }


def _deduplicate_trials(
    trials: Sequence[TrialResults], network_type: NetworkType
) -> dict[tuple[str, ...], TrialResults]:
    """Return the first trial that measured each network, by the names of its training stages.

    Trials that differ in an unrelated setting share a network, which must enter a fit only once.
    The networks are in the order of their last trials.
    """
    trials_by_stages = {
        tuple(trial["networks"][network_type]["stages"]): trial
        for trial in reversed(trials)
        if network_type in trial["networks"]
    }
    return dict(reversed(trials_by_stages.items()))


def _get_size(trial: TrialResults, network_type: NetworkType) -> tuple[int, int]:
    networks = trial["networks"][network_type]
    return networks["parameters"], networks["jets"]


def _fit_losses(sizes: Array, losses: Sequence[MeasuredLoss]) -> SeriesFit:
    values = np.array([loss["loss"] for loss in losses])
    floor = losses[0].get("floor")
    fit, law = fit_scaling_law(sizes, values, compute_loss_covariance(losses), floor or 0)
    fitted_losses = None
    if law is not None and ("value" in fit["alpha"] or "value" in fit["beta"]):
        fitted_losses = law.compute_best_fit(sizes).tolist()
    return {**fit, "floor": floor, "fitted": fitted_losses}


def _check_optima(trials: Sequence[TrialResults]) -> dict[str, OptimumConvergence]:
    """Check the convergence of each optimum that two or more of `trials` measured."""
    points_by_signal: dict[str, list[TrialPoint]] = {}
    for trial in trials:
        size = _get_size(trial, NetworkType.DENSITY)
        for signal, task in trial["tasks"].items():
            if "optimum" in task:
                point = TrialPoint(size, task["optimum"], task["llr_on_source"])
                points_by_signal.setdefault(signal, []).append(point)
    return {
        signal: check_optimum_convergence(points)
        for signal, points in points_by_signal.items()
        if len(points) > 1
    }


def _describe_other_axes(sweep: Sweep) -> Iterator[OtherAxis]:
    """Yield each axis of two or more points that sets no network's size or training data."""
    for grid in sweep.grids:
        for axis_index, axis in enumerate(grid.axes):
            is_scaling = any(is_scaling_axis(axis, network) for network in NETWORK_SPECS.values())
            if len(axis.points) < 2 or is_scaling:
                continue
            yield {
                "keys": axis.keys,
                "points": [axis.format_label(index) for index in range(len(axis.points))],
                "lines": _list_trials_along_axis(sweep, grid, axis_index),
            }


def _list_trials_along_axis(sweep: Sweep, grid: Grid, axis_index: int) -> dict[str, list[str]]:
    """Return the trial ids along one axis, for each combination of the other axes' points."""
    trial_ids = sweep.trial_ids_by_grid_index[grid.name]
    point_count = len(grid.axes[axis_index].points)
    other_axes = [axis for index, axis in enumerate(grid.axes) if index != axis_index]
    lines = {}
    for other_indices in product(*(range(len(axis.points)) for axis in other_axes)):
        labels = (
            axis.format_label(index)
            for axis, index in zip(other_axes, other_indices, strict=True)
            if len(axis.points) > 1
        )
        before, after = other_indices[:axis_index], other_indices[axis_index:]
        lines[" ".join(labels)] = [trial_ids[*before, i, *after] for i in range(point_count)]
    return lines
