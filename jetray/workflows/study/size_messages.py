"""The sentences that state a study's sizes, its expected time and the jets that it leaves out."""

from collections.abc import Callable, Mapping

from jetray.config import StudyConfig
from jetray.config.auto import SizeRequest
from jetray.config.study import ClassifierConfig, DensityConfig
from jetray.workflows.study.cost_model import (
    Hardware,
    SourceSize,
    Workload,
    estimate_wall_seconds,
    format_duration,
)
from jetray.workflows.study.graph import StudyPlan
from jetray.workflows.study.shards import get_split_sizes
from jetray.workflows.study.size_choice import SizeChoice
from jetray.workflows.study.sizing import MAX_EPOCH_FACTOR
from jetray.workflows.study.step_list import list_study_steps

_SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}


def describe_choice(config: StudyConfig, choice: SizeChoice) -> list[str]:
    """Return the lines that list the sizes in `config`, which include the user's own."""
    origin = "kept from an earlier run on" if choice.is_stored else "chosen for these jets and"
    synthetic, controls = config.synthetic, config.controls
    classifier_line = f"  Classifiers: {_describe_network(config.classifier)}"
    if controls.source_epochs not in (None, config.classifier.training.epochs):
        classifier_line += f"; epochs on source jets {controls.source_epochs:,}"
    return [
        f"Sizes, {origin} {choice.hardware}:",
        f"  Densities: {_describe_network(config.density)}",
        classifier_line,
        f"  Synthetic jets per class: {synthetic.train_jets:,} training, "
        f"{synthetic.val_jets:,} validation and {synthetic.test_jets:,} test",
        f"  Controls: {controls.jets:,} jets per class at {controls.checkpoints} checkpoints, "
        f"and EMDs of {config.emd.jets:,}",
    ]


def describe_expected_time(
    plan: StudyPlan,
    source_size: SourceSize,
    request: SizeRequest,
    get_hardware: Callable[[], Hardware],
) -> list[str]:
    """Return a line on the time of the unfinished steps, or none for a finished study."""
    pending_steps = [step for step in list_study_steps() if not plan.is_finished(step)]
    if not pending_steps:
        return []
    hardware = get_hardware()
    workload = Workload(plan.config, source_size, plan.user_code)
    step_costs = [plan.estimate_remaining_cost(step, workload) for step in pending_steps]
    seconds = estimate_wall_seconds(step_costs, hardware)
    line = f"Expected time: about {format_duration(seconds)} on {hardware}"
    if hardware.gpu_count:
        line += ", at the speed of an H100"
    if request.time_budget is None:
        return [f"{line}. --time-budget scales the study."]
    budget = format_duration(request.time_budget)
    if seconds > request.time_budget:
        return [
            f"{line}, which exceeds the budget of {budget}. The sizes are kept so that the study "
            "resumes; another --time-budget chooses them again."
        ]
    line += f", within the budget of {budget}."
    if seconds < request.time_budget / 2:
        line += (
            f" To limit overfitting, no budget gives more than {MAX_EPOCH_FACTOR} times the usual "
            "epochs."
        )
    return [line]


def describe_unused_jets(
    config: StudyConfig, jet_counts: Mapping[str, Mapping[str, int]]
) -> list[str]:
    """Return a sentence for each limit in `config.data` that leaves out source jets."""
    sentences = []
    for split, limit in get_split_sizes(config.data).items():
        counts = [class_counts[split] for class_counts in jet_counts.values()]
        if limit and limit < max(counts):
            unused_count = sum(max(0, count - limit) for count in counts)
            sentences.append(
                f"{unused_count:,} of the {sum(counts):,} source {_SPLIT_NAMES[split]} jets are "
                f"left out, as data.{split}_jets is {limit:,} per class. To use all, add "
                f"--set data.{split}_jets=all."
            )
    return sentences


def _describe_network(section: DensityConfig | ClassifierConfig) -> str:
    network, training = section.network, section.training
    return (
        f"width {network.width}, layers {network.layers}, heads {network.heads}, "
        f"epochs {training.epochs:,}, batch size {training.batch_size:,}, "
        f"learning rate {training.learning_rate:g}"
    )
