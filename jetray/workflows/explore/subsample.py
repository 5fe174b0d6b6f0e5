"""The stage that streams over all jets to count them, fill the histogram and draw subsamples."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import NamedTuple, TypedDict, cast

import numpy as np

from jetray.config import ExploreConfig
from jetray.errors import JetrayError
from jetray.geometry.analysis.representatives import Histogram, compute_bin_edges
from jetray.geometry.analysis.subsampling import Subsample, hash_to_uniform
from jetray.jets import Jets
from jetray.ragged import Array
from jetray.report.explore.results import HistogramBins, JetCounts, SampleSizes
from jetray.seeds import derive_seed
from jetray.storage.arrays import load_arrays
from jetray.storage.directory import Directory
from jetray.storage.stage import Stage
from jetray.workflows.explore.cost_model import (
    MAX_MAP_JETS,
    MAX_REFERENCE_JETS,
    plan_subsample_sizes,
)
from jetray.workflows.explore.preprocessing import JetSpace
from jetray.workflows.explore.shards import (
    Shard,
    add_columns,
    encode_jets,
    gather_jets,
    gather_values,
)

VERSION = 2


class SampleSummary(TypedDict):
    """The summary in the manifest of the sample stage."""

    census: JetCounts
    sizes: SampleSizes
    histogram: HistogramBins


class _UsableJets(NamedTuple):
    """Those jets of one shard that have particles after preprocessing."""

    rows: Array
    values: Array  # of the histogram's observable
    weights: Array
    uniform: Array  # a random number for each jet, derived from its id


def get_sample_summary(sample_stage: Stage) -> SampleSummary:
    return cast(SampleSummary, sample_stage.summary)


def get_bin_artifact_name(bin_index: int) -> str:
    return f"bin-{bin_index}.npz"


def run_sample_stage(
    output_directory: Directory,
    config: ExploreConfig,
    space: JetSpace,
    shards: Sequence[Shard],
    columns_stage: Stage,
) -> Stage:
    """Compute the stage on the driver unless it is finished, and return it.

    Its artifacts are the jets of the map, of the reference, and of each non-empty histogram bin,
    in that order. Their column `stands_for` is the weight corrected for the subsampling.
    """
    settings = [
        config.seed,
        asdict(config.sample),
        asdict(config.histogram),
        config.map.perplexity,
        columns_stage.name,
    ]
    inputs = columns_stage.list_artifacts()
    stage = Stage.from_inputs(output_directory, "sample", VERSION, settings, inputs)
    if stage.is_finished:
        return stage

    requested_sizes = config.sample.map_jets, config.sample.reference_jets, config.sample.landmarks
    subsample = Subsample(max(MAX_MAP_JETS, MAX_REFERENCE_JETS, *filter(None, requested_sizes)))
    for chunk in _iterate_usable_jets(config, shards, columns_stage):
        subsample.add_items(chunk.rows, chunk.weights, chunk.uniform)
    jet_counts = _count_jets(columns_stage)
    _require_two_jets(len(subsample), jet_counts["read"], shards)

    rows, weights = subsample.select_first()
    (jets,) = gather_jets(shards, [rows])
    sizes = plan_subsample_sizes(
        60 * config.sample.core_minutes,
        space.prepare_jets(jets).counts,
        jet_counts["counted"],
        config.histogram.bins,
        config.map.perplexity,
        requested_sizes,
    )

    edges = _choose_bin_edges(config, gather_values(rows, shards, columns_stage, "value"), weights)
    histogram = Histogram(edges, sizes.bin)
    for chunk in _iterate_usable_jets(config, shards, columns_stage):
        histogram.add_items(chunk.rows, chunk.values, chunk.weights, chunk.uniform)

    jets_by_name = {}
    for name, size in (("map.npz", sizes.map), ("reference.npz", sizes.reference)):
        _, sample_weights = subsample.select_first(size)
        jets_by_name[name] = add_columns(jets[:size], stands_for=sample_weights)
    jets_by_name |= _gather_bin_jets(histogram, shards)
    records = [
        stage.write_artifact(name, encode_jets(sampled_jets), jets=len(sampled_jets))
        for name, sampled_jets in jets_by_name.items()
    ]
    summary = SampleSummary(
        census=jet_counts,
        sizes=cast(SampleSizes, sizes._asdict()),
        histogram=HistogramBins(
            edges=histogram.edges.tolist(),
            counts=histogram.counts.tolist(),
            shares=histogram.fractions.tolist(),
            errors=histogram.errors.tolist(),
        ),
    )
    stage.write_manifest(records, **summary)
    return stage


def _iterate_usable_jets(
    config: ExploreConfig, shards: Sequence[Shard], columns_stage: Stage
) -> Iterator[_UsableJets]:
    seed = derive_seed(config.seed, "sample")
    for shard, artifact in zip(shards, columns_stage.list_artifacts(), strict=True):
        columns = load_arrays(artifact)
        is_usable = columns["usable"]
        yield _UsableJets(
            rows=shard.rows[is_usable],
            values=columns["value"][is_usable],
            weights=columns["weight"][is_usable],
            uniform=hash_to_uniform(columns["id"][is_usable], seed),
        )


def _require_two_jets(sampled_count: int, read_count: int, shards: Sequence[Shard]) -> None:
    if sampled_count >= 2:
        return
    sources = shards[0].source
    if shards[-1].source != shards[0].source:
        sources += " and the other files"
    raise JetrayError(
        "An exploration needs at least two jets with constituents and a positive weight. "
        f"Found {sampled_count} among the {read_count:,} jets in {sources}."
    )


def _choose_bin_edges(config: ExploreConfig, values: Array, weights: Array) -> Array:
    options = config.histogram
    if not np.isfinite(values).any():
        raise JetrayError(f"histogram.observable={options.observable} is not finite for any jet.")
    return compute_bin_edges(values, weights, options.bins, options.low, options.high)


def _gather_bin_jets(histogram: Histogram, shards: Sequence[Shard]) -> dict[str, Jets]:
    """Return the subsample of each non-empty bin, by artifact name."""
    selections = {
        get_bin_artifact_name(index): subsample.select_first()
        for index, subsample in enumerate(histogram.samples)
        if len(subsample)
    }
    if not selections:
        return {}
    jet_groups = gather_jets(shards, [rows for rows, _ in selections.values()])
    return {
        name: add_columns(jets, stands_for=weights)
        for (name, (_, weights)), jets in zip(selections.items(), jet_groups, strict=True)
    }


def _count_jets(columns_stage: Stage) -> JetCounts:
    """Count the jets that are excluded for each reason, and the included jets of each class."""
    exclusion_counts: Counter[str] = Counter()
    class_counts: Counter[str] = Counter()
    class_weights: dict[str, float] = {}
    squared_weight_sum = 0.0
    for columns in map(load_arrays, columns_stage.list_artifacts()):
        is_usable = columns["usable"]
        is_empty = columns["empty"]
        is_counted = is_usable & (columns["weight"] > 0)
        exclusion_counts["empty"] += int(is_empty.sum())
        exclusion_counts["emptied"] += int((~is_usable & ~is_empty).sum())
        exclusion_counts["weightless"] += int((is_usable & ~is_counted).sum())

        weights = columns["weight"][is_counted]
        labels, class_indices = np.unique(columns["label"][is_counted], return_inverse=True)
        jet_counts = np.bincount(class_indices)
        weight_sums = np.bincount(class_indices, weights)
        for label, count, weight in zip(labels.tolist(), jet_counts, weight_sums, strict=True):
            class_counts[label] += int(count)
            class_weights[label] = class_weights.get(label, 0) + weight
        squared_weight_sum += (weights**2).sum()

    total_weight = sum(class_weights.values())
    effective_count = total_weight**2 / (squared_weight_sum or 1)
    ranked_labels = sorted(class_weights, key=lambda label: (-class_weights[label], label))
    return JetCounts(
        read=exclusion_counts.total() + class_counts.total(),
        empty=exclusion_counts["empty"],
        emptied=exclusion_counts["emptied"],
        weightless=exclusion_counts["weightless"],
        counted=class_counts.total(),
        effective=effective_count,
        weighted=bool(effective_count < class_counts.total() * (1 - 1e-9)),
        classes={
            label: {"jets": class_counts[label], "share": class_weights[label] / total_weight}
            for label in ranked_labels
        },
    )
