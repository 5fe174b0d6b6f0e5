"""The jets of a matrix's rows or columns, which are counted and loaded in a single pass."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from jetray.data.files import SourceFile
from jetray.data.options import ReadOptions
from jetray.data.read import error_context, iterate_jets_by_file
from jetray.errors import JetrayError
from jetray.geometry.metric import Metric
from jetray.geometry.packing import PackedEvents
from jetray.geometry.preprocessing import prepare
from jetray.jets import Jets
from jetray.workflows.study.sources import count_stated_jets

MAX_JETS = 5_000_000  # each jet takes about 2 kB of memory on the driver and on each node


@dataclass(frozen=True)
class PreprocessingSteps:
    """The arguments of `prepare`. The field names are keys in emd.json."""

    centre: bool | None = True  # None centres jets, but not whole events
    rotate: bool = False
    reflect: bool = False
    radius: float | None = None
    total: float | None = None


class LoadedJets(NamedTuple):
    events: PackedEvents
    identifiers: pa.Table  # the `id`, `label`, `file` and `entry` of each jet


class _Chunk(NamedTuple):
    uri: str
    jets: Jets


class JetSet:
    """The first `max_jets` jets of `files`, or all of them if it is None.

    If the files' metadata gives the jet count, only the first chunk is read before `load_jets`.
    """

    def __init__(
        self,
        files: Sequence[SourceFile],
        read_options: ReadOptions,
        max_jets: int | None,
        statistics: Counter[str],
    ) -> None:
        self.files = files
        read_limit = min(max_jets or MAX_JETS + 1, MAX_JETS + 1)
        stated_count = count_stated_jets(files, read_options, max_jets)
        self._unread_chunks = _iterate_first_jets(files, read_options, read_limit, statistics)
        buffer_size = None if stated_count is None else 1
        self._buffered_chunks = deque(islice(self._unread_chunks, buffer_size))
        self.jet_count = stated_count or sum(len(chunk.jets) for chunk in self._buffered_chunks)
        self._validate_jet_count(read_limit)
        self.are_events = self._buffered_chunks[0].jets.are_events

    def load_jets(self, metric: Metric, steps: PreprocessingSteps) -> LoadedJets:
        """Read, preprocess and pack the jets. It consumes the chunks, so call it only once."""
        needs_preprocessing = steps != PreprocessingSteps(centre=False)
        packed_chunks = []
        tables = []
        for uri, jets in self._iterate_chunks():
            with error_context(uri, jets):
                prepared_jets = prepare(jets, **asdict(steps)) if needs_preprocessing else jets
                packed_chunks.append(PackedEvents.from_events(prepared_jets, metric))
            uris = [uri] * len(jets)
            tables.append(
                pa.table({"id": jets.id, "label": jets.label, "file": uris, "entry": jets.entry})
            )
        return LoadedJets(PackedEvents.concatenate(packed_chunks), pa.concat_tables(tables))

    def _iterate_chunks(self) -> Iterator[_Chunk]:
        while self._buffered_chunks:
            yield self._buffered_chunks.popleft()
        yield from self._unread_chunks

    def _validate_jet_count(self, read_limit: int) -> None:
        if 0 < self.jet_count <= MAX_JETS:
            return
        sources = self.files[0].uri
        if len(self.files) > 1:
            sources += " and the other files"
        count_text = f"{self.jet_count:,}"
        if self.jet_count == read_limit:
            count_text = f"at least {count_text}"
        message = f"Found {count_text} jets in {sources}, but a set must have 1 to {MAX_JETS:,}."
        if self.jet_count > 0:
            message += " Use --jets to select the first ones."
        raise JetrayError(message)


def _iterate_first_jets(
    files: Sequence[SourceFile], read_options: ReadOptions, max_jets: int, statistics: Counter[str]
) -> Iterator[_Chunk]:
    remaining_count = max_jets
    for uri, jets in iterate_jets_by_file(files, read_options, statistics):
        yield _Chunk(uri, jets[:remaining_count])
        remaining_count -= len(jets)
        if remaining_count <= 0:
            return
