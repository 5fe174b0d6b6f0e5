"""Running functions that read input files, on Ray Data."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any

import pyarrow as pa
import ray
from ray.data.block import BlockMetadata
from ray.data.datasource import Datasource, ReadTask
from ray.data.exceptions import ExecutionTimeoutError

from jetray.errors import JetrayError
from jetray.runtime.actor_pool import MAX_ATTEMPTS
from jetray.runtime.background import run_in_background
from jetray.runtime.nodes import NodeMonitor
from jetray.runtime.ray_compat import limit_ray_data, stop_new_data_executors

# Ray retries a task whose process crashes, until no task has finished for this long.
_TASK_TIMEOUT_MINUTES = 60


def run_read_tasks(functions: Sequence[Callable[[], int]], nodes: NodeMonitor) -> Iterator[int]:
    """Run each function as a read task, and yield its result when it finishes.

    A function stores its output itself, and returns the number of entries that it has read. No
    data pass through the object store.
    """
    timeout_minutes = nodes.requested.wait_minutes + _TASK_TIMEOUT_MINUTES
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.retried_map_errors = list(context.retried_io_errors)
    context.max_map_retries = MAX_ATTEMPTS - 1
    context.execution_no_progress_timeout_s = 60 * timeout_minutes
    dataset = ray.data.read_datasource(
        _FunctionDatasource(functions, nodes.check_node),
        override_num_blocks=len(functions),
        label_selector=nodes.get_label_selector(use_gpu=False),
    )
    batches = iter(dataset.iter_batches(batch_size=None, prefetch_batches=0))
    try:
        with stop_new_data_executors(), limit_ray_data(nodes.get_cpu_limit):
            while True:
                next_batch = run_in_background(partial(next, batches, None))
                while not wait([next_batch], timeout=1).done:
                    nodes.poll(use_gpu=False)
                batch = next_batch.result()
                if batch is None:
                    return
                yield int(batch["entry_count"].sum())
    except ExecutionTimeoutError as error:
        raise JetrayError(
            f"No file has been read to its end for {timeout_minutes:g} minutes. One may need more "
            "memory than a node has: ray.log shows whether workers were killed."
        ) from error


class _FunctionDatasource(Datasource):
    """One read task for each function. Its block is one row with the function's result."""

    def __init__(
        self, functions: Sequence[Callable[[], int]], check_node: Callable[[], None]
    ) -> None:
        super().__init__()
        self.functions = functions
        self.check_node = check_node

    def estimate_inmemory_data_size(self) -> int:
        return 8 * len(self.functions)

    def get_read_tasks(self, *_: Any, **__: Any) -> list[ReadTask]:
        metadata = BlockMetadata(num_rows=1, size_bytes=8, exec_stats=None, input_files=None)
        return [
            ReadTask(partial(_read_block, self.check_node, function), metadata)
            for function in self.functions
        ]


def _read_block(check_node: Callable[[], None], function: Callable[[], int]) -> list[pa.Table]:
    check_node()
    return [pa.table({"entry_count": [function()]})]
