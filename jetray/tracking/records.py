"""What a job logs to MLflow, as plain data. Importing this does not load MLflow."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from jetray.storage.stage import Stage

DESCRIPTION_TAG = "mlflow.note.content"
_LOSS_CURVE_KEYS = ("epoch", "train_loss", "val_loss")


class RunStatus(StrEnum):
    """MLflow's run statuses."""

    RUNNING = "RUNNING"
    FINISHED = "FINISHED"
    FAILED = "FAILED"
    KILLED = "KILLED"


class CurvePoint(NamedTuple):
    step: int
    value: float


type Curves = Mapping[str, Sequence[CurvePoint]]  # by metric name


@dataclass(frozen=True)
class RunRecord:
    """The state that one MLflow run should have."""

    # Identifies the run among those of its parent or, at the top level, of its output directory:
    # a stage name, or a list of JSON values. A later job with the same identity continues the run.
    identity: str | list[object]
    name: str
    params: Mapping[str, object] = field(default_factory=dict)  # may be nested
    parent: RunRecord | None = None
    status: RunStatus = RunStatus.RUNNING
    curves: Curves = field(default_factory=dict)
    metrics: Mapping[str, float] = field(default_factory=dict)
    tags: Mapping[str, str] = field(default_factory=dict)
    report: Stage | None = None  # its files are attached as artifacts
    is_immutable: bool = False  # whether a finished run is left alone, with any edits by its user


def build_loss_curves(history: Sequence[Mapping[str, Any]], prefix: str = "") -> Curves:
    """Return a network's training history as curves, with `prefix` before each metric name."""
    return {
        prefix + key: [CurvePoint(point["step"], point[key]) for point in history]
        for key in _LOSS_CURVE_KEYS
    }


def flatten_metrics(results: Mapping[str, object]) -> dict[str, float]:
    """Return the numbers in nested `results` by their dotted paths.

    >>> flatten_metrics({"top": {"auc": 0.9, "auc_interval": [0.8, 1], "note": "text"}})
    {'top.auc': 0.9, 'top.auc_interval.low': 0.8, 'top.auc_interval.high': 1.0}
    """
    values = {}
    for key, value in flatten_mapping(results):
        if key.endswith("_interval"):
            values[f"{key}.low"] = value[0]
            values[f"{key}.high"] = value[1]
        else:
            values[key] = value
    return {key: float(value) for key, value in values.items() if isinstance(value, int | float)}


def flatten_mapping(nested: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf of `nested` with its dotted path."""
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from flatten_mapping(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
