"""`JetReader`: the conversion of a table of any layout to jets."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np

from jetray.data.clustering import cluster_events
from jetray.data.decoding import cuts
from jetray.data.decoding.chunk import Chunk
from jetray.data.decoding.entries import build_jets, decode_entry_columns, select_entry_columns
from jetray.data.decoding.labels import decode_labels, get_label_columns
from jetray.data.decoding.particles import Particles, decode_particles, remove_zero_pt_particles
from jetray.data.decoding.stored_jets import (
    assign_particles,
    decode_jet_columns,
    select_stored_jets,
)
from jetray.data.decoding.units import require_consistent_units, require_gev, resolve_units
from jetray.data.files import MAX_ENTRIES
from jetray.data.formats.base import JaggedColumn, Table, count_values
from jetray.data.formats.numeric import is_numeric
from jetray.data.formats.views import ListElementTable
from jetray.data.options import ALGORITHMS, CLUSTERING_EXAMPLE, ReadOptions
from jetray.data.read_statistics import ReadCounter
from jetray.data.schema.columns import ColumnIndex
from jetray.data.schema.layouts import EXPORTED_ID, JET_KINEMATICS, ColumnNames
from jetray.data.schema.resolver import resolve_layout
from jetray.data.schema.weights import list_weight_candidates
from jetray.data.splits import infer_class_name
from jetray.errors import JetrayError
from jetray.jets import FrameState, Jets, create_frames
from jetray.ragged import Array

JETS_PER_CHUNK = 20_000
PARTICLES_PER_CHUNK = 2_000_000
_PARTICLES_PER_EVENT = 2000  # an estimate, which sets the chunk size
# The numbers of entries whose pT balance distinguishes events from jets.
_ENTRY_TYPE_SAMPLE_COUNT = 1000
_FRAME_SAMPLE_COUNT = 100
_MAX_LISTED_WEIGHTS = 4


class JetReader:
    """A reader of the jets or events in one table.

    Args:
        table: The columns of a file, or of arrays in memory.
        read_options: The jet definition, the cuts and any explicit column names.
        label: The class of all jets. It overrides the table's label columns.
        uri: The file's URI, from which the class is inferred if there is no other label.
    """

    def __init__(
        self, table: Table, read_options: ReadOptions, label: str | None = None, uri: str = ""
    ) -> None:
        self._column_index = ColumnIndex(table)
        self.table, self.layout = resolve_layout(self._column_index, read_options)
        read_options = cuts.drop_applied_flags(read_options, self.layout)
        self.read_options = read_options
        self.label_columns = [] if label else list(get_label_columns(self.layout).values())
        self.file_class = None if self.label_columns else label or self._infer_file_class(uri)
        self.stored_jets = select_stored_jets(self.layout, read_options.jets)
        self._is_clustering = read_options.jets in ALGORITHMS
        self.finds_jets = bool(self.stored_jets or self._is_clustering)  # within event entries
        self.yields_events = self.layout.entry_type == "events" and not self.finds_jets
        self._collections = cuts.drop_unused_attributes(self.layout.particles, read_options)
        self._particle_columns = [name for names in self._collections for name in names.values()]
        self.entry_count = self.table.count_entries(self._particle_columns)
        _check_id_range(self.entry_count or 0, "entries")

        jet_columns = self._get_jet_columns()
        column_groups = [*self._collections, jet_columns]
        self._units = resolve_units(column_groups, read_options.unit, self.layout.unit)
        cuts.require_applicable_options(read_options, self.layout, set(jet_columns))
        if self.yields_events and read_options.has_jet_cuts:
            raise JetrayError(
                "its events stay whole, so cuts on jets cannot apply. Cluster them, as with "
                + CLUSTERING_EXAMPLE
            )

    @property
    def is_direct(self) -> bool:
        """Whether entry i is jet i, so that jets can be counted, and read from any boundary."""
        return self.entry_count is not None and not (
            self.finds_jets or self.read_options.has_jet_cuts
        )

    def contains_events(self, first_chunk: Jets) -> bool:
        """Return whether the reader yields whole events, by its layout or else by `first_chunk`."""
        may_be_either = self.layout.infers_columns or self.layout.is_native
        if self.finds_jets or self.yields_events or not may_be_either:
            return self.yields_events
        is_declared = self.layout.entry_type == "either" and self.read_options.jets == "whole"
        return is_declared or first_chunk[:_ENTRY_TYPE_SAMPLE_COUNT].are_events

    def list_boundaries(self) -> Sequence[int]:
        return self.table.list_boundaries(self._particle_columns)

    def read_classes(self, start: int, stop: int) -> Iterator[Array]:
        """Yield the class names of the entries `start:stop` in chunks, without reading momenta."""
        for chunk in self._iterate_chunks(self.label_columns, start, stop):
            yield decode_labels(chunk, self.layout)

    def read_weights(self, excluded_columns: Sequence[str]) -> dict[str, set[float]]:
        """Return the minimum, maximum and any NaN of each column that is or may be a weight."""
        excluded = {name.lower() for name in excluded_columns}
        return {
            name: self._read_extrema(name)
            for name in self._weight_columns
            if excluded.isdisjoint({name.lower(), name.lower().removesuffix("/0")})
        }

    def iterate_jets(
        self,
        first_id: int = 0,
        counters: Counter[str] | None = None,
        entry_range: tuple[int, int | None] = (0, None),
        all_columns: bool = False,
    ) -> Iterator[Jets]:
        """Yield non-empty chunks of jets.

        Args:
            first_id: The id of the table's first jet.
            counters: Updated with what is read and excluded, keyed by `ReadCounter`.
            span: The start and stop indices of the entries to read.
            all_columns: Whether to read every column of the layout, including any weight.
        """
        counters = Counter() if counters is None else counters
        needs_jet_pt = self.read_options.has_jet_cuts or "relative_pt" in self._collections[0]
        entry_columns = select_entry_columns(self.layout, all_columns, needs_jet_pt)
        names = [*self._particle_columns, *self.label_columns, *entry_columns.values()]
        if stored := self.stored_jets:
            names += [stored.members, *filter(None, [stored.parent_indices]), *stored.jets.values()]
        may_be_events = all_columns and self.layout.entry_type != "jets" and not self.finds_jets
        is_events = None if may_be_events else False
        next_index = entry_range[0]
        for chunk in self._iterate_chunks(names, *entry_range):
            jets = _assign_ids(
                self._decode_jets(chunk, entry_columns, counters), first_id, next_index
            )
            next_index += len(jets)
            jets = cuts.select_jets(jets, self.read_options, counters)
            self._count_warnings(jets, counters, all_columns)
            if not len(jets):
                continue
            if is_events is None:
                is_events = jets[:_FRAME_SAMPLE_COUNT].are_events
            if is_events and jets.frames is None:
                jets = replace(jets, frames=create_frames(len(jets), FrameState.EVENT))
            yield jets

    def read_slots(self) -> Particles:
        """Return every slot of the lists in stored order, with zeros for padding and cut particles.

        If the jets are not the table's lists themselves, return the jets' particles instead.
        """
        if not self.is_direct or len(self._collections) > 1 or not self.entry_count:
            chunks = list(self.iterate_jets())
            p4 = np.hstack([np.empty((4, 0)), *(jets.p4 for jets in chunks)])
            counts = np.concatenate([np.empty(0, np.int64), *(jets.counts for jets in chunks)])
            return Particles(p4, counts, {})
        jet_columns = [name for role, name in self.layout.entries.items() if role in JET_KINEMATICS]
        names = [*self._particle_columns, *jet_columns]
        (chunk,) = self._iterate_chunks(names, chunk_size=self.entry_count)
        chunk = replace(chunk, drops_padding=False)
        slots = decode_particles(chunk, self._collections, Counter())
        is_selected = cuts.find_selected_particles(slots, self.read_options, Counter())
        p4 = slots.p4 if is_selected is None else slots.p4 * is_selected
        # Non-periodic distances need φ as stored, which may be outside (−π, π].
        phi_column = self._collections[0].get("phi")
        attributes = {"phi": chunk.get_list_column(phi_column).values} if phi_column else {}
        return Particles(p4, slots.counts, attributes)

    def _infer_file_class(self, uri: str) -> str | None:
        match = re.fullmatch(r"([a-z]+)\d*", PurePosixPath(uri.lower()).stem)
        return self.layout.file_classes.get(match[1] if match else "") or infer_class_name(uri)

    def _get_jet_columns(self) -> ColumnNames:
        """Return the table's columns that have one value for each resulting jet."""
        if self.stored_jets:
            return self.stored_jets.jets
        return {} if self._is_clustering else self.layout.entries

    def _decode_jets(
        self, chunk: Chunk, entry_columns: ColumnNames, counters: Counter[str]
    ) -> Jets:
        particles = decode_particles(chunk, self._collections, counters)
        entry_count = len(particles.counts)
        if self.label_columns:
            labels = decode_labels(chunk, self.layout)
        else:
            labels = np.full(entry_count, self.file_class or "")
        columns = {"entry": chunk.first_entry + np.arange(entry_count), "label": labels}
        columns |= decode_entry_columns(chunk, entry_columns)
        if self.finds_jets or self.yields_events:
            counters[ReadCounter.EVENTS_READ] += entry_count
        if self.finds_jets:
            counters[ReadCounter.EMPTY_EVENTS] += int((particles.counts == 0).sum())

        if self.stored_jets:
            particles, jet_counts = assign_particles(chunk, self.stored_jets, particles)
            columns = {name: column.repeat(jet_counts) for name, column in columns.items()}
            columns |= decode_jet_columns(chunk, self.stored_jets)
        elif "jec" in columns and not self.layout.is_native:  # MOD stores its jets uncorrected
            for name in columns.keys() & {"jet_pt", "jet_mass"}:
                columns[name] = columns[name] * columns["jec"]
        are_jets = self.layout.entry_type == "jets"
        particles = remove_zero_pt_particles(chunk, particles, are_jets, counters)
        if not any(self._units.values()):
            require_gev(particles.p4, particles.counts)
        if "jet_pt" in columns and not self.layout.unit:
            require_consistent_units(particles.p4, particles.counts, columns["jet_pt"])
        particles = cuts.select_particles(particles, self.read_options, counters)

        jets = build_jets(particles, columns, counters)
        if self._is_clustering:
            jets = cluster_events(jets, self.read_options)
        if self.finds_jets:
            counters[ReadCounter.EVENTS_WITHOUT_JETS] += entry_count - len(np.unique(jets.entry))
            counters[ReadCounter.JETS_IN_EVENTS] += len(jets)
        elif not self.yields_events:
            counters[ReadCounter.JETS_READ if are_jets else ReadCounter.ENTRIES_READ] += len(jets)
        return jets

    def _count_warnings(self, jets: Jets, counters: Counter[str], all_columns: bool) -> None:
        empty_key = ReadCounter.EMPTY_EVENTS if self.yields_events else ReadCounter.EMPTY_JETS
        counters[empty_key] += int((jets.counts == 0).sum())
        if self.stored_jets and self.layout.unresolved:
            key = ReadCounter.JETS_FROM_FALLBACK_COLLECTION.format(
                collection=self.stored_jets.members, preferred=" and ".join(self.layout.unresolved)
            )
            counters[key] += len(jets)
        if all_columns and "weight" not in self.layout.entries and self._weight_columns:
            column, *others = self._weight_columns[:_MAX_LISTED_WEIGHTS]
            key = ReadCounter.JETS_WITH_UNUSED_WEIGHT.format(
                column=column, alternatives=f" (or {', '.join(others)})" if others else ""
            )
            counters[key] += len(jets)

    @cached_property
    def _weight_columns(self) -> list[str]:
        """The weight's column, and the other columns that `weight=NAME` could select."""
        if self.read_options.unweighted:
            return []
        names = [self.layout.entries["weight"]] if "weight" in self.layout.entries else []
        if self.layout.infers_columns:
            names += list_weight_candidates(self._column_index, self._particle_columns[0])
        return list(dict.fromkeys(names))

    def _read_extrema(self, name: str) -> set[float]:
        extrema: set[float] = set()
        for columns in ListElementTable(self._column_index.table).read([name], self._chunk_size):
            column = columns[name]
            values = column.values if isinstance(column, JaggedColumn) else column
            if is_numeric(values) and len(values):
                candidates = extrema | {float(values.min()), float(values.max())}
                extrema = {min(candidates), max(candidates)} | set(filter(np.isnan, candidates))
        return extrema

    def _iterate_chunks(
        self,
        names: Iterable[str],
        start: int = 0,
        stop: int | None = None,
        chunk_size: int | None = None,
    ) -> Iterator[Chunk]:
        names = list(dict.fromkeys(names))
        self.table.count_entries([*self._particle_columns, *names])  # raises if lengths differ
        mev_columns = frozenset(name for name, unit in self._units.items() if unit == "mev")
        # Stored jets refer to particles by index, so their padding cannot be dropped.
        drops_padding = self.table.is_padded and not self.stored_jets
        for columns in self.table.read(names, chunk_size or self._chunk_size, start, stop):
            yield Chunk(columns, start, self.layout.entries, mev_columns, drops_padding)
            start += count_values(columns[names[0]])

    @cached_property
    def _chunk_size(self) -> int:
        """The number of entries in a chunk. Entries of unknown size are assumed to be events."""
        list_size = (
            self.table.get_list_size(self._particle_columns[0]) if self.entry_count else None
        )
        particle_count = list_size * len(self._collections) if list_size else _PARTICLES_PER_EVENT
        if self.layout.entry_type == "events":
            particle_count = max(particle_count, _PARTICLES_PER_EVENT)
        return max(1, min(JETS_PER_CHUNK, int(PARTICLES_PER_CHUNK / particle_count)))


def _assign_ids(jets: Jets, first_id: int, start_index: int) -> Jets:
    """Add the column `id`: an exported jet's stored id, or else `first_id` plus its index."""
    stop_index = start_index + len(jets)
    _check_id_range(stop_index, "jets")
    columns = dict(jets.columns)
    ids = columns.pop(EXPORTED_ID, first_id + np.arange(start_index, stop_index))
    return replace(jets, columns={"id": ids.astype(np.int64), **columns})


def _check_id_range(count: int, unit: str) -> None:
    if count > MAX_ENTRIES:
        raise JetrayError(f"it has over {MAX_ENTRIES:,} {unit}; split it into several files")
