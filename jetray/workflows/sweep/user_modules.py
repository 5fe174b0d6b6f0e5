"""Checking the users' modules of a sweep, and the axes that apply to them."""

from collections.abc import Sequence

from jetray.config.keys import KEYS, is_in_sections
from jetray.console import get_logger
from jetray.errors import JetrayError
from jetray.storage.directory import compute_key
from jetray.taggers.user_code import UserCode
from jetray.workflows.study.user_module import check_user_module
from jetray.workflows.sweep.grid import Trial
from jetray.workflows.sweep.trial import TrialState

logger = get_logger(__name__)

_NETWORK_SECTION = "classifier.network"


def check_trial_modules(states: Sequence[TrialState]) -> None:
    """Try each trial's module on one batch, and check that the axes affect it."""
    trials_by_code: dict[UserCode, list[Trial]] = {}
    descriptions = []
    for state in states:
        if code := state.plan.user_code:
            descriptions.append(check_user_module(state.plan.config, code))
            trials_by_code.setdefault(code, []).append(state.trial)
    for code, trials in trials_by_code.items():
        _check_ignored_keys(code, trials)
    for description in dict.fromkeys(descriptions):
        logger.info(description)


def _check_ignored_keys(code: UserCode, trials: Sequence[Trial]) -> None:
    """Raise if two of `trials` differ only in keys that the module ignores. Warn if any vary."""
    from jetray.taggers.importing import import_module_class  # these import torch
    from jetray.taggers.user_module import list_network_keys

    used_names = list_network_keys(import_module_class(code))
    ignored_keys = [
        key
        for key in KEYS
        if is_in_sections(key, _NETWORK_SECTION)
        and key.rpartition(".")[2] not in used_names
        and len({trial.settings[key] for trial in trials}) > 1
    ]
    if not ignored_keys:
        return
    message = (
        f"The sweep varies {', '.join(ignored_keys)}, which the module {code.architecture} "
        "ignores. Its constructor gets those of width, layers, heads and feedforward that it names."
    )
    trials_by_settings: dict[str, Trial] = {}
    for trial in trials:
        used_settings = trial.settings | dict.fromkeys(ignored_keys)
        equal_trial = trials_by_settings.setdefault(compute_key(used_settings), trial)
        if equal_trial is not trial:
            raise JetrayError(
                f"{message} The trials '{equal_trial.name}' and '{trial.name}' would be equal."
            )
    logger.warning(message)
