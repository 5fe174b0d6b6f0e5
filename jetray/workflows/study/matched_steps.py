"""The steps of the matched classifiers, which measure how much a tagger loses to limited data.

A matched classifier is the classifier on source jets, trained on synthetic jets instead. It has the
same recipe, and as many training and validation jets of each class.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from jetray.config import StudyConfig
from jetray.runtime.tasks import StageSpec
from jetray.storage.run_index import StageRole
from jetray.storage.stage import Stage
from jetray.workflows.study import sampling, steps
from jetray.workflows.study.cost_model import Cost, Workload
from jetray.workflows.study.graph import Phase, Step, StudyPlan
from jetray.workflows.study.shards import (
    SlicesByClass,
    count_jets,
    get_split_sizes,
    list_shard_slices,
)
from jetray.workflows.study.source_steps import select_source_jets
from jetray.workflows.study.training.specs import SpecsByClass, get_weights

_SPLITS = ("train", "val")
# These decide whether the study's own classifiers serve as the matched ones.
SAMPLE_SIZE_KEYS = ("synthetic.train_jets", "synthetic.val_jets")
# The relative difference in a class's size up to which they do. Random splits are never equal.
# Validation jets only select the best epoch, so their number matters less.
_SIZE_TOLERANCES = {"train": 0.05, "val": 0.25}


def _can_reuse_classifiers(config: StudyConfig, class_sizes: Mapping[str, Iterable[int]]) -> bool:
    """Return whether `CLASSIFIERS` match source classes with `class_sizes` in each split."""
    if config.controls.source_epochs not in (None, config.classifier.training.epochs):
        return False
    synthetic_sizes = get_split_sizes(config.synthetic)
    return all(
        math.isclose(jet_count, synthetic_sizes[split], rel_tol=tolerance)
        for split, tolerance in _SIZE_TOLERANCES.items()
        for jet_count in class_sizes[split]
    )


def _count_source_jets(plan: StudyPlan, split: str) -> dict[str, int]:
    return {name: count_jets(slices) for name, slices in select_source_jets(plan, split).items()}


def _reuses_classifiers(plan: StudyPlan) -> bool:
    class_sizes = {split: _count_source_jets(plan, split).values() for split in _SPLITS}
    return _can_reuse_classifiers(plan.config, class_sizes)


def _estimate_unless_reused(estimate_cost: Callable[[Workload], Cost], workload: Workload) -> Cost:
    if _can_reuse_classifiers(workload.config, workload.source_class_sizes):
        return Cost()
    return estimate_cost(workload)


def _build_sample(plan: StudyPlan, split: str) -> StageSpec:
    """Return the stage of the matched classifiers' jets.

    It is not a prefix of a larger sample. A sweep's trials with different sample sizes would then
    find only after sampling that they share a classifier, and would train it concurrently.
    """
    if _reuses_classifiers(plan):
        return plan.get_output(steps.SYNTHETIC_STEPS[split])
    jet_counts = _count_source_jets(plan, split)
    sampler = steps.create_sampler(plan, get_weights(plan.get_output(steps.DENSITIES)))
    settings = sampler.settings | {"split": split, "jets": jet_counts}
    stage = Stage.from_inputs(plan.run_directory, f"matched-{split}", sampling.VERSION, settings)
    tasks = []
    for class_index, class_name in enumerate(sampler.classes):
        # `build_tasks` cycles through the classes, shard by shard.
        all_tasks = sampler.build_tasks(stage, split, jet_counts[class_name])
        tasks += all_tasks[class_index :: len(sampler.classes)]
    return StageSpec(stage, tasks, allow_gpu=True, list_warnings=sampling.list_sampler_warnings)


def _estimate_samples(workload: Workload) -> Cost:
    return workload.estimate_sampling(sum(workload.source_jet_counts[split] for split in _SPLITS))


MATCHED_JETS: Step[Mapping[str, StageSpec]] = Step(
    "matched_jets",
    "Matched synthetic jets",
    Phase.SAMPLING,
    lambda plan: {split: _build_sample(plan, split) for split in _SPLITS},
    dependencies=(steps.DENSITIES,),
    config_keys=(*SAMPLE_SIZE_KEYS, "controls.source_epochs", "classifier.training.epochs"),
    estimate_cost=partial(_estimate_unless_reused, _estimate_samples),
    role=StageRole.MATCHED_JETS,
)


def _select_matched_jets(plan: StudyPlan, split: str) -> SlicesByClass:
    stage = plan.get_output(MATCHED_JETS)[split].stage
    return {name: list_shard_slices(stage, name, split) for name in plan.config.data.classes}


def _build_classifiers(plan: StudyPlan) -> SpecsByClass:
    if _reuses_classifiers(plan):
        return plan.get_output(steps.CLASSIFIERS)
    train_jets, val_jets = (_select_matched_jets(plan, split) for split in _SPLITS)
    return steps.build_source_recipe_specs(plan, "matched classifier", train_jets, val_jets)


MATCHED_CLASSIFIERS = Step(
    "matched_classifiers",
    "Matched classifiers",
    Phase.TRAINING_CLASSIFIERS,
    _build_classifiers,
    dependencies=(MATCHED_JETS,),
    config_keys=steps.SOURCE_CLASSIFIER_KEYS,
    estimate_cost=partial(_estimate_unless_reused, steps.estimate_source_classifiers),
    role=StageRole.CONTROL_NETWORKS,
)
# If the classifiers are those of `CLASSIFIERS`, this has the stage of `SYNTHETIC_LOGITS`.
MATCHED_LOGITS = Step(
    "matched_logits",
    "Matched classifiers' scores",
    Phase.TAGGING,
    partial(steps.build_synthetic_logits, MATCHED_CLASSIFIERS),
    dependencies=(MATCHED_CLASSIFIERS, steps.SYNTHETIC_TEST),
    estimate_cost=partial(_estimate_unless_reused, steps.estimate_synthetic_logits),
    role=StageRole.SCORES,
)
