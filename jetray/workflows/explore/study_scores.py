"""Inputs from a finished study: its synthetic test jets, and the scores of its networks."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from jetray.density.model_config import ModelConfig
from jetray.density.tokenizer import Binning
from jetray.errors import JetrayError, shorten_text
from jetray.jets import Jets
from jetray.ragged import Array
from jetray.runtime.tasks import StageSpec, Task
from jetray.storage.directory import Directory
from jetray.storage.run_index import (
    RUN_INDEX_FILE,
    StageRole,
    StagesByRole,
    find_density_weights,
    load_study_stages,
)
from jetray.storage.stage import Artifact, ArtifactRecord, Stage
from jetray.workflows.explore.ingest import VERSION, write_shards
from jetray.workflows.study.scoring import Weights, compute_log_prob_columns, compute_logit_columns
from jetray.workflows.study.shards import ShardSlice, list_shard_slices, load_binning

_REQUIRED_ROLES = (
    StageRole.TOKENS,
    StageRole.DENSITIES,
    StageRole.SYNTHETIC,
    StageRole.CLASSIFIERS,
    StageRole.SCORES,
)


def is_study(source: str) -> bool:
    try:
        return Directory(source).contains(RUN_INDEX_FILE)
    except JetrayError:  # a URL that only the readers can open
        return False


@dataclass(frozen=True)
class StudyTaggers:
    """A study's densities, and the classifiers that it trained on their synthetic jets."""

    binning: Binning
    densities: Weights  # by class
    classifiers: Weights  # by signal class
    user_architecture: str | None  # the name of a user's module, which is never imported

    @classmethod
    def from_run(cls, run_directory: Directory) -> StudyTaggers:
        stages = _load_finished_stages(run_directory)
        classifiers = {
            signal: stage.list_artifacts(kind="classifier")[0]
            for stage in stages[StageRole.CLASSIFIERS]
            for signal in stage.summary["network"]["classes"][1:]
        }
        binning = load_binning(stages[StageRole.TOKENS][0])
        config = ModelConfig.from_json(stages[StageRole.CLASSIFIERS][0].summary["network"])
        user_architecture = config.architecture if config.is_user_module else None
        return cls(binning, find_density_weights(run_directory), classifiers, user_architecture)

    @property
    def artifacts(self) -> list[Artifact]:
        return [*self.densities.values(), *self.classifiers.values()]

    @property
    def background(self) -> str:
        return next(name for name in self.densities if name not in self.classifiers)

    def describe_missing_scores(self) -> list[str]:
        """Return a sentence if `score_jets` cannot compute the logits."""
        if not self.user_architecture:
            return []
        return [
            "The logits and departures are left out: the study's classifier is the module "
            f"'{shorten_text(self.user_architecture, 200)}', and jetray never imports code that a "
            "run directory names."
        ]

    def score_jets(self, jets: Jets) -> dict[str, Array]:
        """Run the networks on `jets`, and return the columns of `compute_score_columns`."""
        tokens = self.binning.encode(jets)
        log_probs = compute_log_prob_columns(self.densities, tokens)
        logits = {} if self.user_architecture else compute_logit_columns(self.classifiers, tokens)
        return self.compute_score_columns(log_probs | logits, len(jets))

    def compute_score_columns(
        self, network_outputs: Mapping[str, Array], jet_count: int
    ) -> dict[str, Array]:
        """Return `llr_<signal>` and `logit_<signal>`, with NaN for jets without these outputs."""
        missing = np.full(jet_count, np.nan)
        columns = {}
        for signal in self.classifiers:
            signal_log_prob = network_outputs.get(f"log_prob_{signal}", missing)
            background_log_prob = network_outputs.get(f"log_prob_{self.background}", missing)
            with np.errstate(invalid="ignore"):
                llr = signal_log_prob - background_log_prob
            logit = network_outputs.get(f"logit_{signal}", missing)
            columns[f"llr_{signal}"] = llr
            columns[f"logit_{signal}"] = np.where(np.isnan(llr), np.nan, logit)
        return columns


def build_study_jets_stage(output_directory: Directory, run_directory: Directory) -> StageSpec:
    """Return the stage that shards the study's synthetic test jets, whose LLR is optimal."""
    stages = _load_finished_stages(run_directory)
    taggers = StudyTaggers.from_run(run_directory)
    synthetic_stage = stages[StageRole.SYNTHETIC][-1]
    scores_stage = stages[StageRole.SCORES][0]
    inputs = [*synthetic_stage.list_artifacts(), *scores_stage.list_artifacts()]
    stage = Stage.from_inputs(output_directory, "jets", VERSION, run_directory.uri, inputs)
    tasks: list[Task] = []
    for class_name in taggers.densities:
        for jet_slice, score_slice in zip(
            list_shard_slices(synthetic_stage, class_name, "test"),
            list_shard_slices(scores_stage, class_name, "test"),
            strict=True,
        ):
            task_name = f"{len(tasks):05d}"
            copy_slice = partial(
                _copy_slice, stage, task_name, taggers, class_name, jet_slice, score_slice
            )
            tasks.append(Task(task_name, score_slice.row_count, copy_slice))
    return StageSpec(stage, tasks)


def _copy_slice(
    stage: Stage,
    task_name: str,
    taggers: StudyTaggers,
    class_name: str,
    jet_slice: ShardSlice,
    score_slice: ShardSlice,
) -> list[ArtifactRecord]:
    """Decode the jets of `jet_slice`, and write them as shards with their stored scores."""
    network_outputs: dict[str, Array] = {}
    for shard_slice in (jet_slice, score_slice):
        names = [
            name
            for name in shard_slice.list_column_names()
            if name.startswith(("log_prob_", "logit_"))
        ]
        network_outputs |= zip(names, shard_slice.read_columns(*names), strict=True)
    tokens, ids = jet_slice.load()
    columns = {"id": ids, "entry": np.arange(len(ids)), "label": np.full(len(ids), class_name)}
    columns |= taggers.compute_score_columns(network_outputs, len(ids))
    jets = taggers.binning.decode(tokens, **columns)
    return write_shards(stage, task_name, jet_slice.artifact.uri, [jets])


def _load_finished_stages(run_directory: Directory) -> StagesByRole:
    stages = load_study_stages(run_directory)
    for role in _REQUIRED_ROLES:
        for stage in stages[role]:
            stage.require_finished()
    return stages
