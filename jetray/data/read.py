"""`jetray.read`: files to jets."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Unpack

import numpy as np

from jetray.data.files import SourceFile, Sources, find_files
from jetray.data.formats import open_table
from jetray.data.keywords import ReadKeywords
from jetray.data.model_options import record_particle_flags
from jetray.data.options import CLUSTERING_EXAMPLE, DEFAULT_READ_OPTIONS, ReadOptions
from jetray.data.read_statistics import Severity, describe_read_statistics, get_severity
from jetray.data.reader import JetReader
from jetray.errors import JetrayError
from jetray.jets import Jets

# `console.get_logger` would attach a handler, and bypass the logging setup of an application.
logger = logging.getLogger("jetray")


def read(source: Sources, **options: Unpack[ReadKeywords]) -> Jets:
    """Read jets or events into memory. A file's format is detected from its content.

    Empty jets and events, and exclusions that no option requested, are logged as warnings.

    Args:
        source: A file, a directory, a glob, a URL, a list of those, or a dict of those by class.
        **options: The fields of `ReadOptions`: clustering (`jets="antikt", radius=0.4,
            min_pt=30`), cuts, the `unit`, and the names of columns (`pt="trk_pt"`).

    Returns:
        The jets, with constituents in descending pT. The columns are `id`, `entry`, `label`
        (empty if the class is unknown), and the file's, such as `weight`, `event` and `jet_*`.

    Raises:
        JetrayError: If a file is missing, corrupt or of an unknown layout; if an option is invalid
            or does not apply to a file; or if the files mix jets with whole events, or weighted
            with unweighted jets.

    Example:
        >>> from jetray import BUNDLED_SAMPLE
        >>> jets = read(BUNDLED_SAMPLE)
        >>> len(jets[jets.label == "top"]), jets[0].shape[1]
        (3500, 3)
    """
    read_options = ReadOptions.from_keywords(**options)
    counters = Counter[str]()
    jets = concatenate_chunks(iterate_jets(find_files(source), read_options, counters), counters)
    return record_particle_flags(jets, read_options)


def concatenate_chunks(chunks: Iterable[Jets], counters: Counter[str]) -> Jets:
    """Concatenate `chunks`, and log those `counters` that are warnings."""
    chunks = list(chunks)  # a lazy iterator updates `counters`
    warnings = {key: n for key, n in counters.items() if get_severity(key) is Severity.WARNING}
    for message in describe_read_statistics(warnings):
        logger.warning(message)
    if not chunks:
        columns = {"id": np.empty(0, int), "entry": np.empty(0, int), "label": np.empty(0, str)}
        return Jets(
            np.empty((4, 0)), np.zeros(1, np.int64), np.empty((2, 0)), columns, ordered=True
        )
    weights = [chunk.weight for chunk in chunks if "weight" in chunk.columns]
    if len(weights) < len(chunks) and any((values != 1).any() for values in weights):
        raise JetrayError(
            "Some of these files have weights and others have none. Read them separately, or "
            "ignore the weights with unweighted=True."
        )
    return Jets.concatenate(chunks) if len(chunks) > 1 else chunks[0]


def iterate_jets(
    files: Sequence[SourceFile],
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    counters: Counter[str] | None = None,
) -> Iterator[Jets]:
    """Yield the jets of `files` in chunks, and update `counters`, keyed by `ReadCounter`."""
    return (chunk for _, chunk in iterate_jets_by_file(files, read_options, counters))


def iterate_jets_by_file(
    files: Sequence[SourceFile], read_options: ReadOptions, counters: Counter[str] | None
) -> Iterator[tuple[str, Jets]]:
    """Yield the chunks of `iterate_jets`, each after the URI of its file."""
    uris_by_is_events: dict[bool, str] = {}
    for file in files:
        with open_jet_reader(file, read_options) as reader:
            chunks = reader.iterate_jets(file.compute_first_id(), counters, all_columns=True)
            for index, chunk in enumerate(chunks):
                if index == 0 and len(files) > 1:
                    is_events = reader.contains_events(chunk)
                    if other_uri := uris_by_is_events.get(not is_events):
                        raise JetrayError(describe_mixed_entry_types(is_events, other_uri))
                    uris_by_is_events[is_events] = file.uri
                yield file.uri, chunk.in_order()


def describe_mixed_entry_types(is_events: bool, other_uri: str) -> str:
    """Return the error message for a file whose entry type differs from that of `other_uri`."""
    entry_type, other_type = ("whole events", "jets") if is_events else ("jets", "whole events")
    return (
        f"it gives {entry_type}, but {other_uri} gives {other_type}. Read them separately, and "
        f"cluster the events, as with {CLUSTERING_EXAMPLE}"
    )


@contextmanager
def open_jet_reader(
    file: SourceFile, read_options: ReadOptions = DEFAULT_READ_OPTIONS
) -> Iterator[JetReader]:
    with open_table(file.uri, read_options.tree) as table:
        yield JetReader(table, read_options, file.label, file.uri)


@contextmanager
def error_context(source: str, jets: Jets) -> Iterator[None]:
    """Prefix any `JetrayError` in the block with `source` and the first entry of `jets`."""
    try:
        yield
    except JetrayError as error:
        first_entry = jets.entry[0]
        location = f"{source}, counting from entry {first_entry:,}" if first_entry else source
        raise JetrayError(f"In {location}: {error}") from None
