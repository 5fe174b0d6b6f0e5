"""Collecting results.json, and the jets that the report draws, from the finished stages."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from scipy.special import expit

from jetray.config import ExploreConfig
from jetray.geometry.analysis.dimension import compute_leading_log_curves
from jetray.jets import Jets
from jetray.ragged import Array
from jetray.report.explore.data import ExtremeJets, PlotData
from jetray.report.explore.labels import MAX_CLASS_COLOURS
from jetray.report.explore.results import (
    AnomalyResults,
    ExploreResults,
    LeadingLogCurves,
    MedoidRecord,
    PileupSummary,
    ResidualSummary,
    ScoredJetRecord,
    TaggerComparison,
)
from jetray.storage.arrays import load_arrays
from jetray.storage.directory import Json
from jetray.storage.stage import Stage
from jetray.workflows.explore.anomaly import AnomalyScores, ScoreSummary
from jetray.workflows.explore.event_numbers import EVENT_TEXT_COLUMN, get_event_numbers
from jetray.workflows.explore.observables import get_observable_title
from jetray.workflows.explore.preprocessing import JetSpace
from jetray.workflows.explore.shards import add_columns, gather_jets, load_jets
from jetray.workflows.explore.slices import load_concatenated_arrays
from jetray.workflows.explore.structure import get_structure_summary
from jetray.workflows.explore.study_scores import StudyTaggers
from jetray.workflows.explore.subsample import get_bin_artifact_name, get_sample_summary


@dataclass(frozen=True, kw_only=True)
class FinishedExploration:
    """The finished stages of an exploration, and the settings that they were computed with."""

    config: ExploreConfig
    space: JetSpace
    observables: Sequence[str]  # the first is the histogram's
    read_messages: Sequence[str]
    pileup: PileupSummary
    taggers: StudyTaggers | None
    scores: AnomalyScores
    sample_stage: Stage
    colours_stage: Stage
    bins_stage: Stage
    structure_stage: Stage
    positions_stage: Stage

    @property
    def stages(self) -> list[Stage]:
        """The stages that the report reads. Their order is part of its stage key."""
        return [
            self.scores.columns_stage,
            self.scores.scores_stage,
            self.sample_stage,
            self.colours_stage,
            self.bins_stage,
            self.structure_stage,
            self.positions_stage,
        ]

    def build_results(self) -> ExploreResults:
        sample = get_sample_summary(self.sample_stage)
        structure = get_structure_summary(self.structure_stage)
        medoids = add_columns(
            self.map_jets[np.array(structure["medoids"]["indices"])],
            share=np.array(structure["medoids"]["shares"]),
        )
        return {
            "sources": list(self.config.data.files),
            "notes": list(self.read_messages),
            "pileup": self.pileup,
            "jets": sample["census"],
            "space": self.space.to_record(),
            "sample": {
                **sample["sizes"],
                "landmarks": structure["landmarks"],
                "landmark_error": structure["landmark_error"],
            },
            "observables": {name: get_observable_title(name) for name in self.observables},
            "histogram": {
                "observable": self.observables[0],
                **sample["histogram"],
                "medoids": [_build_medoid_records(jets) for jets in self._bin_medoids],
            },
            "medoids": {"cost": structure["cost"], "jets": _build_medoid_records(medoids)},
            "anomaly": self._build_anomaly_results(),
            "dimension": {**structure["dimension"], "leading_log": self._compute_leading_log()},
            "study": self._compare_taggers(),
        }

    def build_plot_data(self) -> PlotData:
        prepare_jets = self.space.prepare_jets
        event_texts = self.map_jets.columns[EVENT_TEXT_COLUMN]
        return PlotData(
            map_jets=add_columns(prepare_jets(self.map_jets), event=event_texts),
            map_columns=self.map_columns,
            medoid_indices=get_structure_summary(self.structure_stage)["medoids"]["indices"],
            bin_medoids=[prepare_jets(jets) for jets in self._bin_medoids],
            extreme_jets=[
                ExtremeJets(prepare_jets(typical), prepare_jets(anomalous))
                for typical, anomalous in self._extreme_jets
            ],
        )

    @cached_property
    def map_jets(self) -> Jets:
        return load_jets(self.sample_stage.list_artifacts()[0])

    @cached_property
    def map_columns(self) -> dict[str, Array]:
        """The observables, positions, anomaly scores and tagger scores of `map_jets`."""
        colours = load_concatenated_arrays(self.colours_stage)
        columns = {name: colours[f"value_{index}"] for index, name in enumerate(self.observables)}
        positions = load_arrays(self.positions_stage.list_artifacts()[0])["positions"]
        columns["map_x"], columns["map_y"] = positions.T
        scores_by_order = self.scores.gather_rows(self.map_jets.row)
        for order, scores in zip(self.scores.orders, scores_by_order, strict=True):
            columns[f"anomaly_{order:g}"] = scores
        if not self.taggers:
            return columns
        # A study's own test jets carry their scores. Other jets are scored in the colours stage.
        tagger_scores = {**self.map_jets.columns, **colours}
        for signal in self.taggers.classifiers:
            llr = columns[f"llr_{signal}"] = tagger_scores[f"llr_{signal}"]
            logit = columns[f"logit_{signal}"] = tagger_scores[f"logit_{signal}"]
            # Compare probabilities: a difference between two extreme logits matters little.
            columns[f"departure_{signal}"] = expit(logit) - expit(llr)
        return columns

    @cached_property
    def _bin_medoids(self) -> list[Jets]:
        """The medoids of each histogram bin, with the column `share`."""
        subsamples = {artifact.name: artifact for artifact in self.sample_stage.list_artifacts()}
        medoids_by_name = {}
        for artifact in self.bins_stage.list_artifacts():
            medoids = load_arrays(artifact)
            jets = load_jets(subsamples[artifact.name])[medoids["indices"]]
            medoids_by_name[artifact.name] = add_columns(jets, share=medoids["shares"])
        no_jets = add_columns(self.map_jets[:0], share=np.empty(0))
        return [
            medoids_by_name.get(get_bin_artifact_name(index), no_jets)
            for index in range(self.config.histogram.bins)
        ]

    @cached_property
    def _score_summaries(self) -> list[ScoreSummary]:
        class_names = list(get_sample_summary(self.sample_stage)["census"]["classes"])
        class_histogram_count = MAX_CLASS_COLOURS if len(class_names) > 1 else 0
        return self.scores.summarise_orders(class_names, class_histogram_count)

    @cached_property
    def _extreme_jets(self) -> list[ExtremeJets]:
        """The extreme jets of each order, with the column `score`."""
        row_groups = []
        for summary in self._score_summaries:
            row_groups += [summary.typical_rows, summary.anomalous_rows]
        jet_groups = gather_jets(self.scores.shards, row_groups)
        rows = np.unique(np.concatenate(row_groups))
        extreme_jets = []
        for index, scores in enumerate(self.scores.gather_rows(rows)):
            typical, anomalous = (
                add_columns(jets, score=scores[rows.searchsorted(jets.row)])
                for jets in jet_groups[2 * index : 2 * index + 2]
            )
            extreme_jets.append(ExtremeJets(typical, anomalous))
        return extreme_jets

    def _build_anomaly_results(self) -> list[AnomalyResults]:
        return [
            {
                **summary.distribution,
                "typical": _build_score_records(jets.typical),
                "anomalous": _build_score_records(jets.anomalous),
            }
            for summary, jets in zip(self._score_summaries, self._extreme_jets, strict=True)
        ]

    def _compute_leading_log(self) -> LeadingLogCurves:
        """Return the curves if they apply: to centred jets of equal pT, at β = 1."""
        space = self.space
        if space.are_events or not space.centre or not space.pt or space.beta != 1:
            return {}
        return compute_leading_log_curves(space.pt, space.R)

    def _compare_taggers(self) -> TaggerComparison | None:
        if not self.taggers:
            return None
        data = self.config.data
        return TaggerComparison(
            run=data.run or data.files[0],
            synthetic=not data.run,
            background=self.taggers.background,
            tasks={
                signal: self._summarise_residuals(signal) for signal in self.taggers.classifiers
            },
        )

    def _summarise_residuals(self, signal: str) -> ResidualSummary:
        residuals = self.map_columns[f"departure_{signal}"]
        is_scored = np.isfinite(residuals)
        mean = None
        if is_scored.any():
            weights = self.map_jets.stands_for[is_scored]
            mean = float(np.average(abs(residuals[is_scored]), weights=weights))
        return ResidualSummary(jets=int(is_scored.sum()), mean_absolute_departure=mean)


def _build_medoid_records(jets: Jets) -> list[MedoidRecord]:
    return cast(list[MedoidRecord], _build_jet_records(jets, "share"))


def _build_score_records(jets: Jets) -> list[ScoredJetRecord]:
    return cast(list[ScoredJetRecord], _build_jet_records(jets, "score"))


def _build_jet_records(jets: Jets, extra_column: str) -> list[Json]:
    """Return the fields of `JetRecord`, and `extra_column`, for each jet."""
    names = ("id", "file", "entry", "label", "weight", extra_column)
    columns = {name: jets.columns[name].tolist() for name in names}
    columns["event"] = get_event_numbers(jets)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
