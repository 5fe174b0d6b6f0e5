"""The choices of sizes that a run directory keeps, so that a rerun on any hardware resumes."""

from collections.abc import Callable
from typing import NamedTuple

from jetray.config.auto import SizeRequest, Sizes, apply_sizes
from jetray.config.keys import flatten_config, is_in_sections
from jetray.jet_classes import SPLITS
from jetray.storage.directory import Directory, compute_key
from jetray.workflows.study.cost_model import Hardware, SourceSize
from jetray.workflows.study.graph import StudyPlan
from jetray.workflows.study.sizing import choose_sizes

CHOICES_FILE = ".jetray-sizes.json"
_SOURCE_LIMIT_KEYS = tuple(f"data.{split}_jets" for split in SPLITS)
_COST_SECTIONS = ("density", "synthetic", "classifier", "controls", "emd")


class SizeChoice(NamedTuple):
    key: str  # a hash of what would make a command choose again
    sizes: Sizes
    hardware: Hardware  # for which the sizes were chosen
    is_stored: bool


def resolve_sizes(
    plan: StudyPlan,
    source_size: SourceSize,
    request: SizeRequest,
    get_hardware: Callable[[], Hardware],
) -> tuple[StudyPlan, SizeChoice]:
    """Return the plan with the stored sizes for this command, or else with a new choice.

    A stored choice needs neither `get_hardware` nor torch. Nothing is written.
    """
    key = _compute_choice_key(plan, source_size, request)
    choice = _load_choice(plan.run_directory, key)
    if choice is None:
        hardware = get_hardware()
        sizes = choose_sizes(plan.config, source_size, hardware, request, plan.user_code)
        choice = SizeChoice(key, sizes, hardware, is_stored=False)
    config = apply_sizes(plan.config, choice.sizes, request.explicit_keys)
    return StudyPlan(plan.run_directory, config, plan.files, user_code=plan.user_code), choice


def store_choice(run_directory: Directory, choice: SizeChoice) -> None:
    """Add `choice` to those of earlier commands. The caller has the lease."""
    record = {"sizes": choice.sizes, "hardware": choice.hardware._asdict()}
    run_directory.update_json(CHOICES_FILE, {choice.key: record})


def _load_choice(run_directory: Directory, key: str) -> SizeChoice | None:
    if not run_directory.contains(CHOICES_FILE):
        return None
    record = run_directory.read_json(CHOICES_FILE).get(key)
    if record is None:
        return None
    try:
        hardware = Hardware(**record["hardware"])
        return SizeChoice(key, dict(record["sizes"]), hardware, is_stored=True)
    except KeyError, TypeError, ValueError:
        raise run_directory.report_corruption(CHOICES_FILE) from None


def _compute_choice_key(plan: StudyPlan, source_size: SourceSize, request: SizeRequest) -> str:
    """Return a hash of the jet counts, the budget and the explicit settings that the rule reads.

    It omits the hardware and the files' paths. Without a budget it also omits the networks'
    settings, so that a change to the classifier keeps the densities.
    """
    sections = _SOURCE_LIMIT_KEYS
    if request.time_budget is not None:
        sections += _COST_SECTIONS
    settings = {
        key: value
        for key, value in flatten_config(plan.config).items()
        if key in request.explicit_keys and is_in_sections(key, *sections)
    }
    jet_counts = {
        class_name: [counts[split] for split in SPLITS]
        for class_name, counts in source_size.jet_counts.items()
    }
    return compute_key([jet_counts, request.time_budget, settings])
