"""Grouping a sweep's trials into series that differ only in size and training data."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jetray.config.keys import is_in_sections
from jetray.stats.scaling.results import NetworkType
from jetray.workflows.study import steps
from jetray.workflows.study.graph import Step, list_config_keys
from jetray.workflows.study.training.specs import SpecsByClass
from jetray.workflows.sweep.grid import Axis, Sweep, Trial, format_value
from jetray.workflows.sweep.measures import list_measure_keys


class NetworkSpec(NamedTuple):
    """The steps and config keys of one type of network."""

    training_step: Step[SpecsByClass]
    measure: str  # the name of the measure that gives its loss
    config_section: str
    train_jets_key: str  # the config key that sets its number of training jets


NETWORK_SPECS = {
    NetworkType.DENSITY: NetworkSpec(steps.DENSITIES, "loss", "density", "data.train_jets"),
    NetworkType.CLASSIFIER: NetworkSpec(
        steps.CLASSIFIERS, "gap", "classifier", "synthetic.train_jets"
    ),
    NetworkType.SOURCE_CLASSIFIER: NetworkSpec(
        steps.SOURCE_CLASSIFIERS, "source", "classifier", "data.train_jets"
    ),
}
_TASK_SECTIONS = "data", "binning", "analysis"
_SIZE_KEYS = "width", "layers", "feedforward"


def is_scaling_axis(axis: Axis, network: NetworkSpec) -> bool:
    """Return whether `axis` sets the size or the number of training jets of `network`."""
    size_keys = (f"{network.config_section}.network.{key}" for key in _SIZE_KEYS)
    return not {network.train_jets_key, *size_keys}.isdisjoint(axis.keys)


def get_task_settings(trial: Trial, network: NetworkSpec) -> dict[str, object]:
    """Return the settings that two trials must share for their losses to follow one law."""
    measure_keys = list_measure_keys([network.measure])
    keys = [key for key in measure_keys if is_in_sections(key, *_TASK_SECTIONS)]
    if network.train_jets_key == "synthetic.train_jets":
        keys += list_config_keys([steps.SYNTHETIC_TEST])  # the densities determine the test jets
    else:
        keys = [key for key in keys if key not in ("data.train_jets", "data.val_jets")]
    keys.append(f"{network.config_section}.mode")
    if network.config_section == "classifier":  # each architecture has its own scaling law
        keys.append("classifier.architecture")
    return {key: trial.settings[key] for key in keys}


def group_trials(
    sweep: Sweep, measure_name: str, networks: Sequence[NetworkSpec]
) -> Iterator[tuple[str, list[Trial]]]:
    """Yield the name and the trials of each series of a measure that depends on `networks`.

    A series is a subset of one grid. As far as the measure is affected, its trials differ only in
    the seed and along the scaling axes of `networks`.
    """
    relevant_keys = set(list_measure_keys([measure_name])) - {"seed"}
    trials_by_id = {trial.id: trial for trial in sweep.trials}
    for grid in sweep.grids:
        trial_ids = sweep.trial_ids_by_grid_index[grid.name]
        task_settings = {
            trial_id: {
                key: value
                for network in networks
                for key, value in get_task_settings(trials_by_id[trial_id], network).items()
            }
            for trial_id in trial_ids.values()
        }
        varying_keys = [
            key
            for key in next(iter(task_settings.values()))
            if len({settings[key] for settings in task_settings.values()}) > 1
        ]
        remaining_keys = relevant_keys.difference(varying_keys)
        grouping_axes = [
            (axis_index, axis)
            for axis_index, axis in enumerate(grid.axes)
            if len(axis.points) > 1
            and not remaining_keys.isdisjoint(axis.keys)
            and not any(is_scaling_axis(axis, network) for network in networks)
        ]
        groups: dict[str, list[Trial]] = {}
        for grid_index, trial_id in trial_ids.items():
            labels = [f"{key}={format_value(task_settings[trial_id][key])}" for key in varying_keys]
            labels += [axis.format_label(grid_index[index]) for index, axis in grouping_axes]
            series_name = " ".join([grid.name, *labels]).strip()
            groups.setdefault(series_name, []).append(trials_by_id[trial_id])
        yield from groups.items()
