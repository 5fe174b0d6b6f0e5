"""The steps of a study that make networks, synthetic jets and scores.

Steps with the same `role` are declared in the order in which run.json lists their stages. That
order is part of the stored format. Those of `matched_steps.py` come after these.
"""

from functools import partial
from typing import NamedTuple

from jetray.data.model_inputs.source import SOURCE_KEY, describe_source
from jetray.jet_classes import get_half_class_names
from jetray.runtime.tasks import StageSpec
from jetray.storage.run_index import StageRole
from jetray.storage.stage import Artifact
from jetray.workflows.study.cost_model import Cost, Workload
from jetray.workflows.study.graph import DriverSpec, Phase, Step, StudyPlan
from jetray.workflows.study.sampling import Sampler
from jetray.workflows.study.scoring import ScoreType, Weights, build_scoring_stage
from jetray.workflows.study.shards import (
    SlicesByClass,
    get_split_sizes,
    list_shard_slices,
    select_first_jets,
)
from jetray.workflows.study.source_steps import (
    TOKENS,
    UNBINNED_JETS,
    get_binning,
    has_unbinned_control,
    select_source_jets,
)
from jetray.workflows.study.training.specs import (
    SpecsByClass,
    build_classifier_specs,
    build_density_specs,
    build_null_specs,
    get_weights,
)

_SOURCE_TRAINING_KEYS = ("seed", "data.train_jets", "data.val_jets")
SOURCE_CLASSIFIER_KEYS = (*_SOURCE_TRAINING_KEYS, "classifier", "controls.source_epochs")
_SOURCE_CONTROL_KEYS = ("data.test_jets", "controls.jets")
_PREFIX_COLUMN_COUNT = 14  # for the published limit of 128 constituents


# Densities, and the jets sampled from them


def _build_densities(plan: StudyPlan) -> SpecsByClass:
    tokens = plan.get_stage(TOKENS)
    specs = build_density_specs(plan.run_directory, plan.config, tokens)
    for spec in specs.values():  # `load_model` reads this from the manifest. It is in no key.
        spec.stage.cache_key_inputs[SOURCE_KEY] = describe_source(tokens)
    return specs


def _estimate_densities(workload: Workload) -> Cost:
    network_count = 1 if workload.is_density_shared else workload.class_count
    files_per_network = 1 + workload.config.controls.checkpoints
    return workload.estimate_density_training(network_count * files_per_network)


DENSITIES = Step(
    "densities",
    "Densities",
    Phase.TRAINING_DENSITIES,
    _build_densities,
    dependencies=(TOKENS,),
    config_keys=(*_SOURCE_TRAINING_KEYS, "density", "controls.checkpoints"),
    estimate_cost=_estimate_densities,
    role=StageRole.DENSITIES,
)
NULL_DENSITIES = Step(
    "null_densities",
    "Null control's densities",
    Phase.TRAINING_DENSITIES,
    lambda plan: build_null_specs(plan.run_directory, plan.config, plan.get_stage(TOKENS)),
    dependencies=(TOKENS,),
    config_keys=(*_SOURCE_TRAINING_KEYS, "density"),
    estimate_cost=lambda workload: workload.estimate_density_training(
        1 if workload.is_density_shared else 2 * workload.class_count
    ),
    role=StageRole.CONTROL_NETWORKS,
)


def create_sampler(plan: StudyPlan, densities: Weights) -> Sampler:
    config = plan.config
    return Sampler.from_densities(get_binning(plan), config.data.tasks, densities, config.seed)


def _declare_synthetic_step(split: str, title: str) -> Step[StageSpec]:
    def build_stage(plan: StudyPlan) -> StageSpec:
        sampler = create_sampler(plan, get_weights(plan.get_output(DENSITIES)))
        jet_count = get_split_sizes(plan.config.synthetic)[split]
        return sampler.build_stage(plan.run_directory, split, jet_count)

    return Step(
        f"synthetic_{split}",
        title,
        Phase.SAMPLING,
        build_stage,
        dependencies=(DENSITIES,),
        config_keys=(f"synthetic.{split}_jets",),
        estimate_cost=lambda workload: workload.estimate_sampling(
            workload.synthetic_jet_counts[split]
        ),
        role=StageRole.SYNTHETIC,
    )


SYNTHETIC_TRAIN = _declare_synthetic_step("train", "Synthetic training jets")
SYNTHETIC_VAL = _declare_synthetic_step("val", "Synthetic validation jets")
SYNTHETIC_TEST = _declare_synthetic_step("test", "Synthetic test jets")
SYNTHETIC_STEPS = {"train": SYNTHETIC_TRAIN, "val": SYNTHETIC_VAL, "test": SYNTHETIC_TEST}


def select_synthetic_jets(plan: StudyPlan, split: str) -> SlicesByClass:
    stage = plan.get_stage(SYNTHETIC_STEPS[split])
    return {name: list_shard_slices(stage, name, split) for name in plan.config.data.classes}


# Classifiers


