"""Synthetic jets, with their exact log-likelihoods."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from jetray.config.study import MAX_JETS
from jetray.density.gpu.accelerated_paths import Fallbacks, describe_fallbacks
from jetray.density.tokenizer import Binning, Tokens
from jetray.errors import JetrayError
from jetray.jet_classes import SPLITS
from jetray.ragged import Array
from jetray.runtime.tasks import StageSpec, Task
from jetray.seeds import derive_seed
from jetray.storage.directory import Directory, Json
from jetray.storage.stage import ArtifactRecord, Stage
from jetray.workflows.study.networks import load_cached_network
from jetray.workflows.study.scoring import (
    TaggingTasks,
    Weights,
    compute_kinematics,
    compute_log_prob_columns,
    select_networks,
)
from jetray.workflows.study.shards import encode_shard

VERSION = 1
_MAX_MEAN_LOG_PROB_DIFFERENCE = 0.01  # between the sampler and the scorer, in nats
# Ids have 15 digits, which both a float64 and a spreadsheet represent exactly.
_MIN_FIRST_ID = 10**14
_FIRST_ID_RANGE = 8 * 10**14
_FALLBACKS_KEY = "sampler_fallbacks"

type SampleFunction = Callable[[int, int], Sample]  # takes the number of jets and a seed


class Sample(NamedTuple):
    tokens: Tokens
    log_probs: dict[str, Array]  # by column name
    fallbacks: Fallbacks


@dataclass(frozen=True)
class Sampler:
    """A sampling function for each class. Samplers with different `identity` give different ids."""

    binning: Binning
    sample_functions: Mapping[str, SampleFunction]
    seed: int
    identity: list[str]

    @classmethod
    def from_densities(
        cls, binning: Binning, tasks: TaggingTasks, densities: Weights, seed: int
    ) -> Sampler:
        functions = {
            name: partial(sample_and_score, select_networks(name, tasks, densities), name)
            for name in densities
        }
        return cls(binning, functions, seed, [weights.digest for weights in densities.values()])

    @property
    def classes(self) -> list[str]:
        return list(self.sample_functions)

    @property
    def settings(self) -> Json:
        """What a stage's key must contain of this sampler."""
        return {"seed": self.seed, "classes": self.classes, "densities": self.identity}

    def build_stage(
        self, run_directory: Directory, split: str, jet_count: int, name: str = "synthetic"
    ) -> StageSpec:
        """Return the stage `<name>-<split>`, with `jet_count` jets of each class."""
        settings = self.settings | {"split": split, "jets": jet_count}
        stage = Stage.from_inputs(run_directory, f"{name}-{split}", VERSION, settings)
        tasks = self.build_tasks(stage, split, jet_count)
        return StageSpec(stage, tasks, allow_gpu=True, list_warnings=list_sampler_warnings)

    def build_tasks(self, stage: Stage, split: str, jet_count: int) -> list[Task]:
        return [
            Task(
                f"{split}-{class_name}-{start}",
                shard_size,
                partial(self._write_shard, stage, class_name, split, start, shard_size),
            )
            for start, shard_size in iterate_shard_ranges(jet_count)
            for class_name in self.classes
        ]

    def _write_shard(
        self, stage: Stage, class_name: str, split: str, start: int, jet_count: int
    ) -> list[ArtifactRecord]:
        seed = derive_seed(self.seed, "sample", split, class_name, start)
        tokens, log_probs, fallbacks = self.sample_functions[class_name](jet_count, seed)
        id_offset = derive_seed(self.seed, *self.classes, *self.identity) % _FIRST_ID_RANGE
        id_block = len(SPLITS) * self.classes.index(class_name) + list(SPLITS).index(split)
        ids = _MIN_FIRST_ID + id_offset + id_block * MAX_JETS + start + np.arange(jet_count)
        content = encode_shard(ids, tokens, **log_probs, **compute_kinematics(self.binning, tokens))
        metadata: Json = {"jet_class": class_name, "split": split, "jets": jet_count}
        if fallbacks:
            metadata[_FALLBACKS_KEY] = fallbacks
        path = f"{split}/{class_name}/{start:010d}.parquet"
        return [stage.write_artifact(path, content, **metadata)]


def list_sampler_warnings(record: ArtifactRecord) -> dict[str, str]:
    """Return a message for each accelerated path that failed while the shard was sampled."""
    return describe_fallbacks(record["facts"].get(_FALLBACKS_KEY, {}))


def iterate_shard_ranges(jet_count: int) -> Iterator[tuple[int, int]]:
    """Yield the index of the first jet, and the size, of each shard.

    Shards start small, to keep a laptop's cores busy, and grow, to limit a cluster's file count.
    Only the last depends on `jet_count`, so a larger sample starts with a smaller one.
    """
    start = 0
    while start < jet_count:
        shard_size = min(2000 * 2 ** min(start // 16_000, 5), jet_count - start)
        yield start, shard_size
        start += shard_size


def sample_and_score(densities: Weights, class_name: str, jet_count: int, seed: int) -> Sample:
    """Sample jets of one class, and score them under all `densities`."""
    from jetray.density.inference.sampling import sample_tokens, verify_sampler

    density = load_cached_network(densities[class_name])
    tokens, sampler_log_probs = sample_tokens(density, class_name, jet_count, seed)
    # Only the scorer's values are stored, so that both terms of a ratio have the same rounding.
    log_probs = compute_log_prob_columns(densities, tokens)
    difference = abs(log_probs[f"log_prob_{class_name}"] - sampler_log_probs).mean()
    if not difference <= _MAX_MEAN_LOG_PROB_DIFFERENCE:  # also true for NaN
        raise JetrayError(
            f"The sampler and the scorer differ by {difference:.2g} nats a jet on this device, so "
            "its jets would not follow the density. Use --set resources.device=cpu, and report "
            "this."
        )
    return Sample(tokens, log_probs, verify_sampler(density))
