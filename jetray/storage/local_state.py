"""Local directories for files that cannot be on an object store, such as logs and databases."""

import os
from pathlib import Path

from jetray.storage.directory import Directory


def get_state_directory() -> Path:
    """Return the directory for the user's state that belongs to no run."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "jetray"


def get_local_directory(directory: Directory) -> Path:
    """Create and return `directory` if it is local, or else its counterpart on this machine."""
    if directory.is_local:
        path = Path(directory.uri)
    else:
        path = get_state_directory() / "runs" / directory.uri.replace("://", "/")
    path.mkdir(parents=True, exist_ok=True)
    return path
