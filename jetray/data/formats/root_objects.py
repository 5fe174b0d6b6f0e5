"""Numbers inside the unsplit objects of a TTree, such as those of a vector<TLorentzVector>.

uproot cannot decode vectors that ROOT wrote member by member, which is its default for all classes
without a custom streamer. Here each step advances an array of byte positions, one for each object
or each list, so the cost in Python does not grow with the number of objects.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from jetray.data.formats.base import JaggedColumn
from jetray.data.formats.root_streamers import ClassLayout, Encoding, Member
from jetray.ragged import Array, compute_offsets

_BYTE_COUNT_FLAG = 0x40000000
_MEMBERWISE_FLAG = 0x4000  # in a vector's version
_IS_REFERENCED_BIT = 1 << 4  # in TObject::fBits
_BYPASS_STREAMER_BIT = 1 << 12  # in the fBits of a TClonesArray
_TOBJECT_BYTES = 10
_LONG_STRING_MARKER = 255
_CONTAINER_ENCODINGS = (Encoding.VECTOR, Encoding.OTHER_CONTAINER)


class Framing(Enum):
    """How an entry of a branch contains its objects."""

    VALUE = auto()  # one object or vector with its header
    MEMBERS = auto()  # the members of one object, without its header
    SEQUENCE = auto()  # objects up to the end of the entry, as in a split collection
    CLONES = auto()  # a TClonesArray


class ObjectDecoder:
    """Decodes one chunk of entries. Inconsistent bytes raise ValueError or IndexError."""

    def __init__(self, entries: JaggedColumn, has_class_name: bool) -> None:
        self.data = entries.values
        offsets = compute_offsets(entries.counts)
        self.starts, self.ends = offsets[:-1], offsets[1:]
        if has_class_name:  # followed by a null character
            self.starts = self._skip_strings(self.starts) + 1

    def decode_leaf(self, framing: Framing, path: Sequence[Member]) -> Array | JaggedColumn:
        """Return the number at the end of `path` for every object."""
        if framing is Framing.MEMBERS:
            counts = np.ones(len(self.starts), np.int64)
            return self._decode_members(self.starts, counts, path, is_memberwise=False)
        if framing is Framing.CLONES:
            return self._decode_clones(path)
        if framing is Framing.SEQUENCE:
            positions, counts = self._split_sequences()
            return JaggedColumn(np.asarray(self._decode_objects(positions, path)), counts)
        if (self.starts + self._read_sizes(self.starts) != self.ends).any():
            raise ValueError("an object does not fill its entry")
        if path[0].encoding is Encoding.VECTOR:
            return self._decode_vectors(self.starts, path)
        return self._decode_objects(self.starts, path)

    def read_clones_class(self) -> str:
        """Return the class of the elements of the first entry's TClonesArray."""
        start = self._find_clones_class()[:1]
        text = self.data[start[0] + 1 : self._skip_strings(start)[0]].tobytes()
        return text.decode().partition(";")[0]

    def _read_numbers(self, positions: Array, dtype: Any) -> Array:
        dtype = np.dtype(dtype)
        size = max(0, len(self.data) - dtype.itemsize + 1)
        unaligned_view: Array = np.ndarray((size,), dtype, self.data, strides=(1,))
        return unaligned_view[positions].astype(dtype.newbyteorder("="))

    def _read_counts(self, positions: Array) -> Array:
        counts = self._read_numbers(positions, ">u4").astype(np.int64)
        if counts.sum() > len(self.data):
            raise ValueError("the number of elements exceeds the number of bytes")
        return counts

    def _read_sizes(self, positions: Array) -> Array:
        """Return the size of each object, including its header."""
        byte_counts = self._read_numbers(positions, ">u4").astype(np.int64) - _BYTE_COUNT_FLAG
        if ((byte_counts < 2) | (byte_counts > len(self.data))).any():
            raise ValueError("an object has no valid byte count")
        return byte_counts + 4

    def _skip_versions(self, positions: Array, layout: ClassLayout | None) -> Array:
        """Skip version numbers. A class without one has version 0, followed by a checksum."""
        versions = self._read_numbers(positions, ">u2")
        if layout and ((versions != 0) & (versions != layout.version)).any():
            raise ValueError(f"an object does not have the class version {layout.version}")
        return positions + np.where(versions == 0, 6, 2)

    def _skip_strings(self, positions: Array) -> Array:
        lengths = self.data[positions].astype(np.int64)
        is_long = lengths == _LONG_STRING_MARKER
        lengths[is_long] = 4 + self._read_counts(positions[is_long] + 1)
        return positions + 1 + lengths

    def _skip_tobjects(self, positions: Array) -> Array:
        is_referenced = self._read_numbers(positions + 6, ">u4") & _IS_REFERENCED_BIT
        return positions + _TOBJECT_BYTES + np.where(is_referenced, 2, 0)

    def _skip_values(self, positions: Array, encoding: Encoding) -> Array:
        if encoding is Encoding.STRING:
            return self._skip_strings(positions)
        if encoding is Encoding.TOBJECT:
            return self._skip_tobjects(positions)
        return positions + self._read_sizes(positions)

    def _walk_values(
        self, starts: Array, counts: Array, encoding: Encoding, gap: int = 0
    ) -> tuple[Array, Array]:
        """Return the position of each value, and the end of each run of `counts` values.

        `gap` bytes precede each value.
        """
        first_position = starts[counts > 0][:1] + gap
        if not len(first_position):
            return first_position, starts
        # Fast path: if all values have the size of the first, their positions follow from it.
        size = int((self._skip_values(first_position, encoding) - first_position)[0])
        ends = starts + counts * (size + gap)
        positions = _expand_positions(starts + gap, counts, size + gap)
        try:
            if (self._skip_values(positions, encoding) == positions + size).all():
                return positions, ends
        except ValueError, IndexError:
            pass  # the sizes differ, so some of the positions are inside a value
        ends = starts.copy()
        offsets = compute_offsets(counts)
        active_indices = np.arange(len(counts))
        for index in range(counts.max()):
            active_indices = active_indices[counts[active_indices] > index]
            positions[offsets[active_indices] + index] = ends[active_indices] + gap
            ends[active_indices] = self._skip_values(ends[active_indices] + gap, encoding)
        return positions, ends

    def _split_sequences(self) -> tuple[Array, Array]:
        """Return the position of each object, and the number of objects in each entry."""
        cursors = self.starts.copy()
        visited_positions = [np.empty(0, np.int64)]
        active_indices = np.flatnonzero(cursors < self.ends)
        while len(active_indices):
            visited_positions.append(cursors[active_indices])
            cursors[active_indices] += self._read_sizes(cursors[active_indices])
            active_indices = active_indices[cursors[active_indices] < self.ends[active_indices]]
        if (cursors != self.ends).any():
            raise ValueError("the objects do not fill their entry")
        positions = np.sort(np.concatenate(visited_positions))
        return positions, np.diff(positions.searchsorted(self.ends), prepend=0)

    def _decode_objects(self, positions: Array, path: Sequence[Member]) -> Array | JaggedColumn:
        ends = positions + self._read_sizes(positions)
        starts = self._skip_versions(positions + 4, path[0].layout)
        counts = np.ones(len(starts), np.int64)
        return self._decode_members(starts, counts, path, is_memberwise=False, ends=ends)

    def _decode_members(
        self,
        starts: Array,
        counts: Array,
        path: Sequence[Member],
        is_memberwise: bool,
        ends: Array | None = None,
    ) -> Array | JaggedColumn:
        """Return the number at the end of `path`, from the members of the class `path[0]`.

        At each of `starts`, every member has `counts` consecutive values. If `ends` is given, the
        size of the members is validated against it.
        """
        layout = path[0].layout
        member = path[1]
        assert layout is not None
        starts, counts = starts[counts > 0], counts[counts > 0]
        index = next(i for i, candidate in enumerate(layout.members) if candidate is member)
        starts = self._skip_members(starts, counts, layout.members[:index], is_memberwise)
        if ends is not None and layout.is_complete:
            actual_ends = self._skip_members(starts, counts, layout.members[index:], is_memberwise)
            if (actual_ends != ends).any():
                raise ValueError("an object does not have the size of its members")
        if member.encoding is Encoding.NUMBER:
            assert member.dtype is not None
            positions = _expand_positions(starts, counts, member.dtype.itemsize)
            return self._read_numbers(positions, member.dtype)
        if member.encoding is Encoding.BASE and is_memberwise:
            return self._decode_members(starts, counts, path[1:], is_memberwise)
        if member.encoding is Encoding.VECTOR:
            return self._decode_vectors(starts, path[1:])
        positions, _ = self._walk_values(starts, counts, member.encoding)
        return self._decode_objects(positions, path[1:])

    def _skip_members(
        self, starts: Array, counts: Array, members: Sequence[Member], is_memberwise: bool
    ) -> Array:
        for member in members:
            if member.encoding is Encoding.NUMBER:
                assert member.dtype is not None
                starts = starts + counts * member.dtype.itemsize
            elif member.encoding is Encoding.BASE and is_memberwise:
                if not (member.layout and member.layout.is_complete):
                    raise NotImplementedError(f"the base class {member.name} has an unknown size")
                starts = self._skip_members(starts, counts, member.layout.members, is_memberwise)
            elif member.encoding in _CONTAINER_ENCODINGS or not is_memberwise:
                # One header covers the containers of all objects in a memberwise vector.
                starts = self._skip_values(starts, member.encoding)
            else:
                _, starts = self._walk_values(starts, counts, member.encoding)
        return starts

    def _decode_vectors(self, positions: Array, path: Sequence[Member]) -> JaggedColumn:
        vector = path[0]
        ends = positions + self._read_sizes(positions)
        flags = self._read_numbers(positions + 4, ">u2") & _MEMBERWISE_FLAG
        is_memberwise = flags.any()
        if is_memberwise and not flags.all():
            raise ValueError("only some vectors are stored member by member")
        starts = positions + 6
        if is_memberwise:
            starts = self._skip_versions(starts, vector.layout)
        counts = self._read_counts(starts)
        starts = starts + 4
        if is_memberwise:
            if (starts != ends)[counts == 0].any():
                raise ValueError("an empty vector has content")
            values = self._decode_members(
                starts, counts, path, is_memberwise=True, ends=ends[counts > 0]
            )
            return JaggedColumn(np.asarray(values), counts)
        if vector.dtype is not None:
            actual_ends = starts + counts * vector.dtype.itemsize
            elements = _expand_positions(starts, counts, vector.dtype.itemsize)
            values = self._read_numbers(elements, vector.dtype)
        else:
            elements, actual_ends = self._walk_values(starts, counts, Encoding.OBJECT)
            values = self._decode_objects(elements, path)
        if (actual_ends != ends).any():
            raise ValueError("a vector does not have the size of its elements")
        return JaggedColumn(np.asarray(values), counts)

    def _find_clones_class(self) -> Array:
        """Return the position of "class;version", after a header, a TObject and the name."""
        return self._skip_strings(self._skip_tobjects(self.starts + 6))

    def _decode_clones(self, path: Sequence[Member]) -> JaggedColumn:
        starts = self._skip_strings(self._find_clones_class())
        counts = self._read_counts(starts)
        starts = starts + 8  # after the count and the lower bound
        status_bits = self._read_numbers(self.starts + 12, ">u4")
        if (status_bits & _BYPASS_STREAMER_BIT)[counts > 0].any():
            ends = self.ends[counts > 0]
            values = self._decode_members(starts, counts, path, is_memberwise=True, ends=ends)
        else:  # a flag byte precedes each object
            elements, actual_ends = self._walk_values(starts, counts, Encoding.OBJECT, gap=1)
            if (actual_ends != self.ends).any():
                raise ValueError("a TClonesArray does not have the size of its elements")
            values = self._decode_objects(elements, path)
        return JaggedColumn(np.asarray(values), counts)


def _expand_positions(starts: Array, counts: Array, stride: int) -> Array:
    """Return `counts` positions from each start, `stride` bytes apart."""
    offsets = compute_offsets(counts)
    return (starts - stride * offsets[:-1]).repeat(counts) + stride * np.arange(offsets[-1])
