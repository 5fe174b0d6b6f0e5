"""Matching the rows of score files to a study's synthetic and source test jets."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from jetray.console import get_logger
from jetray.data.scores.identifiers import FileEntries
from jetray.data.scores.read import ScoreTable, read_scores
from jetray.errors import JetrayError
from jetray.ragged import Array
from jetray.stats.results import Origin
from jetray.workflows.study.file_entries import EntryIndex
from jetray.workflows.study.held_out_jets import NOT_FOUND, HeldOutJets
from jetray.workflows.study.tagger_scores import ScoreCollector, ScoresByOrigin

logger = get_logger(__name__)

_MAX_LISTED_FILES = 3


def match_score_files(
    held_out: Mapping[Origin, HeldOutJets], uris: Sequence[str], column: str | None
) -> ScoresByOrigin:
    """Return the scores of each task that the files cover together. They are read one at a time."""
    matcher = _ScoreFileMatcher(held_out, column)
    for uri in uris:
        with _add_files_to_errors([uri]):
            matcher.add_table(read_scores(uri))
    with _add_files_to_errors(uris):
        return matcher.collect_scores()


class _ScoreFileMatcher:
    def __init__(self, held_out: Mapping[Origin, HeldOutJets], column: str | None) -> None:
        self._held_out = held_out
        self._config = held_out["source"].config
        self._column = column
        self._collectors = {
            origin: ScoreCollector(jets, column) for origin, jets in held_out.items()
        }
        self._row_count = 0
        self._unmatched_count = 0
        self._unmatched_example = ""
        self._has_source_jets = False
        self._column_names: list[str] = []
        self._truth_columns: list[str] = []

    def add_table(self, table: ScoreTable) -> None:
        indices_by_origin = self._find_indices(table.ids)
        is_unmatched = np.ones(len(table.ids), bool)
        for origin, indices in indices_by_origin.items():
            is_matched = indices != NOT_FOUND
            is_unmatched &= ~is_matched
            if is_matched.any():
                self._has_source_jets |= origin == "source"
                self._require_unweighted(table, self._held_out[origin], indices)
                self._collectors[origin].add_table(table, indices)
        self._row_count += len(is_unmatched)
        if is_unmatched.any() and not self._unmatched_count:
            self._unmatched_example = _describe_row(table.ids, int(is_unmatched.argmax()))
        self._unmatched_count += int(is_unmatched.sum())
        self._column_names += table.columns
        self._truth_columns += table.list_truth_columns(self._config.data.signals)

    def collect_scores(self) -> ScoresByOrigin:
        # Source files have more jets than the study's test jets, but an export's test files do not.
        if self._unmatched_count and not self._has_source_jets:
            raise JetrayError(
                f"{self._unmatched_count:,} jets, such as {self._unmatched_example}, are not among "
                "this run's synthetic or source test jets. Score the files in test_20M of this "
                "run's own `jetray sample` by jetray_id, or its source files either by the id "
                "that `jetray score` writes or, with no id column, by file and entry"
            )
        scores = {origin: item.collect_tasks() for origin, item in self._collectors.items()}
        if not any(scores.values()):
            raise JetrayError(self._describe_missing_score())
        if self._unmatched_count:
            logger.info(
                f"Ignoring {self._unmatched_count:,} of {self._row_count:,} rows, such as "
                f"{self._unmatched_example}: they are not test jets of this run."
            )
        return scores

    @cached_property
    def _entry_index(self) -> EntryIndex:
        entry_index = EntryIndex(self._held_out["source"])
        self._collectors["source"].describe_jet = entry_index.describe_jet
        return entry_index

    def _find_indices(self, ids: Array | FileEntries) -> dict[Origin, Array]:
        if isinstance(ids, FileEntries):
            return {"source": self._entry_index.find_indices(ids)}
        _require_distinct_ids(ids)
        return {origin: jets.id_index.find_indices(ids) for origin, jets in self._held_out.items()}

    def _require_unweighted(self, table: ScoreTable, held_out: HeldOutJets, indices: Array) -> None:
        """Raise if a weight varies within a class, unless the study ignored the source's."""
        config = self._config
        if held_out.origin == "source" and (config.read.unweighted or config.data.not_weights):
            return
        for name in table.list_weight_columns(self._column):
            weights = table.get_numeric_column(name)
            for class_name in config.data.classes:
                if len(np.unique(weights[held_out.is_in_class(indices, class_name)])) > 1:
                    raise JetrayError(
                        f"a study's jets are unweighted, but it has weights in '{name}'. Remove "
                        "that column"
                    )

    def _describe_missing_score(self) -> str:
        if truth_columns := list(dict.fromkeys(self._truth_columns)):
            return (
                f"it has no score: {', '.join(truth_columns)} has the values of a truth label. "
                f"If that is the tagger's decision, pass --column {truth_columns[0]}"
            )
        return (
            "it scores no signal's jets. It needs their ids, and a column named score or, for "
            f"example, score_{self._config.data.signals[0]}; it has "
            f"{', '.join(dict.fromkeys(self._column_names)) or 'none'}"
        )


def _describe_row(ids: Array | FileEntries, row: int) -> str:
    if isinstance(ids, FileEntries):
        return f"entry {ids.entries[row]} of {ids.file_names[ids.name_indices[row]]}"
    return f"id {ids[row]}"


def _require_distinct_ids(ids: Array) -> None:
    sorted_ids = np.sort(ids)
    repeated_ids = sorted_ids[1:][sorted_ids[1:] == sorted_ids[:-1]]
    if repeated_ids.size:
        message = f"{len(repeated_ids):,} ids are repeated, such as {repeated_ids[0]}"
        if repeated_ids[0] % 10**4 == 0:
            message += "; a spreadsheet may have rounded them"
        raise JetrayError(message)


@contextmanager
def _add_files_to_errors(uris: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except JetrayError as error:
        listing = ", ".join(uris[:_MAX_LISTED_FILES])
        if len(uris) > _MAX_LISTED_FILES:
            listing += f" and {len(uris) - _MAX_LISTED_FILES:,} more"
        raise JetrayError(f"In {listing}: {str(error).removesuffix('.')}.") from None
