"""Retries and node selection in the actor pool."""

import os
from contextlib import closing
from functools import partial

import pytest
import ray

from jetray.errors import JetrayError
from jetray.runtime import actor_pool
from jetray.runtime.errors import translate_ray_errors

pytestmark = pytest.mark.ray


def open_pool(**options):
    return closing(actor_pool.ActorPool(gpus_per_actor=0, check_node=lambda: None, **options))


def run_tasks(pool, tasks, max_actor_count=2, on_poll=lambda: None):
    return sorted(pool.map_tasks(tasks, max_actor_count, on_poll))


def test_map_tasks_retries_transient_failures_without_waiting_for_pending_actors(tmp_path):
    def run_flaky_task(index, log_directory):
        with (log_directory / str(index)).open("a") as attempt_log:
            is_first_attempt = not attempt_log.tell()
            attempt_log.write("x")
        if is_first_attempt and index == 1:
            os._exit(1)
        if is_first_attempt and index == 2:
            raise ConnectionResetError
        return index

    task_count = os.cpu_count() + 2  # two of the actors cannot be scheduled
    tasks = [partial(run_flaky_task, index) for index in range(task_count)]
    with open_pool(create_state=lambda: tmp_path) as pool:
        assert run_tasks(pool, tasks, max_actor_count=task_count) == list(range(task_count))
    attempt_counts = [len((tmp_path / str(index)).read_text()) for index in range(4)]
    assert attempt_counts == [1, 2, 2, 1]


def test_map_tasks_raises_if_every_attempt_kills_the_actor(tmp_path, monkeypatch):
    monkeypatch.setattr(actor_pool, "MAX_ATTEMPTS", 2)
    with (
        pytest.raises(JetrayError, match="failed with ActorDiedError"),
        translate_ray_errors(tmp_path),
        open_pool() as pool,
    ):
        run_tasks(pool, [lambda: os._exit(1)])


def test_map_tasks_does_not_exhaust_attempts_on_dead_idle_actors(monkeypatch):
    monkeypatch.setattr(actor_pool, "MAX_ATTEMPTS", 2)
    with open_pool() as pool:
        while len(pool._idle_actors) < 2:
            run_tasks(pool, [lambda: 0, lambda: 0])
        for actor in pool._idle_actors:
            ray.kill(actor)
        assert run_tasks(pool, [lambda: 7]) == [7]


def test_map_tasks_starts_actors_only_on_selected_nodes():
    def open_pool_without_node(node_id):
        return open_pool(label_selector={"ray.io/node-id": f"!in({node_id},0f)"})

    with open_pool_without_node("0e") as pool:
        assert run_tasks(pool, [lambda: 7]) == [7]

    poll_count = 0

    def limit_polls():
        nonlocal poll_count
        poll_count += 1
        if poll_count > 3:
            raise TimeoutError

    with open_pool_without_node(ray.nodes()[0]["NodeID"]) as pool, pytest.raises(TimeoutError):
        run_tasks(pool, [lambda: 7], on_poll=limit_polls)
