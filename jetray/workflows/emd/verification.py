"""Checking a result from another version of jetray against the jets as this version reads them.

A change to the readers or the solver affects only some results. Recomputing one stored distance for
each jet identifies those, at a cost that is linear in the number of jets.
"""

import numpy as np

from jetray.geometry.pairwise import EventPairs
from jetray.matrix import list_stored_chunks, open_writable_array
from jetray.ragged import Array
from jetray.workflows.emd.tasks import EmdTasks, MatrixTasks, NeighbourTasks

_RELATIVE_TOLERANCE = 1e-6  # covers storage as float32


def verify_stored_distances(tasks: EmdTasks, pairs: EventPairs) -> bool:
    """Return whether the stored chunks of `tasks` are confirmed to be distances of `pairs`."""
    if isinstance(tasks, MatrixTasks):
        return _verify_matrix(tasks, pairs)
    return _verify_neighbours(tasks, pairs)


def _verify_matrix(tasks: MatrixTasks, pairs: EventPairs) -> bool:
    size = tasks.tile_size
    verified_rows, verified_columns = set[int](), set[int]()  # indices of tiles
    for tile_row, tile_column in sorted(list_stored_chunks(tasks.output_directory)):
        if tile_row in verified_rows and tile_column in verified_columns:
            continue
        first_row, first_column = tile_row * size, tile_column * size
        array = open_writable_array(tasks.output_directory)
        tile = np.asarray(array[first_row : first_row + size, first_column : first_column + size])
        # A wrapped diagonal has every row and column. The offset avoids a jet's distance to itself.
        indices = np.arange(max(tile.shape))
        rows, columns = indices % tile.shape[0], (indices + 1) % tile.shape[1]
        if not _verify_pairs(pairs, first_row + rows, first_column + columns, tile[rows, columns]):
            return False
        verified_rows.add(tile_row)
        verified_columns.add(tile_column)
    return True


def _verify_neighbours(tasks: NeighbourTasks, pairs: EventPairs) -> bool:
    """Check each jet's last neighbour. Any jet could be a neighbour, so all must be stored rows."""
    directories = [tasks.output_directory / name for name in tasks.dtypes]
    if not any(map(list_stored_chunks, directories)):
        return True
    if not pairs.is_symmetric or next(tasks.iterate_missing_tiles(), None):
        return False
    indices, distances = (
        np.array(open_writable_array(directory)[:, -1]) for directory in directories
    )
    return _verify_pairs(pairs, np.arange(len(indices)), indices, distances)


def _verify_pairs(pairs: EventPairs, rows: Array, columns: Array, stored_distances: Array) -> bool:
    actual = [
        pairs.compute_distances(rows[index : index + 1], columns[index : index + 1]).item()
        for index in range(len(rows))
    ]
    absolute_tolerance = 1e-9 * np.max(stored_distances)
    return np.allclose(actual, stored_distances, rtol=_RELATIVE_TOLERANCE, atol=absolute_tolerance)
