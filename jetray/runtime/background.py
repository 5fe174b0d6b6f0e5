"""Calls that block on Ray, moved off the main thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def run_in_background[Result](function: Callable[[], Result]) -> Future[Result]:
    """Call `function` on a daemon thread. An executor's thread would keep the job from exiting."""
    future: Future[Result] = Future()

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    return future
