"""The time and the disk space that `jetray emd` needs."""

import math
import shutil
import time
from pathlib import Path

import numpy as np
from rich.filesize import decimal

from jetray.errors import JetrayError
from jetray.geometry.analysis.neighbours import NeighbourIndex
from jetray.geometry.pairwise import EventPairs
from jetray.matrix import list_stored_chunks
from jetray.workflows.emd.tasks import EmdTasks, NeighbourTasks, count_chunks

_MEASUREMENT_SECONDS = 0.2
_PAIRS_PER_MEASUREMENT = 8


def measure_seconds_per_unit(tasks: EmdTasks, pairs: EventPairs) -> float:
    """Return the time that one core takes for one `tasks.unit`, measured on random pairs or jets.

    This also compiles the kernels once, so that the actors find them in the cache.
    """
    rng = np.random.default_rng(0)
    row_count, column_count = pairs.shape
    index = NeighbourIndex(pairs.columns) if isinstance(tasks, NeighbourTasks) else None

    def solve_random_units() -> int:
        row = int(rng.integers(row_count))
        if index is None:
            columns = rng.integers(column_count, size=_PAIRS_PER_MEASUREMENT)
            return pairs.compute_distances(np.array([row]), columns).size
        first_row = row if pairs.is_symmetric else None
        index.find_neighbours(pairs.rows[row : row + 1], tasks.shape[1], 1, first_row)
        return 1

    solve_random_units()
    unit_count = 0
    start_time = time.perf_counter()
    while (elapsed_seconds := time.perf_counter() - start_time) < _MEASUREMENT_SECONDS:
        unit_count += solve_random_units()
    return elapsed_seconds / unit_count


def count_bytes(tasks: EmdTasks, chunk_count: int) -> int:
    """Return the size of `chunk_count` chunks of each array. Zarr pads those at the edges."""
    bytes_per_element = sum(np.dtype(dtype).itemsize for dtype in tasks.dtypes.values())
    return chunk_count * math.prod(tasks.chunk_shape) * bytes_per_element


def check_disk_space(tasks: EmdTasks) -> None:
    """Raise if the output directory is local, and its disk cannot hold the missing chunks."""
    directory = tasks.output_directory
    if not directory.is_local:
        return
    stored_count = min(len(list_stored_chunks(directory / name)) for name in tasks.dtypes)
    required_bytes = count_bytes(tasks, count_chunks(tasks) - stored_count)
    output_path = Path(directory.uri)
    existing_path = next(path for path in (output_path, *output_path.parents) if path.exists())
    free_bytes = shutil.disk_usage(existing_path).free
    if required_bytes > free_bytes:
        raise JetrayError(
            f"The result needs {decimal(required_bytes)}, and {existing_path} has "
            f"{decimal(free_bytes)} free. Use --jets, --float32 or --neighbours, or another --out."
        )
