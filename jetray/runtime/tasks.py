"""The description of a stage as independent tasks, which `Session` runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from jetray.storage.directory import Json
from jetray.storage.stage import ArtifactRecord, Stage


class Committable(Protocol):
    """Anything that a stage commits under its `name`. `size` is its length in a progress bar."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int: ...


@dataclass(frozen=True)
class Task:
    """A unit of commit and retry. `run` is called on an actor, and returns what it has written."""

    name: str
    size: int  # in the unit of the `StageSpec`
    run: Callable[[], list[ArtifactRecord]]


@dataclass(frozen=True)
class StageSpec:
    """A stage, and the tasks that compute it."""

    stage: Stage
    tasks: Sequence[Task]
    summary: Json = field(default_factory=dict)  # for the manifest
    unit: str = "jets"  # of the tasks' sizes
    allow_gpu: bool = False
    # Returns the arguments of `Session.warn_once` for an artifact that a task has written.
    list_warnings: Callable[[ArtifactRecord], Mapping[str, str]] | None = None

    def list_pending_tasks(self) -> list[Task]:
        """Return the uncommitted tasks, largest first, so that the actors finish together."""
        return sorted(list_uncommitted(self.stage, self.tasks), key=lambda task: -task.size)

    def get_completed_fraction(self) -> float:
        return 1 - len(self.list_pending_tasks()) / len(self.tasks)


def list_uncommitted[T: Committable](stage: Stage, tasks: Sequence[T]) -> list[T]:
    committed_names = stage.list_committed_tasks()
    return [task for task in tasks if task.name not in committed_names]
