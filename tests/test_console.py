"""Log messages, and an application's control over them.

Each test runs in a new interpreter, since the logger "jetray" is configured once, on import.
"""

import subprocess
import sys

import pytest

IMPORT_LOGGER = """
from jetray.console import get_logger, show_progress
get_logger("jetray.other")
logger = get_logger("jetray.example")
"""
LOG_MESSAGES = """
logger.debug("debug")
logger.info("info")
logger.warning("warning")
"""


def run_program(*statements):
    """Return the standard output and standard error of a program of `statements`."""
    program = "\n".join(["import logging, sys", *statements])
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    return result.stdout, result.stderr


@pytest.mark.parametrize("setup", ["", "logging.basicConfig(level=logging.DEBUG)"])
def test_logger_prints_each_message_once_to_stderr(setup):
    assert run_program(setup, IMPORT_LOGGER, LOG_MESSAGES) == ("", "info\nwarning\n")


@pytest.mark.parametrize("is_set_before_import", [False, True])
@pytest.mark.parametrize(
    ("level", "expected"), [("WARNING", "warning\n"), ("DEBUG", "debug\ninfo\nwarning\n")]
)
def test_logger_respects_application_level(level, expected, is_set_before_import):
    set_level = f"logging.getLogger('jetray').setLevel('{level}')"
    setup = [set_level, IMPORT_LOGGER] if is_set_before_import else [IMPORT_LOGGER, set_level]
    assert run_program(*setup, LOG_MESSAGES) == ("", expected)


def test_logger_uses_only_application_handler_added_before_import():
    add_handler = "logging.getLogger('jetray').addHandler(logging.StreamHandler(sys.stdout))"
    assert run_program(add_handler, IMPORT_LOGGER, LOG_MESSAGES) == ("info\nwarning\n", "")


def test_logger_also_uses_application_handler_added_after_import():
    add_handler = "logging.getLogger('jetray').addHandler(logging.StreamHandler(sys.stdout))"
    expected = "info\nwarning\n"
    assert run_program(IMPORT_LOGGER, add_handler, LOG_MESSAGES) == (expected, expected)


def test_logger_prints_percent_signs_and_markup_verbatim():
    message = "100% of %s, %(name)d [bold]jets[/bold] :smile:"
    _, stderr = run_program(
        IMPORT_LOGGER, f"logger.info({message!r})", f"show_progress({message!r}, 2, [1, 1])"
    )
    log_line, progress_line = stderr.splitlines()
    assert log_line == message
    assert f" {message}: 2 jets in " in progress_line
