"""The metadata of HepMC events: their numbers, units and weights."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from jetray.data.formats import hepmc_weights
from jetray.data.formats.hepmc_lines import HEADER_LINE_TYPE, LineBlock
from jetray.data.formats.hepmc_weights import WeightNames
from jetray.errors import JetrayError

_GEV_PER_UNIT = {b"GEV": 1.0, b"MEV": 1e-3}
_LISTING_START = re.compile(rb"HepMC::(\w+)-START_EVENT_LISTING")
_VERSIONS_BY_LISTING = {b"IO_GenEvent": 2, b"Asciiv3": 3}


class Event(NamedTuple):
    number: int
    version: int  # of HepMC: 2 or 3
    gev_per_unit: float
    weight_names: WeightNames
    weights: list[bytes]  # unparsed, since only one of hundreds may be read


@dataclass
class EventParser:
    """Parses all but the particle lines. Concatenated files have one listing each."""

    event_count: int = 0
    version: int | None = None  # of the current listing
    weight_names: WeightNames = ()
    has_units: bool = False  # whether an earlier event of the listing had a U line

    def parse_events(self, lines: LineBlock) -> Iterator[Event]:
        """Yield the events of `lines`, which must be the next block of the file."""
        types = lines.types.tobytes()
        event_offsets = [*lines.find_indices(b"E").tolist(), len(lines)]
        try:
            self._parse_run_info(lines, types, 0, event_offsets[0])
            for start, next_start in pairwise(event_offsets):
                header_index = types.find(HEADER_LINE_TYPE, start, next_start)
                stop = next_start if header_index < 0 else header_index
                event = self._parse_event(lines, types, start, stop)
                self._parse_run_info(lines, types, stop, next_start)
                self.event_count += 1
                yield event
        except JetrayError:
            raise
        except (ValueError, IndexError) as error:
            cause = "a line has too few fields" if isinstance(error, IndexError) else str(error)
            raise make_entry_error(self.event_count, cause) from None

    def _parse_run_info(self, lines: LineBlock, types: bytes, start: int, stop: int) -> None:
        """Parse lines that belong to no event."""
        for index in range(start, stop):
            line_type = types[index : index + 1]
            if line_type in (b"P", b"U"):
                raise ValueError(f"a {line_type.decode()} line is outside any event")
            if line_type == b"W" and self.version == 3:
                self.weight_names = hepmc_weights.parse_hepmc3_names(lines.get_line(index))
            elif line_type == HEADER_LINE_TYPE:
                self._parse_header(lines.get_line(index))

    def _parse_header(self, line: bytes) -> None:
        """Reset the state if `line` starts a listing."""
        match = _LISTING_START.search(line)
        if not match:
            return
        if match[1] not in _VERSIONS_BY_LISTING:
            raise JetrayError(
                f"its HepMC format {match[1].decode()} is neither IO_GenEvent (HepMC 2) "
                "nor Asciiv3 (HepMC 3). Convert it to one of those"
            )
        self.version = _VERSIONS_BY_LISTING[match[1]]
        self.weight_names = ()
        self.has_units = False

    def _parse_event(self, lines: LineBlock, types: bytes, start: int, stop: int) -> Event:
        def find_line(line_type: bytes) -> bytes:
            index = types.find(line_type, start, stop)
            if index >= 0 and types.find(line_type, index + 1, stop) >= 0:
                raise ValueError(f"it has several {line_type.decode()} lines")
            return lines.get_line(index) if index >= 0 else b""

        if self.version is None:
            raise ValueError("no START_EVENT_LISTING line precedes it")
        fields = lines.get_line(start).split()
        if self.version == 2:
            if types.count(b"V", start, stop) != int(fields[8]):
                raise ValueError("it does not have the declared number of vertices")
            declared_count = int(lines.hepmc2_particle_counts[start:stop].sum())
            random_state_count = int(fields[11])
            weight_count, *weights = fields[12 + random_state_count :] or [b"-1"]
            if int(weight_count) != len(weights):
                raise ValueError("its E line does not have the declared number of weights")
            if names_line := find_line(b"N"):
                self.weight_names = hepmc_weights.parse_hepmc2_names(names_line)
        else:
            declared_count = int(fields[3])
            weights = find_line(b"W").split()[1:]
        particle_count = types.count(b"P", start, stop)
        if particle_count != declared_count:
            raise ValueError(f"it declares {declared_count} particles, but has {particle_count}")
        number = int(fields[1])
        if abs(number) >= 2**63:
            raise ValueError("its event number exceeds 64 bits")
        names = self.weight_names
        if weights or len(names) > 1:  # an unweighted event may omit its only weight
            names = hepmc_weights.align_names(names, len(weights))
        return Event(number, self.version, self._parse_unit(find_line(b"U")), names, weights)

    def _parse_unit(self, line: bytes) -> float:
        """Return the momentum unit in GeV. Files before HepMC 2.04 have no U lines."""
        if not line and not self.has_units:
            return 1.0
        self.has_units = True
        unit = line.split()[1].upper() if line else b""
        if unit not in _GEV_PER_UNIT:
            raise ValueError("it has no U line with GEV or MEV")
        return _GEV_PER_UNIT[unit]


def make_entry_error(entry: int, cause: str) -> JetrayError:
    return JetrayError(f"it is truncated or corrupt in entry {entry}: {cause[:200]}")
