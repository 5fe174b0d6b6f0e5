"""`jetray run`: the tagging-limit study, from source files to the report."""

from functools import partial

from jetray.config import StudyConfig
from jetray.config.auto import SizeRequest
from jetray.console import get_logger
from jetray.runtime.session import Session
from jetray.stats.results import StudyResults
from jetray.storage.directory import Directory
from jetray.workflows.job import open_job
from jetray.workflows.study.cost_model import Hardware
from jetray.workflows.study.external_taggers import list_stored_taggers
from jetray.workflows.study.graph import StudyPlan
from jetray.workflows.study.hardware import count_hardware
from jetray.workflows.study.mlflow_runs import build_network_record, build_study_record
from jetray.workflows.study.report import publish_study
from jetray.workflows.study.run_directory import RUN_OUTPUT
from jetray.workflows.study.size_choice import resolve_sizes, store_choice
from jetray.workflows.study.size_messages import (
    describe_choice,
    describe_expected_time,
    describe_unused_jets,
)
from jetray.workflows.study.source_steps import TOKENS, get_source_size, split_source_steps
from jetray.workflows.study.sources import find_source_files
from jetray.workflows.study.step_list import list_study_steps
from jetray.workflows.study.tokenization import describe_counts
from jetray.workflows.study.training.pretrained import resolve_pretrained_shape
from jetray.workflows.study.training.specs import TrainingSpec, TrainingStatus
from jetray.workflows.study.user_module import check_user_module

logger = get_logger(__name__)


def run_study(
    config: StudyConfig, run_directory: Directory, size_request: SizeRequest | None = None
) -> StudyResults:
    """Run each stage that `run_directory` lacks. Returns the content of results.json.

    With `size_request`, the sizes in `config` are replaced once the source jets are counted.
    """
    config, size_request = resolve_pretrained_shape(run_directory, config, size_request)
    plan = StudyPlan(run_directory, config, find_source_files(config))
    if plan.user_code:
        logger.info(check_user_module(config, plan.user_code))
    steps = list_study_steps()
    source_steps, remaining_steps = split_source_steps(steps)
    with open_job(
        run_directory, RUN_OUTPUT, config.resources, plan.files, trains_networks=True
    ) as job:
        if plan.user_code:
            job.session.add_node_check(plan.user_code.require_installed_packages)
        if size_request and size_request.time_budget and not plan.is_finished(TOKENS):
            # This raises for a budget that is too short, before tokenising has taken any of it.
            get_hardware = partial(_fetch_hardware, job.session)
            resolve_sizes(plan, get_source_size(plan), size_request, get_hardware)
        plan.run_steps(job.session, source_steps)
        log_jet_counts(plan)
        if size_request:
            plan = _select_sizes(plan, size_request, job.session)
            config = plan.config
        for sentence in describe_unused_jets(config, get_source_size(plan).jet_counts):
            logger.warning(f"  {sentence}")
        study_record = build_study_record(run_directory, config, plan.get_stage(TOKENS))

        def track_network(spec: TrainingSpec, status: TrainingStatus) -> None:
            job.mlflow.sync(build_network_record(study_record, spec, status))

        plan.run_steps(job.session, remaining_steps, track_network)
        stages = plan.group_stages_by_role(steps)
        return publish_study(job, config, stages, list_stored_taggers(run_directory))


def log_jet_counts(plan: StudyPlan) -> None:
    for sentence in describe_counts(plan.get_stage(TOKENS).summary):
        logger.info(f"  {sentence}")


def _select_sizes(plan: StudyPlan, request: SizeRequest, session: Session) -> StudyPlan:
    """Return the plan with its automatic sizes, after storing and logging them."""
    source_size = get_source_size(plan)
    get_hardware = partial(_fetch_hardware, session)
    plan, choice = resolve_sizes(plan, source_size, request, get_hardware)
    if plan.user_code and not choice.is_stored:  # the first check had placeholder sizes
        check_user_module(plan.config, plan.user_code)
    if not choice.is_stored:
        store_choice(plan.run_directory, choice)
    for line in describe_choice(plan.config, choice):
        logger.info(line)
    for line in describe_expected_time(plan, source_size, request, get_hardware):
        logger.info(line)
    return plan


def _fetch_hardware(session: Session) -> Hardware:
    return count_hardware(session.start().get_allocation())
