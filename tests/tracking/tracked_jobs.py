"""Jobs that log each workflow's real MLflow records for stub networks and trials, without Ray."""

from types import SimpleNamespace
from unittest.mock import patch

from jetray.config import load_explore_config, load_study_config
from jetray.data.files import SourceFile
from jetray.storage.directory import Directory
from jetray.storage.stage import Stage
from jetray.tracking.logger import MlflowLogger
from jetray.workflows.explore import mlflow_runs as explore_runs
from jetray.workflows.study import mlflow_runs as study_runs
from jetray.workflows.study.source_steps import TOKENS
from jetray.workflows.study.steps import DENSITIES
from jetray.workflows.sweep import mlflow_runs as sweep_runs

HISTORY = [
    {"step": 10, "epoch": 1, "train_loss": 3.5, "val_loss": 3.0},
    {"step": 20, "epoch": 2, "train_loss": 2.5, "val_loss": 2.0},
]
AUC = 0.9
TOKENS_STAGE = SimpleNamespace(name="tokens-key")


def write_report(run_directory, content="report"):
    report = Stage.from_inputs(Directory(run_directory), "report", 1, content)
    report.write_manifest([report.write_artifact("report.html", content.encode())])
    return report


def make_training_spec(name, epoch_count):
    config = load_study_config("demo").density
    history = HISTORY[:epoch_count]
    summary = {"history": history, "best": history[-1], "parameters": 100}
    return SimpleNamespace(
        name=name,
        stage=SimpleNamespace(name=f"{name}-key", is_finished=history == HISTORY, summary=summary),
        model_config=SimpleNamespace(
            head="joint", classes=("qcd",), transformer=config.network, architecture="transformer"
        ),
        user_code=None,
        training_config=config.training,
        read_status=lambda: summary,
    )


def make_trial_state(name, epoch_count):
    """Return a stub trial. The trial `first` reads a file, and `second` is a closure test."""
    spec = make_training_spec(name, epoch_count)
    plan = SimpleNamespace(
        user_code=None,
        truth_spec=object() if name == "second" else None,
        files=[SourceFile("/data/jets.root", size=100, modified=200)],
        get_stage=lambda step: TOKENS_STAGE if step is TOKENS else None,
    )
    return SimpleNamespace(
        name=name,
        trial=SimpleNamespace(id=f"{name}-id", settings={"seed": name}),
        plan=plan,
        error_message=None,
        is_finished=spec.stage.is_finished,
        is_pending=not spec.stage.is_finished,
        list_training_specs=lambda step: [spec] if step is DENSITIES else [],
        read_results=lambda: {"tasks": {}, "controls": {}, "losses": {}},
    )


def track_study(run_directory, content="report", during_job=lambda: None):
    """Log a study. `during_job` is called when `first` has finished and `second` is running."""
    directory = Directory(run_directory)
    study_record = study_runs.build_study_record(directory, load_study_config("demo"), TOKENS_STAGE)
    task = {"auc": AUC, "verdict": {"code": "gap", "sentence": "A gap."}}
    results = {"tasks": {"top": task}, "controls": {}, "entropy": {}}

    def build_network_record(name, epoch_count):
        spec = make_training_spec(name, epoch_count)
        return study_runs.build_network_record(study_record, spec, spec.read_status())

    with MlflowLogger(directory) as logger:
        logger.sync(build_network_record("first", 2))
        logger.sync(build_network_record("second", 1))
        during_job()
        logger.sync(build_network_record("second", 2))
        report = write_report(run_directory, content)
        logger.sync_all(study_runs.add_study_results(study_record, results, report))


def track_sweep(run_directory, content="report", during_job=lambda: None):
    """Log a sweep. `during_job` is called when `first` has finished and `second` is running."""
    sweep = SimpleNamespace(name="grid")
    with MlflowLogger(Directory(run_directory)) as logger:
        logger.sync(sweep_runs.build_trial_record(sweep, make_trial_state("first", 2)))
        logger.sync(sweep_runs.build_trial_record(sweep, make_trial_state("second", 1)))
        during_job()
        trials = [make_trial_state("first", 2), make_trial_state("second", 2)]
        report = write_report(run_directory, content)
        logger.sync_all(
            *(sweep_runs.build_trial_record(sweep, trial) for trial in trials),
            sweep_runs.build_finished_sweep_record(sweep, trials, [], report),
        )


def track_exploration(run_directory, content="report"):
    directory = Directory(run_directory)
    results = {
        "dimension": {"all": {"scales": [1.0], "dimensions": [2.0], "errors": [0.1]}},
        "sample": {},
        "medoids": {"cost": 4.0},
        "jets": {"classes": []},
        "anomaly": [],
    }
    config = load_explore_config("default")
    report = write_report(run_directory, content)
    with patch.object(explore_runs, "list_findings", return_value=[]):
        record = explore_runs.build_exploration_record(directory, config, results, report)
    with MlflowLogger(directory) as logger:
        logger.sync_all(record)


JOBS_WITH_CHILDREN = [track_study, track_sweep]
JOBS = [*JOBS_WITH_CHILDREN, track_exploration]
