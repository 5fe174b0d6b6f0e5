"""Running only the steps of a study that read its source files."""

from jetray.config import load_study_config
from jetray.data.files import find_files
from jetray.runtime.session import Session
from jetray.storage.directory import Directory
from jetray.workflows.study.graph import StudyPlan, resolve_steps
from jetray.workflows.study.source_steps import TOKENS


def tokenise_sources(root_directory, *overrides, step=TOKENS):
    """Run `step` on `root_directory / "data"` into `root_directory / "run"`. Returns its stage."""
    config = load_study_config("demo", ["data.signals=top", *overrides])
    run_directory = Directory(root_directory / "run")
    plan = StudyPlan(run_directory, config, find_files(root_directory / "data"))
    with Session(run_directory, config.resources) as session:
        plan.run_steps(session, resolve_steps([step]))
    return plan.get_stage(step)
