"""The chunks of test jets that a Python tagger is called on, which reveal no jet's class."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from jetray.jets import Jets
from jetray.ragged import Array
from jetray.seeds import derive_seed
from jetray.workflows.study.held_out_jets import HeldOutJets
from jetray.workflows.study.shards import list_shard_slices, load_binning
from jetray.workflows.study.source_test_files import find_held_out_files, iterate_source_jets

type TaggerInputs = Iterator[tuple[Jets, Array]]  # jets without columns, and their ids


class _JetQueue:
    """Regroups an iterator's chunks of jets, and holds one of them at a time."""

    def __init__(self, chunks: Iterator[Jets]) -> None:
        self._chunks = chunks
        self._chunk = next(chunks)
        self._position = 0

    def take_jets(self, jet_count: int) -> Iterator[Jets]:
        """Yield the next `jet_count` jets in one or more slices."""
        while jet_count:
            if self._position == len(self._chunk):
                self._chunk = next(self._chunks)
                self._position = 0
            jets = self._chunk[self._position : self._position + jet_count]
            self._position += len(jets)
            jet_count -= len(jets)
            yield jets


def open_tagger_inputs(held_out: HeldOutJets, chunk_size: int) -> TaggerInputs:
    """Return an iterator over all of `held_out`. A missing source file raises before iteration."""
    config = held_out.config
    if held_out.origin == "source" and not config.data.truth:
        files = find_held_out_files(held_out)
        streams = {name: iterate_source_jets(held_out, files, name) for name in config.data.classes}
    else:
        streams = {name: _iterate_decoded_jets(held_out, name) for name in config.data.classes}
    jet_counts = {name: len(indices) for name, indices in held_out.class_ranges.items()}
    return mix_classes(streams, jet_counts, chunk_size, derive_seed(config.seed, "tagger inputs"))


def mix_classes(
    streams: Mapping[str, Iterator[Jets]], jet_counts: Mapping[str, int], chunk_size: int, seed: int
) -> TaggerInputs:
    """Yield all jets in chunks of near-equal size, with the classes in uniformly random order.

    A tagger with batch statistics would infer the label from a chunk that has only one class.
    """
    generator = np.random.default_rng(seed)
    queues = [_JetQueue(stream) for stream in streams.values()]
    class_indices = np.arange(len(queues), dtype=np.int16).repeat([jet_counts[n] for n in streams])
    generator.shuffle(class_indices)
    for chunk_classes in np.array_split(class_indices, math.ceil(len(class_indices) / chunk_size)):
        class_counts = np.bincount(chunk_classes, minlength=len(queues)).tolist()
        slices = [
            jets
            for queue, jet_count in zip(queues, class_counts, strict=True)
            for jets in queue.take_jets(jet_count)
        ]
        chunk = Jets.concatenate(slices)[generator.permutation(len(chunk_classes))]
        yield replace(chunk, columns={}), chunk.id


def _iterate_decoded_jets(held_out: HeldOutJets, class_name: str) -> Iterator[Jets]:
    """Yield jets that exist only as tokens, with the momenta that `jetray sample` writes."""
    binning = load_binning(held_out.tokens_stage)
    for shard_slice in list_shard_slices(held_out.cells_stage, class_name, "test"):
        tokens, ids = shard_slice.load()
        jets = binning.decode_preserving_order(tokens, id=ids)
        yield replace(jets, p4=jets.p4.astype(np.float32))
