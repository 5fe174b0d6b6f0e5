"""Recognising a run directory, and loading its last finished study."""

from itertools import chain
from typing import NamedTuple

from jetray.config import StudyConfig, from_yaml
from jetray.storage.directory import STAGES_DIRECTORY, Directory
from jetray.storage.run_index import (
    CURVES_FILE,
    RUN_INDEX_FILE,
    StageRole,
    StagesByRole,
    load_study_stages,
)
from jetray.storage.stage import Stage
from jetray.workflows.job import CONFIG_FILE, RESULTS_FILE, OutputSpec

RUN_OUTPUT = OutputSpec(
    "jetray run",
    RUN_INDEX_FILE,
    required_keys={"stages": dict},
    initial_record={"stages": {}},
    reserved_names=(
        "report.html",
        RESULTS_FILE,
        CURVES_FILE,
        CONFIG_FILE,
        "figures",
        STAGES_DIRECTORY,
    ),
    uses_mlflow=True,
)


class FinishedStudy(NamedTuple):
    config: StudyConfig
    stages: StagesByRole  # without the report


def load_finished_study(run_directory: Directory) -> FinishedStudy:
    """Return the last finished study. Its stages are immutable, so this needs no lease."""
    stages = load_study_stages(run_directory)
    for stage in chain(*stages.values()):
        stage.require_finished()
    (report,) = stages.pop(StageRole.REPORT)
    # The copy in the run directory is one that users edit for their next run.
    (config_artifact,) = (item for item in report.list_artifacts() if item.name == CONFIG_FILE)
    return FinishedStudy(from_yaml(config_artifact.read()), stages)


def get_synthetic_test_stage(stages: StagesByRole) -> Stage:
    _, _, test_stage = stages[StageRole.SYNTHETIC]
    return test_stage