def _build_classifiers(plan: StudyPlan) -> SpecsByClass:
    train_jets = select_synthetic_jets(plan, "train")
    val_jets = select_synthetic_jets(plan, "val")
    return build_classifier_specs(
        plan.run_directory,
        "classifier",
        plan.config,
        get_binning(plan),
        train_jets,
        val_jets,
        plan.user_code,
    )


def build_source_recipe_specs(
    plan: StudyPlan, role: str, train_jets: SlicesByClass, val_jets: SlicesByClass
) -> SpecsByClass:
    """Return classifiers of these jets, with the recipe of the classifiers on source jets."""
    return build_classifier_specs(
        plan.run_directory,
        role,
        plan.config,
        get_binning(plan),
        train_jets,
        val_jets,
        plan.user_code,
        plan.config.controls.source_epochs,
    )


def _build_source_classifiers(role: str, source: Step[DriverSpec], plan: StudyPlan) -> SpecsByClass:
    train_jets = select_source_jets(plan, "train", source)
    val_jets = select_source_jets(plan, "val", source)
    return build_source_recipe_specs(plan, role, train_jets, val_jets)


def estimate_source_classifiers(workload: Workload) -> Cost:
    epoch_count = workload.config.controls.source_epochs
    return workload.estimate_classifier_training(workload.source_jet_counts, epoch_count)


CLASSIFIERS = Step(
    "classifiers",
    "Classifiers",
    Phase.TRAINING_CLASSIFIERS,
    _build_classifiers,
    dependencies=(SYNTHETIC_TRAIN, SYNTHETIC_VAL),
    config_keys=("classifier",),
    estimate_cost=lambda workload: workload.estimate_classifier_training(
        workload.synthetic_jet_counts
    ),
    role=StageRole.CLASSIFIERS,
)
SOURCE_CLASSIFIERS = Step(
    "source_classifiers",
    "Classifiers on source jets",
    Phase.TRAINING_CLASSIFIERS,
    partial(_build_source_classifiers, "source classifier", TOKENS),
    dependencies=(TOKENS,),
    config_keys=SOURCE_CLASSIFIER_KEYS,
    estimate_cost=estimate_source_classifiers,
    role=StageRole.CONTROL_NETWORKS,
)
UNBINNED_CLASSIFIERS = Step(
    "unbinned_classifiers",
    "Classifiers on unbinned jets",
    Phase.TRAINING_CLASSIFIERS,
    partial(_build_source_classifiers, "unbinned classifier", UNBINNED_JETS),
    dependencies=(UNBINNED_JETS,),
    config_keys=SOURCE_CLASSIFIER_KEYS,
    estimate_cost=estimate_source_classifiers,
    role=StageRole.CONTROL_NETWORKS,
    is_enabled=has_unbinned_control,
)


# Scores


def _build_scores(
    plan: StudyPlan, score_type: ScoreType, networks: Weights, jets: SlicesByClass
) -> StageSpec:
    tasks = plan.config.data.tasks
    user_code = plan.user_code if score_type is ScoreType.LOGITS else None
    return build_scoring_stage(
        plan.run_directory, get_binning(plan), tasks, score_type, networks, jets, user_code
    )


def _build_held_out_scores(
    score_type: ScoreType, networks: Step[SpecsByClass], source: Step[DriverSpec], plan: StudyPlan
) -> StageSpec:
    """Return the stage that scores the validation and test jets of `source`."""
    val_jets = select_source_jets(plan, "val", source)
    test_jets = select_source_jets(plan, "test", source)
    jets = {name: [*val_jets[name], *test_jets[name]] for name in val_jets}
    return _build_scores(plan, score_type, get_weights(plan.get_output(networks)), jets)


def _declare_held_out_logits_step(
    name: str, title: str, classifiers: Step[SpecsByClass], source: Step[DriverSpec]
) -> Step[StageSpec]:
    return Step(
        name,
        title,
        Phase.TAGGING,
        partial(_build_held_out_scores, ScoreType.LOGITS, classifiers, source),
        dependencies=(classifiers, source),
        config_keys=("data.test_jets",),
        estimate_cost=lambda workload: workload.estimate_classifier_scoring(
            workload.held_out_jet_count
        ),
        role=StageRole.SCORES,
        is_enabled=source.is_enabled,
    )


def build_synthetic_logits(classifiers: Step[SpecsByClass], plan: StudyPlan) -> StageSpec:
    """Return the stage that scores the synthetic test jets with `classifiers`."""
    weights = get_weights(plan.get_output(classifiers))
    return _build_scores(plan, ScoreType.LOGITS, weights, select_synthetic_jets(plan, "test"))


def estimate_synthetic_logits(workload: Workload) -> Cost:
    return workload.estimate_classifier_scoring(workload.synthetic_jet_counts["test"])


