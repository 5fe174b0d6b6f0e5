"""The sizes on which a trial's limit depends, and the largest trials at each value of one."""

from collections.abc import Sequence
from typing import Literal

from jetray.stats.scaling.results import NetworkType, TrialResults

type SizeName = Literal["jets", "density", "classifier"]


def get_trial_sizes(trial: TrialResults) -> dict[SizeName, int]:
    """Return the training jets per class, and the parameters of the two networks on source jets."""
    networks = trial["networks"]
    return {
        "jets": networks[NetworkType.DENSITY]["jets"],
        "density": networks[NetworkType.DENSITY]["parameters"],
        "classifier": networks[NetworkType.SOURCE_CLASSIFIER]["parameters"],
    }


def select_largest_trials(
    trials: Sequence[TrialResults], size_name: SizeName
) -> dict[int, list[TrialResults]]:
    """Return the trials whose other sizes are largest, for each value of `size_name` in order.

    Several trials at one value have equal sizes, and differ in their seeds.
    """
    trials_by_sizes: dict[tuple[int, ...], list[TrialResults]] = {}
    for trial in trials:
        sizes = get_trial_sizes(trial)
        trials_by_sizes.setdefault((sizes[size_name], *sizes.values()), []).append(trial)
    return {sizes[0]: trials_by_sizes[sizes] for sizes in sorted(trials_by_sizes)}
