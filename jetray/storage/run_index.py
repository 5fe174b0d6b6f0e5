"""run.json, which lists the stages of a run directory's last finished study by role."""

from enum import StrEnum
from typing import Literal

from jetray.errors import JetrayError, suggest_name
from jetray.storage.directory import STAGES_DIRECTORY, Directory
from jetray.storage.stage import MANIFEST_FILE, Artifact, Stage

RUN_INDEX_FILE = "run.json"
EXPLORE_INDEX_FILE = "explore.json"
CURVES_FILE = "curves.parquet"  # an output of a study, beside run.json


class StageRole(StrEnum):
    """The keys of `stages` in run.json."""

    TOKENS = "tokens"  # the binned source jets, then the unbinned ones if there are any
    DENSITIES = "densities"
    SYNTHETIC = "synthetic"  # the training, validation and test jets
    MATCHED_JETS = "matched_jets"  # the matched classifiers' training and validation jets
    CLASSIFIERS = "classifiers"
    CONTROL_NETWORKS = "control_networks"
    SCORES = "scores"
    EVALUATION = "evaluation"
    LIMIT = "limit"
    EMD = "emd"
    TWO_SAMPLE = "two_sample"
    TAGGERS = "taggers"  # the scores of external taggers
    COMPARISONS = "comparisons"  # their gaps to the optimum
    REPORT = "report"


type StagesByRole = dict[str, list[Stage]]
type TrainingJets = Literal["source", "synthetic", "unbinned"]

# For each type of training jets: the role of its classifiers' stages, and their weights' `kind`.
_CLASSIFIER_STAGES = {
    "source": (StageRole.CONTROL_NETWORKS, "source classifier"),
    "synthetic": (StageRole.CLASSIFIERS, "classifier"),
    "unbinned": (StageRole.CONTROL_NETWORKS, "unbinned classifier"),
}


def load_study_stages(run_directory: Directory) -> StagesByRole:
    """Return the stages of the last finished study. Raises if there is none."""
    stage_names = {}
    if run_directory.contains(RUN_INDEX_FILE):
        stage_names = run_directory.read_json(RUN_INDEX_FILE)["stages"]
    if not stage_names:
        raise JetrayError(f"{run_directory} holds no finished study.")
    return {
        role: [Stage(run_directory / STAGES_DIRECTORY / name) for name in names]
        for role, names in stage_names.items()
    }


def find_density_weights(directory: Directory) -> dict[str, Artifact]:
    """Return the weights by class name. `directory` is a run directory or one density's stage."""
    if directory.contains(MANIFEST_FILE):
        stages = [Stage(directory)]
    else:
        stages = load_study_stages(directory)[StageRole.DENSITIES]
    if not all(stage.is_finished and stage.list_artifacts(kind="density") for stage in stages):
        raise JetrayError(f"{directory} holds no finished study, and no trained density.")
    return {
        class_name: stage.list_artifacts(kind="density")[0]
        for stage in stages
        for class_name in stage.summary["network"]["classes"]
    }


def find_classifier_weights(run_directory: Directory, trained_on: TrainingJets) -> list[Artifact]:
    """Return the weights of the shared classifier, or those of each task's in the tasks' order."""
    if trained_on not in _CLASSIFIER_STAGES:
        suggestion = suggest_name(str(trained_on), _CLASSIFIER_STAGES)
        raise JetrayError(f"trained_on cannot be {trained_on!r}. {suggestion}")
    role, kind = _CLASSIFIER_STAGES[trained_on]
    weight_files = []
    for stage in load_study_stages(run_directory).get(role, []):
        if stage.name.startswith(kind.replace(" ", "-")):  # an unfinished stage has only its name
            stage.require_finished()
            weight_files += stage.list_artifacts(kind=kind)
    if not weight_files:
        message = f"{run_directory} has no classifier that was trained on {trained_on} jets."
        if trained_on == "unbinned":
            message += " Run the study with --set controls.unbinned=true."
        raise JetrayError(message)
    return weight_files
