"""Saving an HTML page at a user's path, without overwriting a file that they created or edited."""

import os
import warnings

from jetray.storage.directory import Directory, compute_digest, make_absolute

_TRAILER_START = b"\n<!-- jetray digest "


def save_page(path: str | os.PathLike[str], page: str) -> None:
    """Write `page` with its digest in a comment. Back up an existing file without a valid one."""
    parent, _, name = make_absolute(path).rpartition("/")
    directory = Directory(parent or "/")
    if directory.contains(name) and not _is_unmodified_page(directory, name):
        backup_name = directory.move_to_backup(name)
        warnings.warn(f"Moved {path} to {backup_name}, as it may contain your edits.", stacklevel=3)
    directory.write(name, _append_digest(page.encode()))


def _append_digest(content: bytes) -> bytes:
    return content + _TRAILER_START + f"{compute_digest(content)} -->\n".encode()


def _is_unmodified_page(directory: Directory, name: str) -> bool:
    """Return whether the file ends with a valid digest. Raises `OSError` for a directory."""
    if directory.is_symlink(name):
        return False
    content = directory.read(name)
    return content == _append_digest(content.rpartition(_TRAILER_START)[0])
