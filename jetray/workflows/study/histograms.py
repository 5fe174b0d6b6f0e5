"""Histograms that compare synthetic with source jets. The outermost bins include the overflow."""

from collections.abc import Mapping, Sequence

import numpy as np

from jetray.density.tokenizer import Axis, Binning, Tokens
from jetray.ragged import Array
from jetray.stats.plot_data import LlrHistograms, ObservableHistogram, Role
from jetray.stats.roc import Roc
from jetray.workflows.study.kinematic_cuts import KinematicCuts
from jetray.workflows.study.shards import ShardSlice

_JET_BIN_COUNT = 24
_LLR_BIN_COUNT = 60
_EDGE_SAMPLE_SIZE = 5000  # the number of source jets that determine the bin edges


def compute_llr_histograms(synthetic: Roc, source: Roc) -> LlrHistograms:
    """Return histograms of the LLR of both classes and both samples, with common edges."""
    samples = synthetic.signal, synthetic.background, source.signal, source.background
    limits = [np.quantile(sample, [0.001, 0.999]) for sample in samples]
    edges = np.histogram_bin_edges(limits, _LLR_BIN_COUNT)

    def count_jets(roc: Roc) -> dict[Role, list[int]]:
        return {
            "signal": _fill_histogram(roc.signal, edges).tolist(),
            "background": _fill_histogram(roc.background, edges).tolist(),
        }

    return {
        "edges": edges.tolist(),
        "synthetic": count_jets(synthetic),
        "source": count_jets(source),
    }


def compute_shape_histograms(
    binning: Binning,
    cuts: KinematicCuts,
    source: Sequence[ShardSlice],
    synthetic: Sequence[ShardSlice],
) -> dict[str, ObservableHistogram]:
    """Return each observable's histograms for the jets of one class that pass `cuts`."""
    sample = cuts.load_first_jets(source, binning, _EDGE_SAMPLE_SIZE)
    edges = _choose_edges(binning, _compute_observables(binning, sample))

    def accumulate_counts(shard_slices: Sequence[ShardSlice]) -> dict[str, Array]:
        counts = {name: np.zeros(len(edges[name]) - 1, np.int64) for name in edges}
        for tokens in cuts.iterate_chunks(shard_slices, binning):
            for name, values in _compute_observables(binning, tokens).items():
                counts[name] += _fill_histogram(values, edges[name])
        return counts

    source_counts = accumulate_counts(source)
    synthetic_counts = accumulate_counts(synthetic)
    return {
        name: {
            "edges": edges[name].tolist(),
            "source": source_counts[name].tolist(),
            "synthetic": synthetic_counts[name].tolist(),
        }
        for name in edges
    }


def _fill_histogram(values: Array, edges: Array) -> Array:
    """Return the counts of `values` in bins with evenly spaced `edges`."""
    limits = edges[0], edges[-1]
    counts, _ = np.histogram(values.clip(*limits), len(edges) - 1, limits)
    return counts


def _compute_observables(binning: Binning, tokens: Tokens) -> dict[str, Array]:
    """Return three observables per jet, and three per constituent."""
    jets = binning.decode(tokens)
    pt, deta, dphi = binning.get_cell_centres(tokens.cells)
    return {
        "multiplicity": jets.counts,
        "jet_pt": jets.pt,
        "jet_mass": jets.mass,
        "log_pt": np.log(pt),
        "deta": deta,
        "dphi": dphi,
    }


def _choose_edges(binning: Binning, sample: Mapping[str, Array]) -> dict[str, Array]:
    """Return edges that cover `sample` for jets, and the tokenizer's edges for constituents."""
    step = int(np.ceil(1.2 * np.quantile(sample["multiplicity"], 0.998) / _JET_BIN_COUNT))
    edges = {"multiplicity": 0.5 + step * np.arange(_JET_BIN_COUNT + 1)}
    for name in ("jet_pt", "jet_mass"):
        low, high = np.quantile(sample[name], [0.002, 0.998])
        margin = 0.25 * (high - low) + 1e-3
        edges[name] = np.linspace(max(0, low - margin), high + margin, _JET_BIN_COUNT + 1)
    for name, axis in zip(("log_pt", "deta", "dphi"), binning.axes, strict=True):
        edges[name] = _compute_cell_edges(axis)
    return edges


def _compute_cell_edges(axis: Axis) -> Array:
    """Return the edges of `axis`, with its two open bins as wide as the others."""
    return np.linspace(axis.low - axis.step, axis.high + axis.step, axis.bin_count + 1)
