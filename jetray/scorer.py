"""What `Model` and `Classifier` share: reading, selecting and encoding jets as their study did."""

from collections import Counter
from copy import copy
from typing import Any, NamedTuple, Self, Unpack

import numpy as np

from jetray.data.files import SourceFile, Sources, find_files
from jetray.data.keywords import ReadKeywords
from jetray.data.model_inputs.source import load_source, load_training_cells
from jetray.data.model_options import (
    Options,
    apply_particle_cuts,
    check_particle_flags,
    drop_defaults,
    record_particle_flags,
)
from jetray.data.options import ReadOptions
from jetray.density.tokenizer import Binning, Tokens
from jetray.density.training_range import (
    PtRange,
    RangeCheck,
    compute_pt_histogram,
    compute_pt_range,
)
from jetray.errors import JetrayError
from jetray.jets import FrameState, Jets
from jetray.storage.directory import Directory
from jetray.storage.stage import Stage

_JETS_PER_CHUNK = 2**17  # bounds the memory that scoring needs


class InputConfig(NamedTuple):
    """The attributes of `JetScorer` that describe its study's training jets."""

    read_options: Options | None
    pt_range: PtRange | None
    reclusters: bool


class JetScorer:
    """The base class of trained networks that score a user's jets.

    Attributes:
        classes: The class names. In a study, the first is the background.
        binning: The bin edges.
        read_options: The study's options of `jetray.read` that differ from the defaults.
        pt_range: The range of the training jets' scalar pT sum in GeV, or None if it is unknown.
        reclusters: Whether the study clustered jets into smaller jets.
    """

    def __init__(self, classes: tuple[str, ...], binning: Binning, inputs: InputConfig) -> None:
        self.classes = classes
        self.binning = binning
        self.read_options = dict(inputs.read_options or {})
        self.pt_range = inputs.pt_range
        self.reclusters = inputs.reclusters

    def read(self, source: Sources, **options: Unpack[ReadKeywords]) -> Jets:
        """Read files as `jetray.read` does, with the study's selection of particles.

        Whole events are clustered with the study's jet definition. The study's column names and
        unit are used for each file that they apply to. Its cuts on jets are not applied.

        Args:
            source: A file, directory, glob, URI, list, or dict by class.
            **options: Options of `jetray.read`, which override the study's.

        Returns:
            All jets of `source`.

        Raises:
            JetrayError: If an option is invalid, or a file cannot be read.

        Example:
            >>> jets = model.read("new_jets.root", min_pt=500)  # doctest: +SKIP
        """
        from jetray.data.read import concatenate_chunks, iterate_jets  # slow to import

        counters = Counter[str]()
        chunks = []
        for file in find_files(source):
            read_options = ReadOptions.from_keywords(**choose_read_options(self, file, options))
            for jets in iterate_jets([file], read_options, counters):
                chunks.append(record_particle_flags(jets, read_options))
        return concatenate_chunks(chunks, counters)

    def with_read_options(self, **options: Unpack[ReadKeywords]) -> Self:
        """Return a copy in which `options` override the study's read options.

        Args:
            **options: Options of `jetray.read`.

        Returns:
            A copy with the same networks. This object is not modified.

        Raises:
            JetrayError: If an option's name or value is invalid.

        Example:
            >>> model = model.with_read_options(charged_only=False)  # doctest: +SKIP
        """
        merged_options = self.read_options | options
        scorer = copy(self)
        scorer.read_options = drop_defaults(merged_options)
        ReadOptions.from_keywords(**merged_options)  # validates the names and values
        return scorer

    def _encode_jets(self, events: Any, keep_unbinned: bool = False) -> list[Tokens]:
        """Return the tokens of any input of `emds` in chunks, after the study's particle cuts.

        Raises if the jets are far outside the training range.
        """
        if isinstance(events, Jets):
            jets = events
        else:
            from jetray.conversion import convert_to_jets  # slow to import

            jets = convert_to_jets(events, self.binning)
        range_check = RangeCheck(self.binning, self.pt_range)
        token_chunks = [
            self._encode_chunk(jets[start : start + _JETS_PER_CHUNK], range_check, keep_unbinned)
            for start in range(0, len(jets), _JETS_PER_CHUNK)
        ]
        range_check.raise_if_refused()
        _require_unprepared(jets)
        return token_chunks

    def _encode_chunk(self, jets: Jets, range_check: RangeCheck, keep_unbinned: bool) -> Tokens:
        """Return the tokens of `jets` after the study's particle cuts, and update `range_check`."""
        tokens = self.binning.encode(jets, keep_unbinned)
        is_sampled = self.binning.is_on_grid(jets, tokens)
        if (~is_sampled & (jets.counts > 0)).any():
            check_particle_flags(jets, self.read_options)
        selected_jets = apply_particle_cuts(jets, self.read_options, ~is_sampled)
        if selected_jets is not jets:
            tokens = self.binning.encode(selected_jets, keep_unbinned)
        is_emptied = (selected_jets.counts == 0) & (jets.counts > 0)
        range_check.add_jets(tokens, is_sampled, is_emptied)
        return tokens


def load_input_config(directory: Directory, density: Stage, binning: Binning) -> InputConfig:
    """Return how the training jets were read. `directory` is the stage `density`, or its run."""
    source, tokens_stage = load_source(directory, density)
    pt_range = source.get("pt_range") or _measure_pt_range(tokens_stage, binning)
    return InputConfig(
        read_options=source.get("read"),
        pt_range=(pt_range[0], pt_range[1]) if pt_range else None,
        reclusters=source.get("reclusters", False),
    )


def _measure_pt_range(tokens_stage: Stage | None, binning: Binning) -> PtRange | None:
    """Return the pT range of a stage's training shards, or None if a class has none."""
    if tokens_stage is None:
        return None
    histograms = []
    for class_name in tokens_stage.summary["classes"]:
        histogram = Counter[str]()
        for cells, offsets in load_training_cells(tokens_stage, class_name):
            histogram += compute_pt_histogram(Tokens(cells, offsets), binning)
        histograms.append(histogram)
    return compute_pt_range(histograms) if all(histograms) else None


def choose_read_options(scorer: JetScorer, file: SourceFile, overrides: Options) -> dict[str, Any]:
    """Return the options with which to read `file` for `scorer`. `overrides` take precedence."""
    from jetray.data.model_inputs import read  # slow to import

    def is_in_range(jets: Jets, options: Options) -> bool:
        range_check = RangeCheck(scorer.binning, scorer.pt_range)
        encode_selected_jets(jets, options, range_check)
        return not range_check.is_refused()

    return read.choose_read_options(
        file, scorer.read_options, overrides, scorer.reclusters, is_in_range
    )


def encode_selected_jets(jets: Jets, options: Options, range_check: RangeCheck) -> Tokens:
    """Return the tokens of `jets`, which were read with `options`, and update `range_check`."""
    _require_unprepared(jets)
    tokens = range_check.binning.encode(jets)
    is_emptied = (jets.counts == 0) & bool(options.get("particle_min_pt"))
    range_check.add_jets(tokens, range_check.binning.is_on_grid(jets, tokens), is_emptied)
    return tokens


def _require_unprepared(jets: Jets) -> None:
    prepared_states = [FrameState.CENTRED, FrameState.FIXED]
    if jets.frames is not None and np.isin(jets.frames["state"], prepared_states).any():
        raise JetrayError(
            "These jets are from `prepare`, which moves their constituents, but the networks were "
            "trained on jets as they are read. Score the jets before you prepare them."
        )
