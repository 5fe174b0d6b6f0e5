"""Reading the jets and scores that lie within a study's pT and mass windows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from jetray.density.tokenizer import Binning, Tokens
from jetray.errors import JetrayError
from jetray.ragged import Array
from jetray.stats.roc import Roc
from jetray.storage.stage import Stage
from jetray.workflows.study.scoring import compute_kinematics
from jetray.workflows.study.shards import ShardSlice, count_jets, list_shard_slices

_CHUNK_SIZE = 5000  # jets


@dataclass(frozen=True)
class KinematicCuts:
    limits: Mapping[str, tuple[float | None, float | None]]  # by column: low ≤ value < high

    def compute_mask(self, shard_slices: Sequence[ShardSlice]) -> Array:
        masks = [
            self._apply_limits(shard_slice.jet_count, shard_slice.read_columns(*self.limits))
            for shard_slice in shard_slices
        ]
        return np.concatenate(masks)

    def read_columns(self, shard_slices: Sequence[ShardSlice], *names: str) -> list[Array]:
        mask = self.compute_mask(shard_slices)
        _require_enough_jets(shard_slices, int(mask.sum()))
        chunks = zip(*(shard.read_columns(*names) for shard in shard_slices), strict=True)
        return [np.concatenate(column_chunks)[mask] for column_chunks in chunks]

    def load_llr_roc(
        self, stage: Stage, task: tuple[str, str], split: str = "test", prefix: str = "log_prob"
    ) -> Roc:
        """Return the ROC curve of the column `<prefix>_<signal>` minus `<prefix>_<background>`."""
        return self._load_roc(stage, task, split, [f"{prefix}_{name}" for name in task])

    def load_logit_roc(self, stage: Stage, task: tuple[str, str], split: str = "test") -> Roc:
        """Return the ROC curve of the column `logit_<signal>`."""
        signal, _ = task
        return self._load_roc(stage, task, split, [f"logit_{signal}"])

    def iterate_chunks(
        self, shard_slices: Sequence[ShardSlice], binning: Binning
    ) -> Iterator[Tokens]:
        for shard_slice in shard_slices:
            tokens, _ = shard_slice.load()
            for start in range(0, len(tokens), _CHUNK_SIZE):
                chunk = tokens[start : start + _CHUNK_SIZE]
                kinematics = compute_kinematics(binning, chunk) if self.limits else {}
                columns = [kinematics[name] for name in self.limits]
                yield chunk[self._apply_limits(len(chunk), columns)]

    def load_first_jets(
        self, shard_slices: Sequence[ShardSlice], binning: Binning, limit: int
    ) -> Tokens:
        chunks: list[Tokens] = []
        for chunk in self.iterate_chunks(shard_slices, binning):
            chunks.append(chunk)
            if sum(map(len, chunks)) >= limit:
                break
        tokens = Tokens.concatenate(chunks)[:limit]
        _require_enough_jets(shard_slices, len(tokens))
        return tokens

    def _load_roc(
        self, stage: Stage, task: tuple[str, str], split: str, column_names: Sequence[str]
    ) -> Roc:
        """Return the ROC curve of the first column, minus the second if there is one.

        The score is a log-ratio, so the cuts shift it by the log-ratio of their efficiencies.
        """
        samples, log_efficiencies = [], []
        shift_variance = 0.0
        for class_name in task:
            shard_slices = list_shard_slices(stage, class_name, split)
            scores, *subtracted = self.read_columns(shard_slices, *column_names)
            samples.append(scores - sum(subtracted))
            log_efficiencies.append(np.log(len(scores) / count_jets(shard_slices)))
            shift_variance += 1 / len(scores) - 1 / count_jets(shard_slices)
        signal_shift, background_shift = log_efficiencies
        signal, background = (scores - signal_shift + background_shift for scores in samples)
        return Roc(signal, background, shift_variance)

    def _apply_limits(self, jet_count: int, columns: Sequence[Array]) -> Array:
        mask = np.ones(jet_count, bool)
        for values, (low, high) in zip(columns, self.limits.values(), strict=True):
            mask &= (values >= (low or 0)) & (values < (high or np.inf))
        return mask


def _require_enough_jets(shard_slices: Sequence[ShardSlice], selected_count: int) -> None:
    if selected_count < 2:
        artifact = shard_slices[0].artifact
        class_name, split = artifact.metadata["jet_class"], artifact.metadata["split"]
        raise JetrayError(
            f"The analysis windows keep {selected_count} of the {count_jets(shard_slices):,} "
            f"{class_name} {split} jets in {artifact.directory}. Widen them, or use more jets."
        )
