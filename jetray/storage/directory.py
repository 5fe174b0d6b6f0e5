"""A directory on a local disk or an object store, with atomic writes."""

from __future__ import annotations

import errno
import hashlib
import io
import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from pyarrow import fs

from jetray.errors import JetrayError
from jetray.version import __version__

FORMAT_VERSION = 1
STAGES_DIRECTORY = "stages"
REPAIR_MARKER = ".suspect"  # in `STAGES_DIRECTORY`, it makes the next job verify every stage
USER_AGENT = f"jetray/{__version__}"  # Zenodo has blocked the defaults of HTTP libraries
_ARROW_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs")  # all others go through fsspec
_STAGE_NAME_PATTERN = re.compile(r"[^.].*-[0-9a-f]{16}")
_HASH_CHUNK_SIZE = 2**24

type Json = dict[str, Any]


class CorruptArtifactError(JetrayError):
    """A stored file is missing, unreadable, or does not match its digest."""


def make_absolute(location: str | os.PathLike[str]) -> str:
    """Return `location` as a path or URI that does not depend on the working directory."""
    text = os.fspath(location).removeprefix("file://")
    if "://" in text:
        scheme, _, path = text.partition("://")
        return f"{scheme}://{path.rstrip('/')}"
    return os.path.abspath(Path(text).expanduser())  # noqa: PTH100


def resolve_filesystem(uri: str) -> tuple[fs.FileSystem, str]:
    """Return the file system of an absolute path or URI, and the path within it."""
    if "://" not in uri:
        return fs.LocalFileSystem(), uri
    scheme, remainder = uri.split("://", 1)
    if scheme not in _ARROW_SCHEMES:
        return _resolve_with_fsspec(uri)
    host, _, path = remainder.partition("/")
    filesystem, root_path = _connect_to_filesystem(f"{scheme}://{host}/")
    return filesystem, f"{root_path.rstrip('/')}/{path}"


def _resolve_with_fsspec(uri: str) -> tuple[fs.FileSystem, str]:
    import fsspec

    is_http = uri.startswith(("http://", "https://"))
    options = {"headers": {"User-Agent": USER_AGENT}} if is_http else {}
    try:
        filesystem, path = fsspec.url_to_fs(uri, **options)
    except (ValueError, ImportError, OSError) as error:
        raise JetrayError(f"Cannot open {uri}: {error}") from error
    return fs.PyFileSystem(fs.FSSpecHandler(filesystem)), path


@cache
def _connect_to_filesystem(root_uri: str) -> tuple[fs.FileSystem, str]:
    try:
        return fs.FileSystem.from_uri(root_uri)
    except (ValueError, OSError) as error:
        raise JetrayError(f"Cannot open {root_uri}: {error}") from error


def compute_digest(content: bytes) -> str:
    """Return the first 32 hexadecimal digits of the SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:32]


def compute_key(value: object) -> str:
    """Return a 16-digit hash of `value`, which must be serialisable as JSON."""
    return compute_digest(json.dumps(value, sort_keys=True).encode())[:16]


def is_stage_name(name: str) -> bool:
    """Return whether `name` has the form that `Stage.from_inputs` gives a stage's directory."""
    return _STAGE_NAME_PATTERN.fullmatch(name) is not None


def encode_json(value: Mapping[str, object]) -> bytes:
    """Return `value` as JSON, with the key `format_version`."""
    versioned = {"format_version": FORMAT_VERSION, **value}
    return json.dumps(versioned, indent=1, allow_nan=False).encode()


