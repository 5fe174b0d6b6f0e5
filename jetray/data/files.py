"""Finding input files, and identifying them by content."""

import glob
import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fsspec.implementations.arrow import ArrowFSWrapper
from pyarrow import fs

from jetray.errors import JetrayError
from jetray.jet_classes import ALIASES
from jetray.storage.directory import make_absolute, resolve_filesystem
from jetray.storage.run_index import CURVES_FILE, EXPLORE_INDEX_FILE, RUN_INDEX_FILE

type Location = str | os.PathLike[str]
type Sources = Location | Sequence[Location] | Mapping[str, Location | Sequence[Location]]

BUNDLED_SAMPLE = Path(__file__).parent / "sample"
ENTRY_BITS = 28  # the low bits of a jet's id; the 35 high bits are the file's fingerprint
MAX_ENTRIES = 2**ENTRY_BITS
_FINGERPRINT_BYTES = 2**16

# A directory's inputs are the files that match the first of these patterns that has any match.
_INPUT_PATTERNS = tuple(
    re.compile(rf"\.({suffixes})(\.(gz|zstd?|bz2|xz))?$", re.IGNORECASE)
    for suffixes in (
        r"root(\.\d+)?|parquet|parq|pq|h5|hdf5?|npz|hepmc[23]?",
        r"[ct]sv",
        r"npy|lhef?",  # LHE files are listed so that the reader reports them as unsupported
    )
)
# For each file that marks an output directory of jetray, the relative prefixes to exclude. That
# of the curves also matches their backups.
_OUTPUT_PREFIXES = {
    RUN_INDEX_FILE: ("stages/", "sweeps/", CURVES_FILE.removesuffix("parquet")),
    EXPLORE_INDEX_FILE: ("",),
    "emd.json": ("",),
    "export.json": ("likelihoods/",),
}


@dataclass(frozen=True)
class SourceFile:
    uri: str
    size: int
    modified: int | None  # in nanoseconds
    label: str | None = None  # from CLASS=PATH

    def compute_first_id(self) -> int:
        """Return the id of the file's first jet, which depends on its content and not its path."""
        filesystem, path = resolve_filesystem(self.uri)
        try:
            byte_count = min(self.size, _FINGERPRINT_BYTES)
            with filesystem.open_input_file(path) as stream:
                tail = stream.read_at(byte_count, self.size - byte_count)
                head = stream.read_at(byte_count, 0)
        except ValueError, TypeError:  # raised by fsspec if a server sends no ranges, or no size
            raise JetrayError(
                f"Cannot read {self.uri}: its server sends only whole files, so download it first."
            ) from None
        fingerprint = hashlib.sha256(head + tail + str(self.size).encode()).digest()
        return int.from_bytes(fingerprint[:8], "little") >> (ENTRY_BITS + 1) << ENTRY_BITS


def make_source_absolute(source: Location) -> str:
    """Return a path or CLASS=PATH that does not depend on the working directory."""
    label, location = _split_label(source)
    return f"{label}={make_absolute(location)}" if label else make_absolute(location)


def find_files(sources: Sources) -> list[SourceFile]:
    """Expand paths, directories, globs and URLs to distinct files, in the order of `sources`."""
    files: dict[str, SourceFile] = {}
    for label, location in _list_labelled_locations(sources):
        for file in _expand_uri(make_absolute(location)):
            file = replace(file, label=label and ALIASES.get(label.lower(), label))
            key = file.uri if "://" in file.uri else os.path.realpath(file.uri)
            existing = files.setdefault(key, file)
            if existing.label != file.label:
                classes = " and ".join(each.label or "its own" for each in (existing, file))
                raise JetrayError(f"{file.uri} is given for two classes, {classes}.")
    if not files:
        raise JetrayError("No input files were given.")
    return list(files.values())


def _split_label(source: Location) -> tuple[str | None, Location]:
    """Split CLASS=PATH, unless `source` itself is an existing path or a glob with matches."""
    match = re.fullmatch(r"([^=/]+)=(.+)", source) if isinstance(source, str) else None
    if not match or glob.glob(glob.escape(match[0])) or glob.glob(match[0]):  # noqa: PTH207
        return None, source
    return match[1].strip(), match[2].strip()


def _list_labelled_locations(sources: Sources) -> list[tuple[str | None, Location]]:
    if isinstance(sources, Mapping):
        return [
            (str(label), location)
            for label, class_sources in sources.items()
            for _, location in _list_labelled_locations(class_sources)
        ]
    if isinstance(sources, str | os.PathLike):
        sources = [sources]
    return [_split_label(source) for source in sources]


def _expand_uri(uri: str) -> list[SourceFile]:
    filesystem, path = resolve_filesystem(uri)
    scheme = uri.removesuffix(path)
    is_literal = filesystem.get_file_info(path).type != fs.FileType.NotFound
    paths = []
    for match in [path] if is_literal else _expand_glob(filesystem, path):
        if filesystem.get_file_info(match).type == fs.FileType.Directory:
            paths += _list_input_paths(filesystem, match)
        else:
            paths.append(match)
    if not paths and is_literal:
        raise JetrayError(
            f"The directory {uri} holds no ROOT, Parquet, HDF5, npz, HepMC or CSV file."
        )
    if not paths:
        raise JetrayError(f"There is no file at {uri}.")
    infos = filesystem.get_file_info(sorted(paths))
    for info in infos:
        if info.type == fs.FileType.NotFound:
            raise JetrayError(f"{scheme}{info.path} is a broken symbolic link.")
    files = [SourceFile(scheme + info.path, info.size, info.mtime_ns) for info in infos]
    # If a server reports no modification time, the content's fingerprint detects changes instead.
    return [
        file if file.modified else replace(file, modified=file.compute_first_id()) for file in files
    ]


def _expand_glob(filesystem: fs.FileSystem, pattern: str) -> list[str]:
    if isinstance(filesystem, fs.LocalFileSystem):
        return glob.glob(pattern, recursive=True)  # noqa: PTH207
    return ArrowFSWrapper(filesystem).glob(pattern)


def _list_input_paths(filesystem: fs.FileSystem, directory: str) -> list[str]:
    """Return the input files below `directory`, excluding hidden files and jetray's outputs."""
    if isinstance(filesystem, fs.LocalFileSystem):
        paths = list(_walk_directory(directory, frozenset()))
    else:
        infos = filesystem.get_file_info(fs.FileSelector(directory, recursive=True))
        paths = [info.path for info in infos if info.is_file]
    output_prefixes = tuple(
        path.removesuffix(marker_name) + prefix
        for path in paths
        for marker_name, prefixes in _OUTPUT_PREFIXES.items()
        if path.endswith(f"/{marker_name}")
        for prefix in prefixes
    )
    paths = [
        path
        for path in paths
        if "/." not in path[len(directory) :] and not path.startswith(output_prefixes)
    ]
    for pattern in _INPUT_PATTERNS:
        if matches := list(filter(pattern.search, paths)):
            return matches
    return []


def _walk_directory(directory: str, ancestors: frozenset[str]) -> Iterator[str]:
    """Yield all files. Unlike pyarrow's listing, keep broken links and skip cyclic links."""
    real_path = os.path.realpath(directory)
    if real_path in ancestors:
        return
    for entry in list(os.scandir(directory)):
        if not entry.is_dir():
            yield entry.path
        elif not entry.name.startswith(".") and entry.name != "lost+found":
            yield from _walk_directory(entry.path, ancestors | {real_path})
