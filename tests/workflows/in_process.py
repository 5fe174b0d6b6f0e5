"""Running stages in the test's process. Training needs Ray, unless it is patched too."""

from types import SimpleNamespace

from jetray.runtime.session import Session
from jetray.runtime.tasks import list_uncommitted
from jetray.workflows.study import graph
from jetray.workflows.sweep import run as sweep_run


def run_stages_in_process(monkeypatch):
    """Make every `Session` run its ranges, tasks and trials serially, without Ray."""

    def run_ranges(_session, _title, stage, process_range, ranges):
        for entry_range in list_uncommitted(stage, ranges):
            process_range(entry_range)
        return stage.read_commits(entry_range.name for entry_range in ranges)

    def map_tasks(_session, tasks, _allocation, create_state=None):
        arguments = [create_state()] if create_state else []
        return (task(*arguments) for task in tasks)

    def run_pending_trials(job, _sweep, trials):
        for trial in trials:
            trial.plan.run_steps(job.session, trial.steps)

    allocation = SimpleNamespace(use_gpu=False, actor_count=1)
    nodes = SimpleNamespace(get_allocation=lambda *_, **__: allocation)
    monkeypatch.setattr(Session, "start", lambda _session: nodes)
    monkeypatch.setattr(Session, "run_ranges", run_ranges)
    monkeypatch.setattr(Session, "map_tasks", map_tasks)
    monkeypatch.setattr(sweep_run, "_run_pending_trials", run_pending_trials)


def train_networks_in_process(monkeypatch):
    """Make studies train their networks serially on the CPU, without Ray."""
    import torch

    from jetray.workflows.study.training.worker import train_network

    def train_networks(_session, _title, specs, _on_status):
        for spec in specs:
            if not spec.stage.is_finished:
                train_network(spec, torch.device("cpu"))

    monkeypatch.setattr(graph, "train_networks", train_networks)
