"""The stage that computes every jet's anomaly scores, and a reader that summarises them."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from jetray.geometry.analysis.landmarks import compute_landmark_moments
from jetray.geometry.pairwise import EventPairs
from jetray.ragged import Array
from jetray.report.explore.results import ScoreDistribution
from jetray.runtime.tasks import StageSpec, Task
from jetray.storage.arrays import load_arrays, pack_arrays
from jetray.storage.directory import Directory
from jetray.storage.stage import Artifact, ArtifactRecord, Stage
from jetray.workflows.explore.preprocessing import JetSpace
from jetray.workflows.explore.shards import Shard, gather_values, load_jets

VERSION = 1
_EXTREME_JET_COUNT = 10  # listed at each end of the ranking
_HISTOGRAM_BIN_COUNT = 50
_PAIR_CHUNK_SIZE = 2**20


def build_scores_stage(
    output_directory: Directory,
    shards: Sequence[Shard],
    space: JetSpace,
    orders: Sequence[float],
    structure_stage: Stage,
) -> StageSpec:
    """Return the stage of each jet's moments of the EMD to the landmarks, for these `orders`."""
    landmarks, reference_scores = structure_stage.list_artifacts()
    inputs = [landmarks, reference_scores, *(shard.artifact for shard in shards)]
    stage = Stage.from_inputs(output_directory, "scores", VERSION, [asdict(space), orders], inputs)
    score_shard = partial(_score_shard, stage, space, orders, landmarks, reference_scores)
    return StageSpec(stage, [Task(shard.name, 1, partial(score_shard, shard)) for shard in shards])


def _score_shard(
    stage: Stage,
    space: JetSpace,
    orders: Sequence[float],
    landmarks_artifact: Artifact,
    reference_scores: Artifact,
    shard: Shard,
) -> list[ArtifactRecord]:
    """Write the (orders, jets) scores of `shard`, with NaN for jets without particles."""
    jets = load_jets(shard.artifact)
    scores = np.full((len(orders), shard.jet_count), np.nan)

    # Reference jets, which include all landmarks, already have scores from the reference matrix.
    reference = load_arrays(reference_scores)
    shard_indices, reference_indices = np.intersect1d(
        shard.rows, reference["rows"], return_indices=True
    )[1:]
    scores[:, shard_indices] = reference["scores"][:, reference_indices]

    unscored_indices = np.flatnonzero(np.isnan(scores[0]) & space.has_particles(jets))
    landmarks = load_jets(landmarks_artifact)
    packed_landmarks = space.pack_jets(landmarks)
    chunk_size = _PAIR_CHUNK_SIZE // len(landmarks)
    for start in range(0, len(unscored_indices), chunk_size):
        indices = unscored_indices[start : start + chunk_size]
        pairs = EventPairs(space.pack_jets(jets[indices]), packed_landmarks)
        distances = space.scale * pairs.compute_matrix(threads=1)
        scores[:, indices] = compute_landmark_moments(
            distances, landmarks.stands_for, np.array(False), orders
        )
    max_score = float(np.nanmax(scores, initial=0))
    content = pack_arrays(scores=scores)
    return [stage.write_artifact(f"{shard.name}.npz", content, highest=max_score)]


class ScoredShard(NamedTuple):
    shard: Shard
    columns: dict[str, Array]  # from the stage of `build_columns_stage`
    scores: Array  # (orders, jets)


class ScoreSummary(NamedTuple):
    """The summary of the scores of one order."""

    distribution: ScoreDistribution
    typical_rows: Array  # by ascending score
    anomalous_rows: Array  # by descending score


@dataclass(frozen=True)
class AnomalyScores:
    """Reads the finished scores stage, one shard at a time."""

    shards: Sequence[Shard]
    columns_stage: Stage
    scores_stage: Stage
    orders: Sequence[float]

    def __iter__(self) -> Iterator[ScoredShard]:
        for shard, columns_artifact, scores_artifact in zip(
            self.shards,
            self.columns_stage.list_artifacts(),
            self.scores_stage.list_artifacts(),
            strict=True,
        ):
            columns = load_arrays(columns_artifact)
            yield ScoredShard(shard, columns, load_arrays(scores_artifact)["scores"])

    def gather_rows(self, rows: Array) -> Array:
        """Return the (orders, rows) scores of the jets in `rows`."""
        return gather_values(rows, self.shards, self.scores_stage, "scores")

    def summarise_orders(
        self, class_names: Sequence[str], class_histogram_count: int
    ) -> list[ScoreSummary]:
        """Return a summary for each order, with histograms for the first classes only."""
        artifacts = self.scores_stage.list_artifacts()
        max_score = max(artifact.metadata["highest"] for artifact in artifacts) or 1
        class_ranks = {class_name: rank for rank, class_name in enumerate(class_names)}
        histograms = np.zeros((len(self.orders), len(class_names), _HISTOGRAM_BIN_COUNT))
        score_sums = np.zeros((len(self.orders), len(class_names)))
        extremes = [np.empty((2, 0)) for _ in self.orders]
        for shard, columns, shard_scores in self:
            is_usable = columns["usable"]
            weights = columns["weight"][is_usable]
            # A class that is not in `class_names` has zero weight, so its rank has no effect.
            labels = columns["label"][is_usable]
            ranks = np.array([class_ranks.get(label, 0) for label in labels], int)
            for index, scores in enumerate(shard_scores[:, is_usable]):
                bins = scores / max_score * _HISTOGRAM_BIN_COUNT
                bins = np.minimum(bins, _HISTOGRAM_BIN_COUNT - 1).astype(int)
                np.add.at(histograms[index], (ranks, bins), weights)
                np.add.at(score_sums[index], ranks, weights * scores)
                extremes[index] = _merge_extremes(extremes[index], scores, shard.rows[is_usable])

        class_weights = histograms[0].sum(1)
        fractions = histograms / class_weights.sum()
        summaries = []
        for index, order in enumerate(self.orders):
            class_means = (score_sums[index] / class_weights).tolist()
            class_fractions = fractions[index, :class_histogram_count].tolist()
            distribution = ScoreDistribution(
                order=order,
                mean=score_sums[index].sum() / class_weights.sum(),
                class_means=dict(zip(class_names, class_means, strict=True)),
                edges=np.linspace(0, max_score, _HISTOGRAM_BIN_COUNT + 1).tolist(),
                shares=fractions[index].sum(0).tolist(),
                class_shares=dict(zip(class_names, class_fractions, strict=False)),
            )
            rows = extremes[index][1].astype(int)
            row_count = min(_EXTREME_JET_COUNT, len(rows) // 2)
            summaries.append(ScoreSummary(distribution, rows[:row_count], rows[::-1][:row_count]))
        return summaries


def _merge_extremes(extremes: Array, scores: Array, rows: Array) -> Array:
    """Return the (2, n) scores and rows of the lowest and highest jets, by ascending score."""
    candidates = np.hstack([extremes, [scores, rows]])
    candidates = candidates[:, np.lexsort(candidates[::-1])]
    return np.delete(candidates, np.s_[_EXTREME_JET_COUNT:-_EXTREME_JET_COUNT], axis=1)
