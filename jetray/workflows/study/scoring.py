"""Scoring jets with trained networks."""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from functools import partial

from jetray.density.tokenizer import Binning, Tokens
from jetray.ragged import Array
from jetray.runtime.tasks import StageSpec, Task
from jetray.storage.directory import Directory
from jetray.storage.stage import Artifact, ArtifactRecord, Stage
from jetray.taggers.user_code import UserCode
from jetray.workflows.study.networks import load_cached_network
from jetray.workflows.study.shards import (
    ShardSlice,
    SlicesByClass,
    encode_shard,
    list_slice_artifacts,
)

VERSION = 1
_PREFIX_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512)

type Weights = Mapping[str, Artifact]  # by class name
type TaggingTasks = Sequence[tuple[str, str]]  # each is a signal and its background
type ColumnFunction = Callable[[Weights, Tokens], dict[str, Array]]


class ScoreType(StrEnum):
    """The columns that a scoring stage computes. The value is part of the stage's key."""

    LOG_PROBS = "log_probs"
    PREFIX_LOG_PROBS = "prefix_log_probs"
    LOGITS = "logit_ratios"


def select_networks(class_name: str, tasks: TaggingTasks, networks: Weights) -> Weights:
    """Return the networks of the tasks that contain `class_name`."""
    compared_classes = {name for task in tasks if class_name in task for name in task}
    return {name: weights for name, weights in networks.items() if name in compared_classes}


def compute_log_prob_columns(densities: Weights, tokens: Tokens) -> dict[str, Array]:
    """Return a column `log_prob_<class>` for each class."""
    from jetray.density.inference.scoring import compute_log_probs

    return {
        f"log_prob_{class_name}": compute_log_probs(
            load_cached_network(weights), tokens, class_name
        )
        for class_name, weights in densities.items()
    }


def list_prefix_lengths(binning: Binning) -> list[int]:
    max_length = binning.max_constituents
    return [*(length for length in _PREFIX_LENGTHS if length < max_length), max_length]


def compute_prefix_columns(densities: Weights, tokens: Tokens) -> dict[str, Array]:
    """Return a column `first_<length>_<class>` for each class and each prefix length."""
    from jetray.density.inference.scoring import compute_prefix_log_probs

    columns = {}
    for class_name, weights in densities.items():
        density = load_cached_network(weights)
        lengths = list_prefix_lengths(density.binning)
        log_probs = compute_prefix_log_probs(density, tokens, class_name, lengths)
        for length, column in zip(lengths, log_probs.T, strict=True):
            columns[f"first_{length}_{class_name}"] = column
    return columns


def compute_logit_columns(
    classifiers: Weights, tokens: Tokens, user_code: UserCode | None = None
) -> dict[str, Array]:
    """Return a column `logit_<signal>` for each signal, relative to the background."""
    from jetray.density.inference.scoring import compute_logits

    columns = {}
    for weights in {weights.uri: weights for weights in classifiers.values()}.values():
        classifier = load_cached_network(weights, user_code)
        background_logits, *signal_logits = compute_logits(classifier, tokens).T
        for signal, logits in zip(classifier.classes[1:], signal_logits, strict=True):
            columns[f"logit_{signal}"] = logits - background_logits
    return columns


def _select_column_function(score_type: ScoreType, user_code: UserCode | None) -> ColumnFunction:
    match score_type:
        case ScoreType.LOG_PROBS:
            return compute_log_prob_columns
        case ScoreType.PREFIX_LOG_PROBS:
            return compute_prefix_columns
        case ScoreType.LOGITS:
            return partial(compute_logit_columns, user_code=user_code)


def compute_kinematics(binning: Binning, tokens: Tokens) -> dict[str, Array]:
    """Return the columns that every shard of scores has, so that cuts need no cells."""
    jets = binning.decode(tokens)
    return {"pt": jets.pt, "mass": jets.mass, "constituents": tokens.counts}


def build_scoring_stage(
    run_directory: Directory,
    binning: Binning,
    tagging_tasks: TaggingTasks,
    score_type: ScoreType,
    networks: Weights,
    jets: SlicesByClass,
    user_code: UserCode | None = None,
) -> StageSpec:
    """Return the stage that scores each class's jets with the networks of its tasks."""
    row_counts = [[name, [shard.row_count for shard in shards]] for name, shards in jets.items()]
    settings = {"scores": score_type.value, "jets": row_counts}
    if user_code:  # an edit that affects only evaluation mode leaves the weights unchanged
        settings["code"] = user_code.digest
    compute_columns = _select_column_function(score_type, user_code)
    inputs = [*networks.values(), *list_slice_artifacts(*jets.values())]
    stage = Stage.from_inputs(run_directory, "scores", VERSION, settings, inputs)
    tasks = []
    for class_name, shard_slices in jets.items():
        class_networks = select_networks(class_name, tagging_tasks, networks)
        for index, shard_slice in enumerate(shard_slices):
            name = f"{class_name}-{index:05d}"
            run = partial(
                score_shard_slice,
                stage,
                name,
                binning,
                shard_slice,
                compute_columns,
                class_networks,
            )
            tasks.append(Task(name, shard_slice.row_count, run))
    return StageSpec(stage, tasks, allow_gpu=True)


def score_shard_slice(
    stage: Stage,
    task_name: str,
    binning: Binning,
    shard_slice: ShardSlice,
    compute_columns: ColumnFunction,
    networks: Weights,
) -> list[ArtifactRecord]:
    tokens, ids = shard_slice.load()
    scores = compute_columns(networks, tokens)
    content = encode_shard(ids, None, **scores, **compute_kinematics(binning, tokens))
    metadata = shard_slice.artifact.metadata | {"jets": len(ids)}
    return [stage.write_artifact(f"{task_name}.parquet", content, **metadata)]
