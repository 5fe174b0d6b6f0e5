"""Every file format behind one interface. The first bytes of a file determine its format."""

import codecs
import io
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

import pyarrow as pa

from jetray.data.formats import row_checks, views
from jetray.data.formats.base import Table, TableFormat
from jetray.data.formats.unsupported import describe_unsupported_format, is_text
from jetray.errors import JetrayError, format_error
from jetray.storage.directory import resolve_filesystem


class _LazyFactory(NamedTuple):
    """A callable `(stream, tree) -> Table`, whose module is imported on first use."""

    module_name: str  # in this package
    attribute_name: str

    def load(self) -> Callable[[Any, str | None], Table]:
        return getattr(import_module(f"{__name__}.{self.module_name}"), self.attribute_name)


_FACTORIES_BY_MAGIC = {
    b"root\0": _LazyFactory("root", "open_root_table"),
    b"PAR1": _LazyFactory("parquet", "ParquetTable"),
    b"\x89HDF": _LazyFactory("hdf5", "Hdf5Table"),
    b"PK\x03\x04": _LazyFactory("npy", "NpzTable"),
    b"\x93NUMPY": _LazyFactory("npy", "NpyTable"),
}
_CODECS_BY_MAGIC = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"BZh": "bz2",
    b"\xfd7zXZ": "lzma",
}
_PREFIX_BYTES = 2**16  # enough for a generator's banner
_XML_PREFIX_BYTES = 2**22  # a leading XML comment may contain a complete run card
_HEPMC_HEADER = re.compile(rb"[\r\n]HepMC::(Version|\w+-START_EVENT_LISTING)")
# These modules parse no bytes, so an exception in them is no evidence of a corrupt file.
_VIEW_MODULES = {views.__name__, row_checks.__name__}


@contextmanager
def open_table(uri: str, tree: str | None = None) -> Iterator[Table]:
    """Open the file at `uri` in the format that its content indicates.

    Args:
        uri: A local path or an fsspec URL.
        tree: The name of a ROOT tree or an HDF5 group.

    Raises:
        JetrayError: If opening fails, or the body of the `with` statement raises anything but
            `MemoryError`. The message names `uri` and the probable cause.
    """
    filesystem, path = resolve_filesystem(uri)
    try:
        with filesystem.open_input_file(path) as stream:
            table = _create_table(stream, tree)
            if tree and not table.format_name.supports_trees:
                raise JetrayError(
                    f"the option tree is for ROOT and HDF5, and this is {table.format_name}"
                )
            # The weights AUX_1, AUX_2, … of a HepMC file are not one list.
            if table.format_name is not TableFormat.HEPMC:
                table = views.WideTable.wrap(table)
            yield table
    except JetrayError as error:
        raise JetrayError(f"Cannot read {uri}: {str(error).removesuffix('.')}.") from error
    except MemoryError:
        raise
    except Exception as error:  # a corrupt file can fail anywhere in a decompressor or parser
        cause = f"{_diagnose_error(error)} ({format_error(error)})"
        raise JetrayError(f"Cannot read {uri}: {cause}.") from error


def _diagnose_error(error: Exception) -> str:
    """Return the probable cause of an exception that was caught in `open_table`."""
    if isinstance(error, PermissionError):
        return "no permission"
    if isinstance(error, FileNotFoundError):
        return "it does not exist"
    if isinstance(error, ConnectionError | TimeoutError) or getattr(error, "errno", None):
        return "the storage or the network failed"
    if isinstance(error, ImportError):
        return "it needs a package that is not installed"
    if isinstance(error, NotImplementedError):
        return "it uses a feature of its format that is not supported"
    # The first frame is `open_table`, which also receives the exceptions of its caller.
    _, *frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    module_names = {frame.f_globals.get("__name__", "") for frame in frames} - _VIEW_MODULES
    if any(module_name.startswith(__name__) for module_name in module_names):
        return "it is truncated or corrupt"
    return "an unexpected error occurred"


def _create_table(stream: Any, tree: str | None) -> Table:
    first_bytes = stream.read(8)
    if not first_bytes:
        raise JetrayError("it is empty")
    for magic, factory in _FACTORIES_BY_MAGIC.items():
        if first_bytes.startswith(magic):
            return factory.load()(stream, tree)
    return _create_text_table(_create_opener(stream, first_bytes))


def _create_text_table(open_stream: Callable[[], Any]) -> Table:
    content = open_stream()
    prefix = content.read(_PREFIX_BYTES).removeprefix(codecs.BOM_UTF8)
    if prefix.lstrip().startswith(b"<"):
        prefix += content.read(_XML_PREFIX_BYTES)
    if not prefix:
        raise JetrayError("it is empty")
    if prefix.startswith((*_FACTORIES_BY_MAGIC, *_CODECS_BY_MAGIC)):
        raise JetrayError("it is compressed or an archive; unpack it first")
    from jetray.data.formats.csv import DelimitedTable
    from jetray.data.formats.hepmc import HepmcTable

    # HepMC comes first, because it may embed a Les Houches header.
    if is_text(prefix) and b"HepMC::" in prefix and _HEPMC_HEADER.search(b"\n" + prefix):
        return HepmcTable(open_stream)
    if message := describe_unsupported_format(prefix):
        raise JetrayError(message)
    return DelimitedTable(open_stream)


def _create_opener(stream: Any, first_bytes: bytes) -> Callable[[], Any]:
    """Return a function that opens an independent reader of the decompressed content."""
    matches = (name for magic, name in _CODECS_BY_MAGIC.items() if first_bytes.startswith(magic))
    codec = next(matches, None)

    def open_stream() -> Any:
        raw: pa.NativeFile = stream.get_stream(0, stream.size())
        buffered = io.BufferedReader(raw, _PREFIX_BYTES)
        return import_module(f"compression.{codec}").open(buffered) if codec else buffered

    return open_stream