class Directory:
    """A directory at a local path or a URI. Every write is atomic."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.uri = make_absolute(location)
        self.is_local = "://" not in self.uri

    def __truediv__(self, name: str) -> Directory:
        return Directory(f"{self.uri}/{name}")

    def __str__(self) -> str:
        return self.uri

    @property
    def name(self) -> str:
        """The last component of the path."""
        return self.uri.rsplit("/", 1)[1]

    def contains(self, name: str) -> bool:
        """Return whether `name` exists, if only as a dangling symbolic link."""
        filesystem, path = self._resolve_path(name)
        return filesystem.get_file_info(path).type != fs.FileType.NotFound or self.is_symlink(name)

    def is_symlink(self, name: str) -> bool:
        return self.is_local and Path(self.uri, name).is_symlink()

    def is_writable(self) -> bool:
        """Return whether a file can be created here. Object stores have no permissions to query."""
        try:
            self.probe_write_access()
        except OSError:
            return False
        return True

    def probe_write_access(self) -> None:
        """Create and remove a uniquely named file. Raises `OSError` if that fails."""
        name = f".jetray-probe-{uuid.uuid4().hex}"
        self.write(name, b"")
        self.remove(name)

    def has_visible_content(self) -> bool:
        """Return whether this path is a file, or a directory with an entry that is not hidden."""
        filesystem, path = resolve_filesystem(self.uri)
        if filesystem.get_file_info(path).is_file:
            return True
        return any(not name.startswith(".") for name in self.list_names())

    def list_names(self) -> list[str]:
        """Return the sorted entries. Unlike `contains`, this bypasses NFS's negative cache."""
        filesystem, path = resolve_filesystem(self.uri)
        listing = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return sorted(info.base_name for info in listing)

    def read(self, name: str) -> bytes:
        filesystem, path = self._resolve_path(name)
        with filesystem.open_input_stream(path, compression=None) as stream:
            return stream.read()

    def compute_file_digest(self, name: str) -> str | None:
        """Return `compute_digest` of the file `name` in bounded memory, or None if it is absent."""
        filesystem, path = self._resolve_path(name)
        if not filesystem.get_file_info(path).is_file:
            return None
        sha256 = hashlib.sha256()
        with filesystem.open_input_stream(path, compression=None) as stream:
            while chunk := stream.read(_HASH_CHUNK_SIZE):
                sha256.update(chunk)
        return sha256.hexdigest()[:32]

    def write(self, name: str, content: bytes) -> None:
        with self.open_writer(name) as stream:
            stream.write(content)

    @contextmanager
    def open_writer(self, name: str) -> Iterator[BinaryIO]:
        """Yield a stream whose content replaces the file `name`, unless the block raises."""
        filesystem, path = self._resolve_path(name)
        if not self.is_local:  # an object store shows an object only once it is complete
            buffer = io.BytesIO()
            yield buffer
            with filesystem.open_output_stream(path, compression=None) as stream:
                stream.write(buffer.getbuffer())
            return
        target_path = Path(path)
        temporary_path = target_path.with_name(f".{target_path.name}.{uuid.uuid4().hex}")
        try:
            target_path.parent.mkdir(parents=True, exist_ok=True)
            with temporary_path.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target_path)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise JetrayError(
                f"Cannot write {target_path}: {error.strerror}. "
                "Free some disk space, and run the command again."
            ) from error
        finally:
            with suppress(OSError):
                temporary_path.unlink()

    def remove(self, name: str) -> None:
        """Remove a file or a subdirectory, if it exists. A symbolic link is not followed."""
        if self.is_symlink(name):
            Path(self.uri, name).unlink(missing_ok=True)
            return
        filesystem, path = self._resolve_path(name)
        file_type = filesystem.get_file_info(path).type
        if file_type == fs.FileType.Directory:
            filesystem.delete_dir(path)
        elif file_type != fs.FileType.NotFound:
            filesystem.delete_file(path)

    def move_to_backup(self, name: str) -> str:
        """Rename `name` to the first unused `<stem>.backup-<n><suffix>`, and return that name."""
        original = PurePosixPath(name)
        candidates = (str(original.with_stem(f"{original.stem}.backup-{n}")) for n in count(1))
        backup_name = next(candidate for candidate in candidates if not self.contains(candidate))
        filesystem, path = self._resolve_path(name)
        filesystem.move(path, self._resolve_path(backup_name)[1])
        return backup_name

    def read_json(self, name: str) -> Json:
        """Read a file from `write_json`. Raises if its format version is newer than this one."""
        try:
            value = json.loads(self.read(name))
            version = int(value["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise self.report_corruption(name) from error
        if version > FORMAT_VERSION:
            raise JetrayError(f"{self}/{name} has format version {version}: upgrade jetray.")
        return value

    def write_json(self, name: str, value: Mapping[str, object]) -> None:
        self.write(name, encode_json(value))

    def update_json(self, name: str, value: Mapping[str, object]) -> None:
        """Set the keys of `value` in the record `name`, and keep any that a user has added."""
        stored = self.read_json(name) if self.contains(name) else {}
        self.write_json(name, {**stored, **value, "format_version": FORMAT_VERSION})

    def report_corruption(self, name: str, is_missing: bool = False) -> CorruptArtifactError:
        """Return the error for an unusable file. In a stage, also write the `REPAIR_MARKER`."""
        message = f"{self}/{name} is {'missing' if is_missing else 'corrupt'}"
        parent_uri = self.uri.rpartition("/")[0]
        if not (parent_uri.endswith(f"/{STAGES_DIRECTORY}") and is_stage_name(self.name)):
            return CorruptArtifactError(f"{message}, or jetray did not write it.")
        with suppress(OSError, JetrayError):  # a reader may have no write access
            Directory(parent_uri).write(REPAIR_MARKER, b"")
        return CorruptArtifactError(f"{message}. To repair it, rerun the job that wrote it.")

    def _resolve_path(self, name: str) -> tuple[fs.FileSystem, str]:
        return resolve_filesystem(f"{self}/{name}")
