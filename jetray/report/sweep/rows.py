"""A sweep's results as a flat table, with one row for each trial and task."""

from collections.abc import Iterator, Mapping
from typing import Final, NamedTuple, cast

import pyarrow as pa
import pyarrow.parquet as pq

from jetray.stats.results import get_interval
from jetray.stats.scaling.results import ALL_CLASSES, SweepResults, TrialResults
from jetray.storage.directory import FORMAT_VERSION

_TASK_KEYS: Final = (
    "optimum",
    "llr_on_source",
    "classifier",
    "classifier_on_source",
    "gap",
    "calibration",
    "limit",
    "matched_classifier",
    "source_bound",
    "truth",
)


class TrialRow(NamedTuple):
    """One task of one trial."""

    trial: TrialResults
    signal: str
    columns: dict[str, object]  # as in trials.parquet, without those that the trial did not measure

    def get_number(self, column: str) -> float | None:
        """Return the value of a numeric `column`, or None if it was not measured."""
        return cast(float | None, self.columns.get(column))


def build_rows(results: SweepResults) -> list[TrialRow]:
    return [
        TrialRow(trial, signal, dict(_iterate_columns(trial, signal)))
        for trial in results["trials"]
        for signal in trial["tasks"]
    ]


def to_parquet(results: SweepResults) -> bytes:
    """Return the contents of trials.parquet."""
    rows = build_rows(results)
    names = dict.fromkeys(name for row in rows for name in row.columns)
    table = pa.table({name: [row.columns.get(name) for row in rows] for name in names})
    fields = [_replace_null_type(field) for field in table.schema]
    schema = pa.schema(fields, {"format_version": str(FORMAT_VERSION)})
    sink = pa.BufferOutputStream()
    pq.write_table(table.cast(schema), sink)
    return sink.getvalue().to_pybytes()


def _replace_null_type(field: pa.Field) -> pa.Field:
    """Give a type to a column whose values are all None, for which Arrow infers none."""
    if field.type != pa.null():
        return field
    return field.with_type(pa.string() if field.name == "problem" else pa.float64())


def _iterate_columns(trial: TrialResults, signal: str) -> Iterator[tuple[str, object]]:
    background = trial["background"]
    yield "trial", trial["id"]
    yield "signal", signal
    yield "background", background
    for key in ("name", "grids", "status", "problem"):
        yield key, trial[key]
    for config_key, value in trial["settings"].items():
        yield config_key.replace(".", "_"), value

    for network_type, networks in trial["networks"].items():
        yield from _flatten_record(network_type, networks)
        yield f"{network_type}_stage", networks["stages"][0]
        loss = networks["losses"].get(signal) or networks["losses"][ALL_CLASSES]
        yield from _flatten_record(network_type, loss)
        if "classes" in loss:
            yield f"{network_type}_loss_signal", loss["classes"][signal]
            yield f"{network_type}_loss_background", loss["classes"][background]

    task = trial["tasks"][signal]
    for name in _TASK_KEYS:
        if name in task:
            yield from _flatten_record(name, task[name])
    if "limit" in task:
        best_curve = task[task["source_bound"]["score"]]
        yield from _flatten_record("best_tagger", best_curve)
        yield from _flatten_record("best_tagger_to_limit", best_curve["to_limit"])
    nulls = trial["controls"].get("null", {})
    for role, class_name in (("signal", signal), ("background", background)):
        if class_name in nulls:
            yield from _flatten_record(f"null_{role}", nulls[class_name])
    if "verdict" in task:
        yield "verdict", task["verdict"]["code"]


def _flatten_record(prefix: str, record: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """Yield each scalar as `<prefix>_<key>`, and the ends of its interval as `_low` and `_high`."""
    for key, value in record.items():
        if key.endswith("_interval"):
            name = key.removesuffix("_interval")
            for end_name, end in zip(("low", "high"), get_interval(record, name), strict=True):
                yield f"{prefix}_{name}_{end_name}", None if end is None else float(end)
        elif not isinstance(value, dict | list):
            yield f"{prefix}_{key}", value
