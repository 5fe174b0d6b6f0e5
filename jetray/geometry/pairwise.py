"""EMDs of all pairs between two sets of events, or within one, in blocks on Python threads."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from jetray.errors import JetrayError
from jetray.geometry.packing import PackedEvents
from jetray.geometry.parallel import resolve_thread_count, run_in_threads
from jetray.geometry.solver.kernels import solve_block
from jetray.geometry.solver.transport import compute_event_distance
from jetray.ragged import Array

_PARTICLES_PER_BLOCK_SIDE = 5000  # a block then takes a fraction of a second
_MAX_BLOCK_SIZE = 256  # events on each side
_BLOCKS_PER_THREAD = 32


class EventPairs:
    """All pairs of `rows` and `columns`. Without `columns`, the unordered pairs within `rows`."""

    def __init__(
        self, rows: PackedEvents, columns: PackedEvents | None = None, *, verbose: bool = False
    ) -> None:
        self.rows = rows
        self.columns = rows if columns is None else columns
        self.is_symmetric = columns is None
        self.verbose = verbose
        self.shape = len(self.rows), len(self.columns)
        self.index_offsets = 0, 0  # added to the row and column indices in error messages

    def compute_distances(self, rows: Array, columns: Array, upper_only: bool = False) -> Array:
        """Return the matrix of EMDs between the indices `rows` and `columns`.

        With `upper_only`, an entry is 0 unless its row index is below its column index.
        """
        row_events = self.rows.particles, self.rows.offsets, self.rows.totals
        column_events = self.columns.particles, self.columns.offsets, self.columns.totals
        metric = self.rows.metric
        block = solve_block(
            row_events, rows, column_events, columns, upper_only, metric.cost_parameters
        )
        if math.isnan(block.sum()):
            for row, column in np.argwhere(np.isnan(block)):
                a, b = self.rows.get_event(rows[row]), self.columns.get_event(columns[column])
                try:
                    block[row, column] = compute_event_distance(a, b, metric)
                except JetrayError as error:
                    row_offset, column_offset = self.index_offsets
                    i, j = row_offset + rows[row], column_offset + columns[column]
                    raise JetrayError(f"Jets {i} and {j}: {error}.") from None
        return block

    def visit_blocks(
        self, visitor: Callable[[slice, slice, Array], None], threads: int | None
    ) -> None:
        """Call `visitor(rows, columns, block)` for each block of the matrix, on several threads.

        Of a symmetric matrix, only the upper triangle is visited, with 0 on and below the diagonal.
        """
        thread_count = resolve_thread_count(threads)

        def solve_tile(tile: tuple[slice, slice]) -> None:
            rows, columns = (np.arange(indices.start, indices.stop) for indices in tile)
            visitor(*tile, self.compute_distances(rows, columns, self.is_symmetric))

        tiles = iterate_tiles(self.shape, self._choose_block_size(thread_count), self.is_symmetric)
        run_in_threads(solve_tile, tiles, thread_count, self.verbose)

    def compute_matrix(self, threads: int | None = None) -> Array:
        matrix = np.empty(self.shape)

        def store_block(rows: slice, columns: slice, block: Array) -> None:
            matrix[rows, columns] = block
            if self.is_symmetric:
                matrix[columns, rows] = block.T + block if rows == columns else block.T

        self.visit_blocks(store_block, threads)
        return matrix

    def _choose_block_size(self, thread_count: int) -> int:
        """Return a side length that balances the threads and keeps the response to Ctrl-C fast."""
        means = [len(side.particles) / max(1, len(side)) for side in (self.rows, self.columns)]
        multiplicity = max(1, *means)
        latency_limit = _PARTICLES_PER_BLOCK_SIDE / multiplicity / max(1, multiplicity / 200)
        balance_limit = math.inf
        if thread_count > 1:
            balance_limit = math.sqrt(math.prod(self.shape) / (_BLOCKS_PER_THREAD * thread_count))
        return max(1, int(min(latency_limit, balance_limit, _MAX_BLOCK_SIZE)))


def iterate_tiles(
    shape: tuple[int, int], tile_size: int, upper_only: bool
) -> Iterator[tuple[slice, slice]]:
    """Yield each square tile's rows and columns. `upper_only` skips tiles below the diagonal."""
    row_count, column_count = shape
    for row in range(0, row_count, tile_size):
        rows = slice(row, min(row + tile_size, row_count))
        for column in range(row if upper_only else 0, column_count, tile_size):
            yield rows, slice(column, min(column + tile_size, column_count))
