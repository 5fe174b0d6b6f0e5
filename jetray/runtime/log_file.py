"""ray.log, which receives the output of Ray and its workers."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from jetray.console import get_console
from jetray.storage.directory import Directory, resolve_filesystem
from jetray.storage.local_state import get_local_directory

LOG_NAME = "ray.log"
_FALLBACK_LOG_NAME = "jetray-ray.log"
_LOG_HEADER = "Output of Ray, appended by jetray\n"
# jetray 0.1.0 wrote no header, so its logs are recognised by Ray's start-up message.
_LOG_START_PATTERN = re.compile(
    rb"appended by jetray|Started a local Ray instance|to (existing )?Ray cluster"
)
_LOG_START_BYTES = 2**14


def get_ray_log_path(job_directory: Directory) -> Path:
    local_directory = get_local_directory(job_directory)
    return local_directory / _select_log_name(Directory(local_directory))


@contextmanager
def capture_output(job_directory: Directory) -> Iterator[Path]:
    """Send all output to the job's log, and yield its path. A remote directory gets a copy."""
    log_path = get_ray_log_path(job_directory)
    try:
        with _redirect_output(log_path):
            yield log_path
    finally:
        if not job_directory.is_local:  # the driver's machine may be temporary
            with suppress(OSError):
                job_directory.write(_select_log_name(job_directory), log_path.read_bytes())


def _select_log_name(directory: Directory) -> str:
    """Return `LOG_NAME`, unless `directory` has something of that name that is not jetray's log."""
    if not directory.contains(LOG_NAME):
        return LOG_NAME
    filesystem, path = resolve_filesystem(f"{directory}/{LOG_NAME}")
    with suppress(OSError), filesystem.open_input_stream(path) as stream:
        if _LOG_START_PATTERN.search(stream.read(_LOG_START_BYTES)):
            return LOG_NAME
    return _FALLBACK_LOG_NAME


@contextmanager
def _redirect_output(log_path: Path) -> Iterator[None]:
    """Redirect the file descriptors, which also covers compiled code and child processes."""
    get_console()  # duplicates the terminal's descriptor before it is replaced
    with log_path.open("a", buffering=1) as log_file, ExitStack() as stack:
        if not log_file.tell():
            log_file.write(_LOG_HEADER)
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            saved_descriptor = os.dup(descriptor)
            stack.callback(os.close, saved_descriptor)
            stack.callback(os.dup2, saved_descriptor, descriptor)
            stack.callback(stream.flush)
            os.dup2(log_file.fileno(), descriptor)
        yield
