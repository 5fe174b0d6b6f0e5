"""The output of a running job: log messages and progress bars, on standard error."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache, lru_cache
from itertools import accumulate
from typing import TextIO

from rich import progress as rich_progress
from rich.console import Console

PROGRESS_LOG_INTERVAL_SECONDS = 15


def get_console() -> Console:
    """Return the console on the user's standard error, even while Ray's output goes to a log."""
    stream = _duplicate_stderr() if sys.stderr is sys.__stderr__ else sys.stderr
    return _create_console(stream)


@cache
def _duplicate_stderr() -> TextIO:
    return os.fdopen(os.dup(2), "w", errors="replace")


@lru_cache(maxsize=1)
def _create_console(stream: TextIO) -> Console:
    return Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _ConsoleHandler(logging.Handler):
    """Prints through the console, which keeps messages above an active progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        get_console().print(self.format(record))


def get_logger(module_name: str) -> logging.Logger:
    """Return the logger of a jetray module.

    Its parent, `logging.getLogger("jetray")`, prints to the console. The parent's level is INFO
    unless the application has set another.
    """
    _configure_package_logger()
    return logging.getLogger(module_name)


@cache
def _configure_package_logger() -> None:
    package_logger = logging.getLogger("jetray")
    if package_logger.level == logging.NOTSET:
        package_logger.setLevel(logging.INFO)
    if not package_logger.handlers:
        package_logger.addHandler(_ConsoleHandler())
        package_logger.propagate = False  # a root handler would print each message again


logger = get_logger(__name__)


@contextmanager
def open_progress_bar(
    title: str, total: int | None, unit: str = "jets"
) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the amount completed so far. `total` is None if unknown.

    A terminal shows a bar. Any other stream gets a line every `PROGRESS_LOG_INTERVAL_SECONDS`.
    """
    is_terminal = get_console().is_terminal
    display = _create_display(total, unit)
    task_id = display.add_task(title, total=total)
    start_time = last_log_time = time.monotonic()
    initial_amount: float | None = None

    def update_progress(completed: float) -> None:
        nonlocal last_log_time, initial_amount
        if initial_amount is None:
            initial_amount = completed
        if completed == initial_amount:  # the workers' start-up must not count in the rate
            return
        display.update(task_id, completed=completed)
        if is_terminal or time.monotonic() - last_log_time < PROGRESS_LOG_INTERVAL_SECONDS:
            return
        if not total:
            logger.info(f"  {title}: {completed:,} {unit}")
        elif remaining_seconds := display.tasks[0].time_remaining:
            remaining_time = timedelta(seconds=round(remaining_seconds))
            logger.info(f"  {title}: {completed / total:.0%}, {remaining_time} left")
        else:
            return
        last_log_time = time.monotonic()

    with display:
        yield update_progress
    if total is None:
        total = round(display.tasks[0].completed)
    if total == 1:
        unit = unit.removesuffix("s")
    elapsed_time = timedelta(seconds=round(time.monotonic() - start_time))
    logger.info(f"✓ {title}: {total:,} {unit} in {elapsed_time}")


def _create_display(total: int | None, unit: str) -> rich_progress.Progress:
    columns: list[rich_progress.ProgressColumn] = [
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(),
    ]
    if total:
        columns += [
            rich_progress.TaskProgressColumn(),
            rich_progress.TimeRemainingColumn(),
            rich_progress.TextColumn("left"),
        ]
    else:
        columns.append(rich_progress.TextColumn(f"{{task.completed:,}} {unit}"))
    return rich_progress.Progress(
        *columns,
        console=get_console(),
        disable=not (get_console().is_terminal and logger.isEnabledFor(logging.INFO)),
        transient=True,
        refresh_per_second=2,
        speed_estimate_period=600,
        redirect_stdout=False,
        redirect_stderr=False,
    )


def show_progress(title: str, total: int, task_sizes: Iterable[int], unit: str = "jets") -> None:
    """Consume `task_sizes`, which yields the size of each task as it finishes, under a bar."""
    with open_progress_bar(title, total, unit) as update_progress:
        for completed in accumulate(task_sizes, initial=0):
            update_progress(completed)
