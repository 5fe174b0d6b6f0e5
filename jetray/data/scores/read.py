"""A user's table of scores for jets: CSV, Parquet, npz, or the ROOT file that weaver writes."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from jetray.data.schema.layouts import EXPORTED_ID
from jetray.data.scores.columns import (
    ScoreName,
    convert_to_floats,
    is_flag_column,
    is_weight_name,
    normalise_column_name,
    normalise_column_names,
    parse_score_name,
)
from jetray.data.scores.identifiers import (
    FileEntries,
    convert_identifiers,
    select_identifier_columns,
)
from jetray.data.scores.parsers import parse_table
from jetray.data.scores.scales import combine_scores
from jetray.errors import JetrayError
from jetray.jet_classes import CLASSES
from jetray.ragged import Array
from jetray.storage.directory import make_absolute, resolve_filesystem

MAX_BYTES = 2**32


@dataclass(frozen=True)
class ScoreTable:
    ids: Array | FileEntries  # of each row's jet
    columns: dict[str, pa.ChunkedArray]

    def compute_task_scores(self, signal: str, background: str) -> Array | None:
        """Return the task's score for each row, or None if no column has one."""
        names = self.select_columns(signal, background)
        if len(names) < 2:
            return self.get_numeric_column(names[0]) if names else None
        scales = {name: self._score_names[name].scale for name in names}
        columns = {name: self.get_numeric_column(name) for name in names}
        return combine_scores(columns, scales, self._sum_class_columns(names))

    def select_columns(self, signal: str, background: str) -> list[str]:
        """Return the signal's column and the background's, if any; else the column `score`.

        Log-probabilities come next, and 0/1 decisions last. A 0/1 column that has only a class's
        name is the truth, and is never selected.
        """
        if signal_column := self._find_column(signal):
            background_column = self._find_column(background)
            if signal_column == "w" and not background_column and self._find_column(None):
                raise JetrayError(
                    f"beside {self._find_column(None)}, w could be the score for W jets or a "
                    "weight. Rename it to score_w, or remove it"
                )
            return list(filter(None, [signal_column, background_column]))
        if common_column := self._find_column(None):
            return [common_column]
        pair = [self._find_column(name, is_log_probability=True) for name in (signal, background)]
        if all(pair):
            return list(filter(None, pair))
        decision = self._find_column(signal, is_flag=True) or self._find_column(None, is_flag=True)
        return [decision] if decision else []

    def list_truth_columns(self, class_names: Collection[str]) -> list[str]:
        """Return the columns that have only the name of one of these classes, and 0/1 values."""
        return [
            name
            for name, score_name in self._score_names.items()
            if score_name.is_bare and score_name.class_name in class_names and self._is_flag(name)
        ]

    def list_weight_columns(self, score_column: str | None = None) -> list[str]:
        """Return the columns that are named like weights, except for `score_column`."""
        score_name = normalise_column_name(score_column or "")
        return [name for name in self.columns if is_weight_name(name) and name != score_name]

    def get_numeric_column(self, name: str) -> Array:
        column = self.columns.get(normalise_column_name(name))
        if column is None:
            raise JetrayError(f"it has no column '{name}', only {', '.join(self.columns)}")
        return convert_to_floats(column, name)

    @cached_property
    def _score_names(self) -> dict[str, ScoreName]:
        return {name: parsed for name in self.columns if (parsed := parse_score_name(name))}

    def _is_flag(self, name: str) -> bool:
        return is_flag_column(self.columns[name])

    def _find_column(
        self, class_name: str | None, is_log_probability: bool = False, is_flag: bool = False
    ) -> str | None:
        names = [
            name
            for name, score_name in self._score_names.items()
            if score_name.class_name == class_name
            and score_name.is_log_probability == is_log_probability
            and not (is_flag and score_name.is_bare)
            and self._is_flag(name) == is_flag
        ]
        if len(names) > 1:
            raise JetrayError(
                f"{' and '.join(names)} could each be the score; choose with --column"
            )
        return names[0] if names else None

    def _sum_class_columns(self, pair: list[str]) -> Array:
        """Return each row's sum of `pair` and the other classes' similarly named columns."""
        reference = self._score_names[pair[0]]
        total = np.zeros(len(self.ids))
        for name, score_name in self._score_names.items():
            has_same_pattern = score_name._replace(class_name=reference.class_name) == reference
            is_class = score_name.class_name in CLASSES
            if name in pair or (has_same_pattern and is_class and not self._is_flag(name)):
                with np.errstate(invalid="ignore"):
                    total += self.get_numeric_column(name)
        return total


def read_scores(path: str) -> ScoreTable:
    """Read a score file. Error messages omit `path`, which the caller adds."""
    table = parse_table(_read_content(path))
    names = normalise_column_names(table.column_names)
    columns = {name: column for name, column in zip(names, table.columns, strict=True) if name}
    identifier_names = select_identifier_columns(columns)
    if not identifier_names:
        raise JetrayError(
            f"it has no column {EXPORTED_ID} or id, only {', '.join(columns)}. Source jets can "
            "also be identified by the columns file and entry"
        )
    ids = convert_identifiers({name: columns.pop(name) for name in identifier_names})
    return ScoreTable(ids, columns)


def _read_content(path: str) -> bytes:
    filesystem, filesystem_path = resolve_filesystem(make_absolute(path))
    info = filesystem.get_file_info(filesystem_path)
    if not info.is_file:
        raise JetrayError("there is no such file")
    if info.size > MAX_BYTES:
        raise JetrayError(f"it is larger than {MAX_BYTES:,} bytes")
    with filesystem.open_input_stream(filesystem_path) as stream:
        return stream.read()
