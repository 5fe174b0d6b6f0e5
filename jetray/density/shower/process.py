"""The sampler and the likelihood of the toy shower's classes."""

import numpy as np
from scipy import special

from jetray.density.shower.emissions import (
    COUPLING_PROBS,
    COUPLING_SCALES,
    build_emission_tables,
    compute_emission_log_probs,
    sample_emissions,
)
from jetray.density.shower.grid import build_grid
from jetray.density.shower.prongs import ProngDistribution
from jetray.density.shower.topologies import CLASSES, MAX_PRONG_COUNT, TOPOLOGIES
from jetray.density.tokenizer import Binning, Tokens
from jetray.errors import JetrayError
from jetray.ragged import Array, compute_offsets

_JETS_PER_CHUNK = 4096


class ShowerProcess:
    """The sampler and the exact likelihood of the `CLASSES`, on the cells of `binning`.

    Raises:
        JetrayError: If `binning.max_constituents` is less than 3.

    Example:
        >>> process = ShowerProcess(Binning())
        >>> tokens = process.sample_tokens("top", jet_count=100, seed=0)
        >>> process.compute_log_probs(tokens, "qcd").shape
        (100,)
    """

    def __init__(self, binning: Binning) -> None:
        if binning.max_constituents < MAX_PRONG_COUNT:
            raise JetrayError(
                f"The shower needs max_constituents of at least {MAX_PRONG_COUNT}, "
                f"not {binning.max_constituents}."
            )
        self.binning = binning
        self._grid = build_grid(binning)
        self._tables = build_emission_tables(binning, self._grid)
        self._prongs = {
            name: ProngDistribution(self._grid, topology) for name, topology in TOPOLOGIES.items()
        }

    def sample_tokens(self, class_name: str, jet_count: int, seed: int) -> Tokens:
        """Return `jet_count` jets of the class `class_name`."""
        rng = np.random.default_rng(seed)
        chunks = [
            self._sample_chunk(CLASSES[class_name], min(_JETS_PER_CHUNK, jet_count - start), rng)
            for start in range(0, jet_count, _JETS_PER_CHUNK)
        ]
        return Tokens.concatenate(chunks)

    def compute_log_probs(self, tokens: Tokens, class_name: str) -> Array:
        """Return ln p(jet | class) as (jets,). It is −∞ for a jet that no class can produce."""
        log_probs = np.empty(len(tokens))
        for start in range(0, len(tokens), _JETS_PER_CHUNK):
            chunk = slice(start, start + _JETS_PER_CHUNK)
            terms = [
                np.log(fraction) + self._compute_topology_log_probs(tokens[chunk], name)
                for name, fraction in CLASSES[class_name].items()
            ]
            log_probs[chunk] = np.logaddexp.reduce(terms)
        return log_probs

    def _sample_chunk(
        self, fractions: dict[str, float], jet_count: int, rng: np.random.Generator
    ) -> Tokens:
        topology_counts = rng.multinomial(jet_count, list(fractions.values()))
        groups = [
            self._sample_topology(name, count, rng)
            for name, count in zip(fractions, topology_counts, strict=True)
        ]
        return Tokens.concatenate(groups)[rng.permutation(jet_count)]

    def _sample_topology(self, name: str, jet_count: int, rng: np.random.Generator) -> Tokens:
        prong_bins = self._prongs[name].sample_bins(jet_count, rng)
        coupling_scales = rng.choice(COUPLING_SCALES, jet_count, p=COUPLING_PROBS)
        padded_bins, counts = sample_emissions(
            self._grid, self._tables, TOPOLOGIES[name], prong_bins, coupling_scales, rng
        )
        is_constituent = np.arange(self.binning.max_constituents) < counts[:, None]
        bins = padded_bins.swapaxes(0, 1)[:, is_constituent]
        return Tokens(self.binning.join_bins(*bins), compute_offsets(counts))

    def _compute_topology_log_probs(self, tokens: Tokens, name: str) -> Array:
        """Return ln p(jet | topology `name`) as (jets,)."""
        topology = TOPOLOGIES[name]
        counts = tokens.counts
        is_possible = (counts >= topology.prong_count) & (counts <= self.binning.max_constituents)
        jets = tokens[is_possible]
        bins = np.array(self.binning.split_cells(jets.cells), np.int64)
        prong_bins = bins.take(jets.offsets[:-1, None] + np.arange(topology.prong_count), axis=1)
        prong_log_probs = self._prongs[name].compute_log_probs(prong_bins)
        per_coupling = compute_emission_log_probs(
            self._grid, self._tables, topology, bins, jets.offsets
        )
        emission_log_probs = special.logsumexp(per_coupling + np.log(COUPLING_PROBS), axis=1)
        log_probs = np.full(len(tokens), -np.inf)
        log_probs[is_possible] = prong_log_probs + emission_log_probs
        return log_probs
