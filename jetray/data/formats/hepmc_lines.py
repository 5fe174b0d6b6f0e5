"""Blocks of HepMC text, with a vectorised index of their lines."""

import codecs
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jetray.errors import JetrayError
from jetray.ragged import Array

HEADER_LINE_TYPE = b":"  # assigned to the lines "HepMC::…"
_MAX_EVENT_BYTES = 2**28


class LineBlock:
    """The lines of `text` before the offset `end`. The first field of a line is its type."""

    def __init__(self, text: bytes, end: int) -> None:
        self.text = text
        characters = np.frombuffer(text, np.uint8, end)
        self.offsets = np.append(0, np.flatnonzero(characters == ord("\n")) + 1)
        self.types = characters[self.offsets[:-1]]
        second_characters = characters.take(self.offsets[:-1] + 1, mode="clip")
        is_record = (second_characters == ord(" ")) | (second_characters == ord("\t"))
        header_indices = np.flatnonzero(~is_record & (self.types == ord("H")))
        self.types[~is_record] = 0  # comments and log messages, which the HepMC library skips too
        self.types[header_indices] = ord(HEADER_LINE_TYPE)
        # Many files lack the closing line, so its absence is no evidence of truncation.
        last_line = text[self.offsets[-1] : end].strip()
        self.is_truncated = bool(last_line) and not last_line.endswith(b"END_EVENT_LISTING")

    def __len__(self) -> int:
        return len(self.types)

    def find_indices(self, line_type: bytes) -> Array:
        return np.flatnonzero(self.types == ord(line_type))

    def get_line(self, index: int) -> bytes:
        return self.text[self.offsets[index] : self.offsets[index + 1]]

    def take_lines(self, indices: Array) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.text)]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers).take(indices)

    @cached_property
    def hepmc2_particle_counts(self) -> Array:
        """The number of particles that each line declares, which is 0 except for vertices."""
        indices = self.find_indices(b"V")
        split_lines = pc.ascii_split_whitespace(self.take_lines(indices), max_splits=10)
        field_offsets = split_lines.offsets.to_numpy()
        is_complete = np.diff(field_offsets) == 11  # HepMC 3 has fewer fields
        counts = np.zeros(len(self), np.int64)
        for field_index in (7, 8):  # incoming particles without a vertex, and outgoing particles
            fields = split_lines.values.take(field_offsets[:-1][is_complete] + field_index)
            counts[indices[is_complete]] += fields.cast(pa.int64()).to_numpy()
        return counts


def read_line_blocks(stream: Any, block_size: int) -> Iterator[LineBlock]:
    """Yield blocks of complete events, of about `block_size` bytes each."""
    if stream.peek(3).startswith(codecs.BOM_UTF8):
        stream.read(3)
    text = b""
    while block := stream.read(max(block_size, len(text))):
        text += block.replace(b"\r", b"\n")
        if not stream.peek(1):
            break
        last_event_start = text.rfind(b"\nE ") + 1  # this event may continue in the next block
        if last_event_start > 0:
            yield LineBlock(text, last_event_start)
            text = text[last_event_start:]
        elif len(text) > _MAX_EVENT_BYTES:
            raise JetrayError(f"it is corrupt: no event starts within {_MAX_EVENT_BYTES:,} bytes")
    yield LineBlock(text, len(text))
