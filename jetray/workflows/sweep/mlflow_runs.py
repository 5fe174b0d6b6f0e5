"""A sweep in MLflow: a parent run, and a child run for each trial.

All children use the same names for their parameters and metrics, so MLflow's pages compare them.
"""

from collections.abc import Sequence
from dataclasses import asdict, replace

from jetray.jet_classes import get_base_class_name
from jetray.stats.scaling.results import ALL_CLASSES
from jetray.storage.stage import Stage
from jetray.tracking.records import (
    DESCRIPTION_TAG,
    CurvePoint,
    Curves,
    RunRecord,
    RunStatus,
    build_loss_curves,
    flatten_metrics,
)
from jetray.workflows.study.source_steps import TOKENS
from jetray.workflows.sweep.grid import Sweep
from jetray.workflows.sweep.results import describe_networks
from jetray.workflows.sweep.series import NETWORK_SPECS
from jetray.workflows.sweep.trial import TrialState

_MAX_DESCRIPTION_LENGTH = 5000


def build_sweep_record(sweep: Sweep) -> RunRecord:
    """Return the parent run. It has no parameters, so that an extended sweep can continue it."""
    return RunRecord([sweep.name], f"sweep {sweep.name}")


def build_finished_sweep_record(
    sweep: Sweep, trials: Sequence[TrialState], findings: Sequence[str], report: Stage
) -> RunRecord:
    description = "\n".join(f"- {sentence}" for sentence in findings)
    return replace(
        build_sweep_record(sweep),
        status=RunStatus.FINISHED,
        metrics={"trials": sum(trial.is_finished for trial in trials)},
        tags={DESCRIPTION_TAG: description[:_MAX_DESCRIPTION_LENGTH]},
        report=report,
    )


def build_trial_record(sweep: Sweep, state: TrialState) -> RunRecord:
    plan = state.plan
    source = plan.get_stage(TOKENS).name if plan.truth_spec else list(map(asdict, plan.files))
    identity: list[object] = [state.trial.id, source]
    params = dict(state.trial.settings)
    if plan.user_code:  # an edited module is another trial
        identity.append(plan.user_code.digest)
        params["classifier.code_digest"] = plan.user_code.digest
    record = RunRecord(
        identity,
        state.name,
        params,
        parent=build_sweep_record(sweep),
        curves=_build_trial_curves(state),
    )
    if state.is_pending:
        return record
    results = state.read_results()
    metrics: dict[str, object] = {**results["tasks"], **results["controls"]}
    for network_type, network in describe_networks(state, results).items():
        losses = network["losses"]
        sizes = {key: value for key, value in network.items() if key != "losses"}
        metrics[network_type] = {**sizes, **losses.get(ALL_CLASSES, losses)}
    return replace(
        record,
        status=RunStatus.FAILED if state.error_message else RunStatus.FINISHED,
        metrics=flatten_metrics(metrics),
        tags={DESCRIPTION_TAG: state.error_message or ""},
    )


def _build_trial_curves(state: TrialState) -> Curves:
    """Return the loss curves as `density.val_loss`, or `density.top.val_loss` for several."""
    curves: dict[str, Sequence[CurvePoint]] = {}
    for network_type, network_spec in NETWORK_SPECS.items():
        specs = state.list_training_specs(network_spec.training_step)
        for spec in specs:
            prefix = f"{network_type}."
            if len(specs) > 1:
                prefix += f"{get_base_class_name(spec.model_config.classes[-1])}."
            curves |= build_loss_curves(spec.read_status()["history"], prefix)
    return curves
