"""The tasks of `jetray emd`, for a matrix or for neighbours. Each writes complete Zarr chunks."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from jetray.geometry.analysis.neighbours import NeighbourIndex
from jetray.geometry.pairwise import EventPairs, iterate_tiles
from jetray.matrix import list_stored_chunks, open_writable_array
from jetray.storage.directory import Directory

MIN_TILE_SIZE = 16
MAX_TILE_SIZE = 2048

type EmdTasks = MatrixTasks | NeighbourTasks


class Tile(NamedTuple):
    """A rectangular block of a matrix."""

    rows: slice
    columns: slice

    @property
    def name(self) -> str:
        return f"{self.rows.start}-{self.columns.start}"

    @property
    def is_diagonal(self) -> bool:
        return self.rows == self.columns

    def count_pairs(self, is_symmetric: bool) -> int:
        """Return the number of EMDs to solve. `is_symmetric` describes the entire matrix."""
        row_count = self.rows.stop - self.rows.start
        if is_symmetric and self.is_diagonal:
            return row_count * (row_count - 1) // 2
        return row_count * (self.columns.stop - self.columns.start)


class ActorState:
    """The inputs that an actor keeps between tasks. The jets stay in the node's shared memory."""

    def __init__(self, pairs: EventPairs) -> None:
        self.pairs = pairs

    @cached_property
    def neighbour_index(self) -> NeighbourIndex:
        return NeighbourIndex(self.pairs.columns[:])


class MatrixTasks:
    """The tiles of a matrix. Both triangles of a symmetric one are stored, for any Zarr reader."""

    unit = "pairs"

    def __init__(
        self, output_directory: Directory, shape: tuple[int, int], is_symmetric: bool, dtype: str
    ) -> None:
        self.output_directory = output_directory
        self.shape = shape
        self.is_symmetric = is_symmetric
        self.dtypes = {"": dtype}
        self.tile_size = choose_tile_size(shape)
        self.chunk_shape = (min(self.tile_size, shape[0]), min(self.tile_size, shape[1]))

    def iterate_missing_tiles(self) -> Iterator[Tile]:
        stored_chunks = list_stored_chunks(self.output_directory)
        for rows, columns in iterate_tiles(self.shape, self.tile_size, self.is_symmetric):
            i, j = rows.start // self.tile_size, columns.start // self.tile_size
            if (i, j) not in stored_chunks or (self.is_symmetric and (j, i) not in stored_chunks):
                yield Tile(rows, columns)

    def count_units(self, tile: Tile) -> int:
        return tile.count_pairs(self.is_symmetric)

    def solve_tile(self, tile: Tile, state: ActorState) -> int:
        """Write the distances of `tile`, and return the number of pairs."""
        rows, columns = tile
        is_self_transpose = self.is_symmetric and tile.is_diagonal
        column_events = None if is_self_transpose else state.pairs.columns[columns]
        pairs = EventPairs(state.pairs.rows[rows], column_events)
        pairs.index_offsets = rows.start, columns.start
        distances = pairs.compute_matrix(threads=1)
        array = open_writable_array(self.output_directory)
        array[rows, columns] = distances
        if self.is_symmetric and not tile.is_diagonal:
            array[columns, rows] = distances.T
        return self.count_units(tile)


class NeighbourTasks:
    """The row blocks of the (jets, neighbours) arrays `indices` and `distances`."""

    unit = "jets"

    def __init__(
        self, output_directory: Directory, jet_count: int, neighbour_count: int, dtype: str
    ) -> None:
        self.output_directory = output_directory
        self.shape = (jet_count, neighbour_count)
        self.dtypes = {"indices": "int64", "distances": dtype}
        self.chunk_shape = (max(1, min(MAX_TILE_SIZE, jet_count // 64)), neighbour_count)

    def iterate_missing_tiles(self) -> Iterator[Tile]:
        stored_chunks = set.intersection(
            *(list_stored_chunks(self.output_directory / name) for name in self.dtypes)
        )
        jet_count, neighbour_count = self.shape
        rows_per_chunk = self.chunk_shape[0]
        for start in range(0, jet_count, rows_per_chunk):
            if (start // rows_per_chunk, 0) not in stored_chunks:
                stop = min(start + rows_per_chunk, jet_count)
                yield Tile(slice(start, stop), slice(0, neighbour_count))

    def count_units(self, tile: Tile) -> int:
        return tile.rows.stop - tile.rows.start

    def solve_tile(self, tile: Tile, state: ActorState) -> int:
        """Write the neighbours of the jets in `tile.rows`, and return the number of those jets."""
        first_row = tile.rows.start if state.pairs.is_symmetric else None
        queries = state.pairs.rows[tile.rows]
        neighbours = state.neighbour_index.find_neighbours(queries, self.shape[1], 1, first_row)
        for name, values in neighbours._asdict().items():
            open_writable_array(self.output_directory / name)[tile.rows] = values
        return self.count_units(tile)


def choose_tile_size(shape: tuple[int, int]) -> int:
    """Return a power of two that gives about 16 × 16 tiles, within the limits on their size.

    That is enough tasks for the actors, and few enough that file operations do not dominate.
    """
    size = max(MIN_TILE_SIZE, min(MAX_TILE_SIZE, math.sqrt(shape[0] * shape[1]) / 16))
    return 2 ** round(math.log2(size))


def count_chunks(tasks: EmdTasks) -> int:
    """Return the number of chunks in each array of the result."""
    return math.prod(
        math.ceil(length / chunk_length)
        for length, chunk_length in zip(tasks.shape, tasks.chunk_shape, strict=True)
    )
