"""The stored result of `jetray emd`: Zarr arrays whose chunks are the job's tiles, and emd.json."""

import os
from collections.abc import Mapping
from typing import Any, TypedDict, cast

import numpy as np
import zarr
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from pyarrow import fs
from zarr.abc.store import Store
from zarr.codecs import Crc32cCodec
from zarr.storage import FsspecStore, LocalStore

from jetray.errors import JetrayError
from jetray.storage.directory import Directory, Json, resolve_filesystem

RECORD_FILE = "emd.json"


class EmdSettings(TypedDict):
    """The settings of a job, which are also the attributes of its Zarr arrays."""

    metric: Json  # the fields of `Metric`
    preparation: Json  # the fields of `PreprocessingSteps`
    jets: list[int]  # the jet count of each set: one, or those of the rows and the columns
    neighbours: int | None  # None for a full matrix
    dtype: str
    read: Json  # the fields of `ReadOptions`


class EmdRecord(EmdSettings):
    """The content of emd.json."""

    key: str  # a hash of the algorithm version, the settings and `files`
    files: list[list[Json]]  # for each set, the fields of each `SourceFile`
    chunks: dict[str, int]  # the chunk count of each array, by name
    finished: bool


def open_matrix(path: str | os.PathLike[str]) -> zarr.Array[Any] | zarr.Group:
    """Open the result of `jetray emd` without reading its distances.

    Args:
        path: The job's `--out` directory, local or a URI.

    Returns:
        For a matrix, a read-only `zarr.Array`: `matrix[:100, 5]` reads only the tiles that it
        needs, and `matrix[:]` all of them. For `--neighbours`, a `zarr.Group` with the
        (jets, neighbours) arrays `indices` and `distances`.

    Raises:
        JetrayError: If `path` is not a result of `jetray emd`, is unfinished, or lacks tiles.

    >>> open_matrix("top.zarr")[:100, 5].shape  # doctest: +SKIP
    (100,)
    """
    directory = Directory(path)
    if not directory.contains(RECORD_FILE):
        raise JetrayError(f"{directory} is not a result of `jetray emd`.")
    record = cast(EmdRecord, directory.read_json(RECORD_FILE))
    if not record["finished"]:
        raise JetrayError(f"{directory} is unfinished. Run the same `jetray emd` again.")
    for name, chunk_count in record["chunks"].items():
        missing_count = chunk_count - len(list_stored_chunks(directory / name))
        if missing_count > 0:
            raise JetrayError(
                f"{directory} lacks {missing_count:,} tiles. Run the same `jetray emd` again."
            )
    return zarr.open(_open_store(directory), mode="r")


def create_arrays(
    directory: Directory,
    dtypes: Mapping[str, str],
    shape: tuple[int, int],
    chunk_shape: tuple[int, int],
    settings: EmdSettings,
) -> None:
    """Create each array named in `dtypes` unless it exists. The name "" is `directory` itself.

    A chunk that has not been written reads as NaN, or as −1 in an integer array.
    """
    attributes: Json = dict(settings)
    if "" not in dtypes and not directory.contains("zarr.json"):
        zarr.create_group(_open_store(directory), attributes=attributes)
    for name, dtype in dtypes.items():
        if not (directory / name).contains("zarr.json"):
            zarr.create_array(
                _open_store(directory / name),
                shape=shape,
                chunks=chunk_shape,
                dtype=dtype,
                fill_value=np.nan if dtype.startswith("float") else -1,
                compressors=Crc32cCodec(),  # only a checksum: distances compress poorly
                attributes=attributes,
            )


def open_writable_array(array_directory: Directory) -> zarr.Array[Any]:
    return zarr.open_array(_open_store(array_directory), mode="r+")


def list_stored_chunks(array_directory: Directory) -> set[tuple[int, int]]:
    """Return the (row, column) index of each stored chunk. Chunks are written atomically."""
    filesystem, path = resolve_filesystem(f"{array_directory}/c")
    entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
    indices = (entry.path.split("/")[-2:] for entry in entries if entry.is_file and entry.size)
    return {(int(row), int(column)) for row, column in indices if column.isdigit()}


class _ArrowFileSystem(ArrowFSWrapper):  # type: ignore[misc]
    fsid = "arrow"  # the inherited property assumes HDFS, and raises on any other file system


def _open_store(directory: Directory) -> Store:
    if directory.is_local:
        return LocalStore(directory.uri)
    # Arrow's file system has the same credentials here as for every other URI.
    filesystem, path = resolve_filesystem(directory.uri)
    async_filesystem = AsyncFileSystemWrapper(_ArrowFileSystem(filesystem), asynchronous=True)
    return FsspecStore(async_filesystem, path=path)
