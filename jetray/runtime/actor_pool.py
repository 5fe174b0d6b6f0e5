"""A pool of Ray actors that survives the loss of actors and nodes.

Tasks go only to actors that have started. Pending actors are the demand that an autoscaler sees,
and unlike a standing resource request they end with the driver, even if it is killed.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError

from jetray.runtime.ray_compat import ping_actor
from jetray.runtime.worker_device import select_worker_device

MAX_ATTEMPTS = 10  # of one task, or consecutive ones to start an actor


class _PendingCall(NamedTuple):
    actor: Any
    task_index: int | None  # None while the actor starts, or answers a ping


class ActorPool:
    """Actors with one CPU each.

    Args:
        gpus_per_actor: The fraction of a GPU that each actor reserves.
        check_node: Called by each actor when it starts.
        create_state: If given, each actor calls it once, and passes the result to every task.
        label_selector: Restricts the nodes on which actors run.
    """

    def __init__(
        self,
        gpus_per_actor: float,
        check_node: Callable[[], None],
        create_state: Callable[[], object] | None = None,
        label_selector: dict[str, str] | None = None,
    ) -> None:
        # The default strategy keeps actors out of a Tune trial's placement group, which has no CPU.
        placement: Any = {"scheduling_strategy": "DEFAULT", "label_selector": label_selector}
        create_actor_class = ray.remote(num_cpus=1, num_gpus=gpus_per_actor, **placement)
        self.gpus_per_actor = gpus_per_actor
        self._actor_class: Any = create_actor_class(_Worker)
        self._start_arguments = ray.put(check_node), ray.put(create_state), gpus_per_actor > 0
        self._idle_actors: list[Any] = []
        self._pending_calls: dict[Any, _PendingCall] = {}  # by object reference

    def map_tasks[Result](
        self,
        tasks: Sequence[Callable[..., Result]],
        max_actor_count: int,
        on_poll: Callable[[], None],
    ) -> Iterator[Result]:
        """Run `tasks`, and yield their results in order of completion.

        A dead actor is replaced, and its task is queued again. `on_poll` is called at least once a
        second, and may raise.
        """
        queue = deque(range(len(tasks)))
        remaining_count = len(tasks)
        failure_counts = Counter[int | None]()
        while remaining_count:
            self._start_actors(min(max_actor_count, remaining_count))
            while queue and self._idle_actors:
                actor, next_index = self._idle_actors.pop(), queue.popleft()
                reference = actor.run_task.remote(tasks[next_index])
                self._pending_calls[reference] = _PendingCall(actor, next_index)
            on_poll()
            ready_references, _ = ray.wait(list(self._pending_calls), timeout=1)
            if not ready_references:
                continue
            actor, task_index = self._pending_calls.pop(ready_references[0])
            try:
                result = ray.get(ready_references[0])
            except RayError as error:
                ray.kill(actor)
                failure_counts[task_index] += 1
                max_failure_count = MAX_ATTEMPTS
                if task_index is None:  # one lost node fails the start of many actors
                    max_failure_count += max_actor_count
                is_exhausted = failure_counts[task_index] >= max_failure_count
                if is_exhausted or not _is_transient_error(error):
                    raise
                if task_index is not None:
                    queue.append(task_index)
                    self._check_idle_actors()
                continue
            self._idle_actors.append(actor)
            del failure_counts[task_index]
            if task_index is not None:
                remaining_count -= 1
                yield result

    def close(self) -> None:
        for actor in [*self._idle_actors, *(call.actor for call in self._pending_calls.values())]:
            ray.kill(actor)

    def _start_actors(self, actor_count: int) -> None:
        """Add actors until the pool has `actor_count`."""
        while len(self._idle_actors) + len(self._pending_calls) < actor_count:
            actor = self._actor_class.remote()
            reference = actor.start_worker.remote(*self._start_arguments)
            self._pending_calls[reference] = _PendingCall(actor, None)

    def _check_idle_actors(self) -> None:
        """Ping the idle actors. Any that died with a lost node would use up a task's attempts."""
        for actor in self._idle_actors:
            self._pending_calls[ping_actor(actor)] = _PendingCall(actor, None)
        self._idle_actors = []


def _is_transient_error(error: RayError) -> bool:
    """Return whether `error` is an actor failure, or an `OSError` in the task."""
    return not isinstance(error, RayTaskError) or isinstance(error.cause, OSError)


class _Worker:
    def start_worker(
        self,
        check_node: Callable[[], None],
        create_state: Callable[[], object] | None,
        use_gpu: bool,
    ) -> None:
        check_node()
        select_worker_device(use_gpu)
        self._task_arguments = [create_state()] if create_state else []

    def run_task[Result](self, task: Callable[..., Result]) -> Result:
        return task(*self._task_arguments)
