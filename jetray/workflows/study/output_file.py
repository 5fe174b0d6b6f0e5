"""The single new file that `jetray score` and `jetray export` each write."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import BinaryIO

from jetray.errors import JetrayError
from jetray.storage.directory import Directory, make_absolute


class OutputFile:
    """The value of `--out`. Raises if it has none of the `suffixes`, or if the file exists."""

    def __init__(self, path: str, suffixes: Collection[str]) -> None:
        parent_uri, _, self._name = make_absolute(path).rpartition("/")
        self._directory = Directory(parent_uri or "/")
        self.suffix = PurePath(self._name).suffix.lower()
        if self.suffix not in suffixes:
            raise JetrayError(f"--out must end in {' or '.join(suffixes)}, unlike {path}.")
        self._require_absent()

    @contextmanager
    def open_writer(self) -> Iterator[BinaryIO]:
        """Yield a stream whose content appears as the file once the block has completed."""
        with self._directory.open_writer(self._name) as stream:
            yield stream
            self._require_absent()  # it may have been created meanwhile

    def _require_absent(self) -> None:
        if self._directory.contains(self._name):
            raise JetrayError(
                f"{self._directory}/{self._name} is already there. Delete it, or choose another "
                "--out."
            )