SYNTHETIC_LOGITS = Step(
    "synthetic_logits",
    "Scores of synthetic jets",
    Phase.TAGGING,
    partial(build_synthetic_logits, CLASSIFIERS),
    dependencies=(CLASSIFIERS, SYNTHETIC_TEST),
    estimate_cost=estimate_synthetic_logits,
    role=StageRole.SCORES,
)
SOURCE_LOG_PROBS = Step(
    "source_log_probs",
    "Likelihoods of source jets",
    Phase.SCORING,
    partial(_build_held_out_scores, ScoreType.LOG_PROBS, DENSITIES, TOKENS),
    dependencies=(DENSITIES,),
    config_keys=("data.test_jets",),
    estimate_cost=lambda workload: workload.estimate_density_scoring(workload.held_out_jet_count),
    role=StageRole.SCORES,
)
SOURCE_LOGITS = _declare_held_out_logits_step(
    "source_logits", "Scores of source jets", SOURCE_CLASSIFIERS, TOKENS
)
UNBINNED_LOGITS = _declare_held_out_logits_step(
    "unbinned_logits", "Scores of unbinned jets", UNBINNED_CLASSIFIERS, UNBINNED_JETS
)
TRANSFER_LOGITS = _declare_held_out_logits_step(
    "transfer_logits", "Transfer to source jets", CLASSIFIERS, TOKENS
)


# Controls


class SnapshotSpecs(NamedTuple):
    """The stages for one snapshot of the densities' weights."""

    synthetic_jets: StageSpec
    source_log_probs: StageSpec


def _select_control_jets(plan: StudyPlan, jets: SlicesByClass) -> SlicesByClass:
    limit = plan.config.controls.jets
    return {name: select_first_jets(shard_slices, limit) for name, shard_slices in jets.items()}


def _build_null_sample(plan: StudyPlan) -> StageSpec:
    config = plan.config
    half_pairs = [get_half_class_names(name) for name in config.data.classes]
    densities = get_weights(plan.get_output(NULL_DENSITIES))
    sampler = Sampler.from_densities(get_binning(plan), half_pairs, densities, config.seed)
    return sampler.build_stage(plan.run_directory, "test", config.controls.jets, "null")


def list_snapshot_weights(plan: StudyPlan) -> list[dict[str, Artifact]]:
    specs = plan.get_output(DENSITIES)
    return [get_weights(specs, index) for index in range(plan.config.controls.checkpoints)]


def _build_snapshots(plan: StudyPlan) -> list[SnapshotSpecs]:
    source_jets = _select_control_jets(plan, select_source_jets(plan, "test"))
    jet_count = plan.config.controls.jets
    return [
        SnapshotSpecs(
            create_sampler(plan, densities).build_stage(
                plan.run_directory, "test", jet_count, "checkpoint"
            ),
            _build_scores(plan, ScoreType.LOG_PROBS, densities, source_jets),
        )
        for densities in list_snapshot_weights(plan)
    ]


def _estimate_snapshots(workload: Workload) -> Cost:
    cost = workload.estimate_sampling(workload.control_jet_count)
    cost += workload.estimate_density_scoring(workload.source_control_jet_count)
    return cost * workload.config.controls.checkpoints


def _build_prefix_scores(plan: StudyPlan, jets: SlicesByClass) -> StageSpec:
    densities = get_weights(plan.get_output(DENSITIES))
    return _build_scores(
        plan, ScoreType.PREFIX_LOG_PROBS, densities, _select_control_jets(plan, jets)
    )


NULL_SAMPLE = Step(
    "null_sample",
    "Null control's jets",
    Phase.SAMPLING_NULL,
    _build_null_sample,
    dependencies=(NULL_DENSITIES,),
    config_keys=("controls.jets",),
    estimate_cost=lambda workload: workload.estimate_sampling(2 * workload.control_jet_count),
    role=StageRole.SCORES,
)
SNAPSHOTS = Step(
    "snapshots",
    "Checkpoints",
    Phase.SNAPSHOTS,
    _build_snapshots,
    dependencies=(DENSITIES,),
    config_keys=_SOURCE_CONTROL_KEYS,
    estimate_cost=_estimate_snapshots,
    role=StageRole.SCORES,
)
SYNTHETIC_PREFIXES = Step(
    "synthetic_prefixes",
    "Build-up of the LLR",
    Phase.SCORING,
    lambda plan: _build_prefix_scores(plan, select_synthetic_jets(plan, "test")),
    dependencies=(SYNTHETIC_TEST,),
    config_keys=("controls.jets",),
    estimate_cost=lambda workload: workload.estimate_density_scoring(
        min(workload.control_jet_count, workload.synthetic_jet_counts["test"]), _PREFIX_COLUMN_COUNT
    ),
    role=StageRole.SCORES,
)
SOURCE_PREFIXES = Step(
    "source_prefixes",
    "Build-up on source jets",
    Phase.SCORING,
    lambda plan: _build_prefix_scores(plan, select_source_jets(plan, "test")),
    dependencies=(DENSITIES,),
    config_keys=_SOURCE_CONTROL_KEYS,
    estimate_cost=lambda workload: workload.estimate_density_scoring(
        workload.source_control_jet_count, _PREFIX_COLUMN_COUNT
    ),
    role=StageRole.SCORES,
)
