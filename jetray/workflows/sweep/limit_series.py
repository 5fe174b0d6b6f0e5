"""The series of a sweep's limit estimates, and their extrapolations to infinite data."""

from collections.abc import Iterator, Mapping, Sequence

from jetray.stats.scaling.limit_extrapolation import LimitPoint, extrapolate_limit
from jetray.stats.scaling.results import LimitExtrapolation, LimitSeries, NetworkType, TrialResults
from jetray.stats.scaling.sizes import get_trial_sizes, select_largest_trials
from jetray.workflows.sweep.grid import Sweep
from jetray.workflows.sweep.series import NETWORK_SPECS, group_trials

_NETWORKS = NETWORK_SPECS[NetworkType.DENSITY], NETWORK_SPECS[NetworkType.SOURCE_CLASSIFIER]


def extrapolate_limit_series(
    sweep: Sweep, trials: Mapping[str, TrialResults]
) -> Iterator[LimitSeries]:
    """Yield each series with limits at two sizes or more, once even if several grids contain it."""
    id_sets = set()
    for series_name, group in group_trials(sweep, "limit", _NETWORKS):
        members = [trials[trial.id] for trial in group if _has_limits(trials[trial.id])]
        trial_ids = [trial["id"] for trial in members]
        sizes = {tuple(get_trial_sizes(trial).values()) for trial in members}
        if len(sizes) < 2 or frozenset(trial_ids) in id_sets:
            continue
        id_sets.add(frozenset(trial_ids))
        extrapolations = {
            signal: _extrapolate_task(members, signal) for signal in members[0]["tasks"]
        }
        yield {"name": series_name, "trials": trial_ids, "extrapolations": extrapolations}


def _has_limits(trial: TrialResults) -> bool:
    """Return whether `trial` measured its limits and its networks. A failed one may have some."""
    has_networks = trial["networks"].keys() >= {NetworkType.DENSITY, NetworkType.SOURCE_CLASSIFIER}
    return has_networks and all("limit" in task for task in trial["tasks"].values())


def _extrapolate_task(trials: Sequence[TrialResults], signal: str) -> LimitExtrapolation:
    points = [
        LimitPoint(jet_count, trial["tasks"][signal]["limit"])
        for jet_count, largest_trials in select_largest_trials(trials, "jets").items()
        for trial in largest_trials
    ]
    lower_bound = max(trial["tasks"][signal]["source_bound"]["auc"] for trial in trials)
    return extrapolate_limit(points, lower_bound)
