"""Collecting an external tagger's scores for a study's test jets, and checking them."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jetray.data.scores.columns import normalise_column_name
from jetray.errors import JetrayError
from jetray.jet_classes import ALIASES
from jetray.ragged import Array
from jetray.stats import plausibility
from jetray.stats.results import Origin
from jetray.stats.roc import Roc
from jetray.workflows.study.held_out_jets import HeldOutJets
from jetray.workflows.study.kinematic_cuts import KinematicCuts

if TYPE_CHECKING:
    from jetray.data.scores.read import ScoreTable

_MAX_SCORE = 1e300  # an infinite logit is clipped to this, which keeps its rank


class TaskScores(NamedTuple):
    """A tagger's scores for one task, in the order of the test jets."""

    signal: Array
    background: Array
    column_names: list[str]  # that they were computed from


type ScoresByOrigin = dict[Origin, dict[str, TaskScores]]  # then by signal


class ScoreCollector:
    """The scores that one or more tables give the test jets of one origin.

    Args:
        held_out: The test jets.
        column: The column with the score of the signal that it names, or else of every signal. By
            default, names select the columns.

    Attributes:
        describe_jet: Returns how error messages refer to the test jet with this index.
    """

    def __init__(self, held_out: HeldOutJets, column: str | None = None) -> None:
        self.held_out = held_out
        self.describe_jet: Callable[[int], str] = lambda index: f"id {held_out.ids[index]}"
        self._column = column
        self._column_signal = _find_named_signal(column or "", held_out.config.data.signals)
        self._column_names: dict[str, list[str]] = {}  # by signal
        self._scores: dict[tuple[str, str], Array] = {}  # by signal and class; NaN until scored

    def add_table(self, table: ScoreTable, indices: Array) -> None:
        """Add the rows of `table` that are test jets. `indices` has each row's jet, if any."""
        for task in self.held_out.config.data.tasks:
            signal, background = task
            rows_by_class = {
                name: np.flatnonzero(self.held_out.is_in_class(indices, name)) for name in task
            }
            if not any(map(len, rows_by_class.values())):
                continue
            if self._column and self._column_signal not in (None, signal):
                continue
            if self._column:
                column_names, scores = [self._column], table.get_numeric_column(self._column)
            elif (task_scores := table.compute_task_scores(signal, background)) is not None:
                column_names, scores = table.select_columns(signal, background), task_scores
            else:
                continue
            earlier_names = self._column_names.setdefault(signal, column_names)
            if column_names != earlier_names:
                raise JetrayError(
                    f"its {signal} score is {' against '.join(column_names)}, but an earlier "
                    f"file's is {' against '.join(earlier_names)}. Give the files the same columns"
                )
            for class_name, rows in rows_by_class.items():
                self._add_scores(signal, class_name, indices[rows], scores[rows])

    def collect_tasks(self) -> dict[str, TaskScores]:
        """Return the scores of each task that has any for a signal jet, by the signal's name.

        Raises:
            JetrayError: If such a task lacks a test jet, or its scores are leaked or inverted.
        """
        scores_by_signal = {}
        for signal, background in self.held_out.config.data.tasks:
            if signal in self._column_names and not np.isnan(self._scores[signal, signal]).all():
                scores_by_signal[signal] = TaskScores(
                    self._get_complete_scores(signal, signal),
                    self._get_complete_scores(signal, background),
                    self._column_names[signal],
                )
        _require_plausible_scores(self.held_out, scores_by_signal)
        return scores_by_signal

    def _add_scores(self, signal: str, class_name: str, indices: Array, scores: Array) -> None:
        class_range = self.held_out.class_ranges[class_name]
        if (signal, class_name) not in self._scores:
            self._scores[signal, class_name] = np.full(len(class_range), np.nan)
        class_scores = self._scores[signal, class_name]
        is_nan = np.isnan(scores)
        if is_nan.any():
            jet = self.describe_jet(indices[is_nan.argmax()])
            raise JetrayError(f"the score of {jet} is empty or NaN")
        positions = indices - class_range.start
        is_repeated = (np.bincount(positions)[positions] > 1) | ~np.isnan(class_scores[positions])
        if is_repeated.any():
            jet = self.describe_jet(indices[is_repeated.argmax()])
            raise JetrayError(f"{jet} has more than one {signal} score, in this or an earlier file")
        class_scores[positions] = scores.clip(-_MAX_SCORE, _MAX_SCORE)

    def _get_complete_scores(self, signal: str, class_name: str) -> Array:
        scores = self._scores[signal, class_name]
        is_missing = np.isnan(scores)
        if is_missing.any():
            index = self.held_out.class_ranges[class_name][is_missing.argmax()]
            raise JetrayError(
                f"of the {self.held_out.origin} jets, {is_missing.sum():,} of the {len(scores):,} "
                f"{class_name} test jets are missing, such as {self.describe_jet(index)}"
            )
        return scores


def _find_named_signal(column: str, signals: Sequence[str]) -> str | None:
    """Return the signal that the name of `column` ends with, if any.

    >>> _find_named_signal("classifier_logit_W", ["top", "w"]), _find_named_signal("bdt", ["top"])
    ('w', None)
    """
    words = normalise_column_name(column).removesuffix("_score").split("_")
    suffixes = ("_".join(words[start:]) for start in range(len(words)))
    class_names = (ALIASES.get(suffix, suffix) for suffix in suffixes)
    return next((class_name for class_name in class_names if class_name in signals), None)


def _require_plausible_scores(
    held_out: HeldOutJets, scores_by_signal: Mapping[str, TaskScores]
) -> None:
    """Raise if a task's scores are inverted or contain the label, on all test jets."""
    for signal, scores in scores_by_signal.items():
        tagger = Roc(scores.signal, scores.background)
        auc = tagger.compute_auc().value
        if plausibility.is_label_copy(tagger):
            raise JetrayError(
                f"the label has leaked into the {signal} score, which has one value for each "
                "class. Choose the tagger's score with --column"
            )
        if plausibility.is_inverted(tagger):
            raise JetrayError(
                f"the {signal} score is inverted: its AUC on {held_out.origin} jets is {auc:.4f}, "
                "far below 0.5. Higher scores must mean signal, so negate it or swap the classes. "
                "If it is for one signal only, name it score_<signal>"
            )
        if held_out.origin == "source":  # a tagger may well beat the densities on real jets
            continue
        task = signal, held_out.config.data.background
        optimum = KinematicCuts({}).load_llr_roc(held_out.reference_stage, task)
        if plausibility.compute_leak_p_value(optimum, tagger) < plausibility.LEAK_P_VALUE:
            raise JetrayError(
                f"the label has leaked into the {signal} score: its AUC of {auc:.4f} exceeds the "
                f"exact optimum's {optimum.compute_auc().value:.4f} beyond its errors. Check that "
                "the tagger saw no label, jetray_id or row order, and was not trained on the test "
                "jets"
            )
