"""HepMC 2 and 3: each event's final particles, in GeV, and its weights.

Only the lines of particles, units and weights are parsed. Building each event's graph, as the HepMC
library does, takes several times as long.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jetray.data.formats import hepmc_weights
from jetray.data.formats.base import Columns, JaggedColumn, Table, TableFormat
from jetray.data.formats.hepmc_events import Event, EventParser, make_entry_error
from jetray.data.formats.hepmc_lines import LineBlock, read_line_blocks
from jetray.data.formats.hepmc_weights import NOMINAL_COLUMN, WeightNames
from jetray.errors import JetrayError
from jetray.ragged import Array

_BLOCK_BYTES = 2**23
_HEADER_BLOCK_BYTES = 2**14  # for reading the first event only
# In the order of the fields of a P line.
_PARTICLE_COLUMNS = tuple(f"final.{name}" for name in ("pid", "px", "py", "pz", "e"))
_STATUS_OFFSET = 6  # in fields after the pid


class HepmcTable(Table):
    """The column `weight` is the nominal weight, and `weights/NAME` is the weight of that name."""

    format_name = TableFormat.HEPMC

    def __init__(self, open_stream: Callable[[], Any]) -> None:
        self.open_stream = open_stream
        weight_columns = hepmc_weights.list_weight_columns(self._read_weight_names())
        self.names = [*_PARTICLE_COLUMNS, "event", NOMINAL_COLUMN, *dict.fromkeys(weight_columns)]

    def _read_weight_names(self) -> WeightNames:
        """Return the weight names of the first event."""
        parser = EventParser()
        for lines in read_line_blocks(self.open_stream(), _HEADER_BLOCK_BYTES):
            for event in parser.parse_events(lines):
                return event.weight_names
        return ()

    def get_list_size(self, name: str) -> float | None:
        return super().get_list_size(name) if name in _PARTICLE_COLUMNS else None

    def read(
        self, names: Sequence[str], step: int, start: int = 0, stop: int | None = None
    ) -> Iterator[Columns]:
        parser = EventParser()
        for lines in read_line_blocks(self.open_stream(), _BLOCK_BYTES):
            first_entry = parser.event_count
            if events := list(parser.parse_events(lines)):
                columns: Columns = {"event": np.array([event.number for event in events], np.int64)}
                if not set(names).isdisjoint(_PARTICLE_COLUMNS):
                    columns |= _parse_particles(lines, events, first_entry)
                for name in set(names) - columns.keys():
                    columns[name] = np.array([_parse_weight(event, name) for event in events])
                yield {name: columns[name] for name in names}
            if lines.is_truncated:
                raise JetrayError(f"it is truncated after {parser.event_count:,} entries")


def _parse_weight(event: Event, column: str) -> float:
    if not event.weights and (column == NOMINAL_COLUMN or event.weight_names):
        return 1.0
    text = event.weights[hepmc_weights.find_weight_index(column, event.weight_names)]
    try:
        return float(text)
    except ValueError:
        excerpt = repr(text[:40]).removeprefix("b")
        raise JetrayError(f"it is corrupt: event {event.number} has the weight {excerpt}") from None


def _parse_particles(lines: LineBlock, events: Sequence[Event], first_entry: int) -> Columns:
    """Return `_PARTICLE_COLUMNS` for the `events` of `lines`."""
    line_indices = lines.find_indices(b"P")
    offsets = line_indices.searchsorted(np.append(lines.find_indices(b"E"), len(lines)))
    versions = np.repeat([event.version for event in events], np.diff(offsets))
    try:
        final_indices, columns = _parse_final_particles(lines.take_lines(line_indices), versions)
    except ValueError:
        for entry in range(len(events)):  # find the event to report
            rows = slice(offsets[entry], offsets[entry + 1])
            try:
                _parse_final_particles(lines.take_lines(line_indices[rows]), versions[rows])
            except ValueError as error:
                raise make_entry_error(first_entry + entry, str(error)) from None
        raise
    counts = np.diff(final_indices.searchsorted(offsets))
    pid, *momenta = columns
    gev_per_unit = np.array([event.gev_per_unit for event in events])
    if (gev_per_unit != 1).any():
        momenta = [component * gev_per_unit.repeat(counts) for component in momenta]
    return {
        name: JaggedColumn(values, counts)
        for name, values in zip(_PARTICLE_COLUMNS, (pid, *momenta), strict=True)
    }


def _parse_final_particles(lines: pa.Array, versions: Array) -> tuple[Array, list[Array]]:
    """Return the indices of the lines with status 1, and their values of `_PARTICLE_COLUMNS`."""
    split_lines = pc.ascii_split_whitespace(lines)
    fields = split_lines.values
    offsets = split_lines.offsets.to_numpy()
    field_counts = np.diff(offsets) - 1  # the newline yields an empty last field
    # HepMC 2 has 13 fields and a pair for each colour flow. Other counts would shift the momenta.
    is_valid_hepmc2 = (field_counts >= 13) & (field_counts % 2 == 1)
    if not np.where(versions == 2, is_valid_hepmc2, field_counts == 10).all():
        raise ValueError("a P line has the wrong number of fields")
    pid_indices = offsets[:-1] + np.where(versions == 2, 2, 3)
    statuses = fields.take(pid_indices + _STATUS_OFFSET).cast(pa.int64()).to_numpy()
    final_indices = np.flatnonzero(statuses == 1)
    pid_indices = pid_indices[final_indices]
    columns = (fields.take(pid_indices + offset) for offset in range(len(_PARTICLE_COLUMNS)))
    return final_indices, [column.cast(pa.float64()).to_numpy() for column in columns]
