"""Shuffled batches from shards of any total size, in bounded memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jetray.density.tokenizer import Tokens
from jetray.ragged import Array, compute_offsets

JETS_PER_WINDOW = 2**17


@dataclass(frozen=True)
class Shard:
    """Jets of one class, which are loaded on demand."""

    jet_count: int
    load: Callable[[], tuple[Tokens, Array]]  # returns at least `jet_count` jets, and their ids


@dataclass(frozen=True)
class LabelledBatch:
    """Jets on the host, with a class label and an id for each."""

    tokens: Tokens
    labels: Array  # (jets,)
    ids: Array  # (jets,)

    @classmethod
    def concatenate(cls, batches: Sequence[LabelledBatch]) -> LabelledBatch:
        return cls(
            Tokens.concatenate([batch.tokens for batch in batches]),
            np.concatenate([batch.labels for batch in batches]),
            np.concatenate([batch.ids for batch in batches]),
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: slice | Array) -> LabelledBatch:
        return LabelledBatch(self.tokens[index], self.labels[index], self.ids[index])


class _LoadedShard(NamedTuple):
    shard: Shard
    jets: LabelledBatch


class ShardLoader:
    """A data loader that yields every jet once per epoch, in an order that the seed determines.

    An epoch permutes each class's shards, and splits their concatenation into windows of about
    `window_size` jets. A window has the same fraction of every class and is shuffled in memory, so
    batches mix the classes although each shard has only one. A class's label is its index in
    `shards_by_class`.
    """

    def __init__(
        self, shards_by_class: Sequence[Sequence[Shard]], window_size: int = JETS_PER_WINDOW
    ) -> None:
        self.shards_by_class = shards_by_class
        class_sizes = np.array(
            [sum(shard.jet_count for shard in shards) for shards in shards_by_class]
        )
        self.jet_count = int(class_sizes.sum())
        window_count = math.ceil(self.jet_count / window_size)
        # (windows + 1, classes): the offset of each window in each class's jets
        self._window_offsets = np.arange(window_count + 1)[:, None] * class_sizes // window_count
        self._window_sizes = np.diff(self._window_offsets.sum(1)).tolist()
        self._shard_cache: dict[int, _LoadedShard] = {}  # the most recent shard of each label

    def count_steps(self, batch_size: int) -> int:
        """Return the number of batches per epoch."""
        return sum(math.ceil(window_size / batch_size) for window_size in self._window_sizes)

    def iterate_windows(self) -> Iterator[LabelledBatch]:
        """Yield all jets, one window at a time, without shuffling."""
        for window_index in range(len(self._window_sizes)):
            yield self._load_window(self.shards_by_class, window_index)

    def iterate_batches(
        self, batch_size: int, seed: int, skip_count: int = 0
    ) -> Iterator[LabelledBatch]:
        """Yield one epoch's batches after the first `skip_count`, each sorted by jet length."""
        rng = np.random.default_rng(seed)
        permuted_shards = [
            [shards[i] for i in rng.permutation(len(shards))] for shards in self.shards_by_class
        ]
        for window_index, window_size in enumerate(self._window_sizes):
            batch_count = math.ceil(window_size / batch_size)
            if skip_count < batch_count:
                window = self._load_window(permuted_shards, window_index)
                order = np.random.default_rng([seed, window_index + 1]).permutation(window_size)
                for indices in np.array_split(order, batch_count)[skip_count:]:
                    length_order = np.argsort(window.tokens.counts[indices], kind="stable")
                    yield window[indices[length_order]]
            skip_count = max(0, skip_count - batch_count)

    def _load_window(
        self, shards_by_class: Sequence[Sequence[Shard]], window_index: int
    ) -> LabelledBatch:
        slices = []
        for label, shards in enumerate(shards_by_class):
            window_start, window_stop = self._window_offsets[window_index : window_index + 2, label]
            shard_offsets = compute_offsets(np.array([shard.jet_count for shard in shards]))
            for shard, shard_start in zip(shards, shard_offsets[:-1], strict=True):
                start = max(window_start - shard_start, 0)
                stop = min(window_stop - shard_start, shard.jet_count)
                if start < stop:
                    slices.append(self._load_shard(label, shard)[start:stop])
        return LabelledBatch.concatenate(slices)

    def _load_shard(self, label: int, shard: Shard) -> LabelledBatch:
        loaded = self._shard_cache.get(label)  # read once, because another thread may replace it
        if loaded is None or loaded.shard is not shard:
            tokens, ids = shard.load()
            loaded = _LoadedShard(shard, LabelledBatch(tokens, np.full(len(ids), label), ids))
            self._shard_cache[label] = loaded
        return loaded.jets
