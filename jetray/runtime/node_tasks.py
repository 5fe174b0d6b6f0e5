"""Ray tasks that run on one particular node."""

from collections.abc import Callable
from typing import Any


def submit_to_node(function: Callable[[], object], node_id: str | None, **options: Any) -> Any:
    """Start a Ray task on the node `node_id`, or on any, and return its object reference.

    By default the task's process exits afterwards, which releases its CUDA context.
    """
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    strategy = NodeAffinitySchedulingStrategy(node_id, soft=False) if node_id else "DEFAULT"
    options = {"max_calls": 1, "max_retries": 0, "scheduling_strategy": strategy, **options}
    create_task: Any = ray.remote(**options)
    return create_task(lambda: function()).remote()


def wait_for_result(reference: Any, on_poll: Callable[[], None]) -> Any:
    """Return the result of a task. `on_poll` is called once a second meanwhile, and may raise."""
    import ray

    while not ray.wait([reference], timeout=1)[0]:
        on_poll()
    return ray.get(reference)
