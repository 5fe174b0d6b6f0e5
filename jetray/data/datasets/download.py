"""`jetray download`: fetching and verifying public data sets, without overwriting any file."""

import filecmp
import hashlib
import re
import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from rich.filesize import decimal

from jetray.console import get_logger
from jetray.data.datasets.catalogue import DATA_SETS, RemoteFile
from jetray.data.datasets.http_transfer import fetch_file, fetch_size
from jetray.errors import JetrayError, suggest_name
from jetray.storage.directory import Directory
from jetray.storage.lease import acquire_lease

logger = get_logger(__name__)

_TEMPORARY_MEMBER_NAME = ".jetray-extracting"


def download_dataset(
    name: str,
    output_path: str | None = None,
    max_files: int | None = None,
    mirror: str | None = None,
    confirm: Callable[[int], None] = lambda size: None,
) -> Path:
    """Download the files of the data set `name` that are missing, and return their directory.

    Args:
        name: A key of `DATA_SETS`.
        output_path: A local directory. The default is a subdirectory of `data`.
        max_files: The number of the data set's first files to consider. The default is all.
        mirror: The URL of a server that has the same paths.
        confirm: Called with the number of bytes to fetch before any transfer. It may raise.
    """
    data_set = DATA_SETS.get(name.lower().replace("_", "-"))
    if data_set is None:
        raise JetrayError(f"There is no data set '{name}'. {suggest_name(name, DATA_SETS)}")
    output_directory = Directory(output_path or f"data/{data_set.directory_name}")
    root = Path(output_directory.uri)
    if not output_directory.is_local or root.is_file():
        raise JetrayError(f"--out must be a local directory, not {output_path}.")
    logger.info(data_set.credit)
    files = data_set.files[:max_files]
    root.mkdir(parents=True, exist_ok=True)
    with acquire_lease(output_directory):
        missing = [file for file in files if not _is_installed(output_directory, file)]
        if len(missing) < len(files):
            logger.info(f"✓ Already there: {len(files) - len(missing)} of {len(files)} files")
        missing = [_resolve_remote_file(file, root, mirror) for file in missing]
        if files_to_fetch := [file for file in missing if not (root / file.name).exists()]:
            total_size = sum(file.size or 0 for file in files_to_fetch)
            _log_transfer(root, files_to_fetch, total_size)
            _check_disk_space(root, files_to_fetch, total_size)
            confirm(total_size)
        for file in missing:
            _install_file(output_directory, file)
    return root


def _is_installed(output_directory: Directory, file: RemoteFile) -> bool:
    """Compare the files on disk with the sizes in `file`'s record, which avoids hashing them."""
    record_name = _get_record_name(file)
    if not output_directory.contains(record_name):
        return False
    sizes = output_directory.read_json(record_name)["sizes"]
    sizes_by_path = {Path(output_directory.uri, name): size for name, size in sizes.items()}
    for path, size in sizes_by_path.items():
        if path.exists() and path.stat().st_size != size:
            raise _create_mismatch_error(path)
    return all(map(Path.exists, sizes_by_path))


def _get_record_name(file: RemoteFile) -> str:
    return f".{file.name}.json"


def _create_mismatch_error(path: Path) -> JetrayError:
    return JetrayError(f"{path} is not the published file. Move it away, and run again.")


def _resolve_remote_file(file: RemoteFile, root: Path, mirror: str | None) -> RemoteFile:
    """Return `file` with its URL on `mirror` and, if it must be fetched, with its size."""
    if mirror:
        file = file._replace(url=re.sub(r"^\w+://[^/]+", lambda _: mirror.rstrip("/"), file.url))
    if file.size or (root / file.name).exists():
        return file
    return file._replace(size=fetch_size(file.url))


def _log_transfer(root: Path, files: list[RemoteFile], total_size: int) -> None:
    noun = "files" if len(files) > 1 else "file"
    size_text = decimal(total_size) if all(file.size for file in files) else "size unknown"
    logger.info(f"To fetch: {len(files)} {noun}, {size_text}, into {root}")


def _check_disk_space(root: Path, files: list[RemoteFile], total_size: int) -> None:
    """Raise unless the disk can hold `files`, and a second copy of the largest archive."""
    partial_size = sum(path.stat().st_size for path in root.glob(".*.part"))
    archive_size = max((file.size or 0 for file in files if file.extract_directory), default=0)
    required_size = total_size - partial_size + archive_size
    free_size = shutil.disk_usage(root).free
    if required_size > free_size:
        raise JetrayError(
            f"This needs {decimal(required_size)}, and {root} has {decimal(free_size)} free. "
            "Use --parts, or another --out."
        )


def _install_file(output_directory: Directory, file: RemoteFile) -> None:
    """Fetch, verify and extract `file`, and record the sizes of the resulting files."""
    root = Path(output_directory.uri)
    target_path = root / file.name
    partial_path = root / f".{file.name}.part"
    if not target_path.exists(follow_symlinks=False):
        fetch_file(file.url, partial_path, file.size, file.name)
        actual_md5 = _compute_md5(partial_path)
        if actual_md5 != file.md5:
            partial_path.unlink()
            raise JetrayError(f"{file.url} has the MD5 {actual_md5}, not {file.md5}. Run again.")
    # The target may also have been created during the transfer.
    if target_path.exists(follow_symlinks=False):
        _verify_checksum(target_path, file)
    if file.extract_directory:
        archive_path = target_path if target_path.exists() else partial_path
        paths = _extract_archive(archive_path, root / file.extract_directory)
    else:
        paths = [target_path if target_path.exists() else partial_path.rename(target_path)]
    sizes = {str(path.relative_to(root)): path.stat().st_size for path in paths}
    output_directory.write_json(_get_record_name(file), {"md5": file.md5, "sizes": sizes})
    partial_path.unlink(missing_ok=True)
    logger.info(f"✓ {file.name} has the published checksum")


def _verify_checksum(path: Path, file: RemoteFile) -> None:
    if not path.is_file() or _compute_md5(path) != file.md5:
        raise _create_mismatch_error(path)


def _compute_md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _extract_archive(archive_path: Path, directory: Path) -> list[Path]:
    """Extract regular files directly into `directory`, ignoring the archive's subdirectories."""
    directory.mkdir(exist_ok=True)
    with tarfile.open(archive_path) as tar:
        members = [member for member in tar if not member.isdir()]
        for member in members:
            if not member.isfile() or member.name[0] == "/" or ".." in member.name.split("/"):
                raise JetrayError(
                    f"{archive_path} contains '{member.name}', which is unsafe to unpack."
                )
        target_paths = [directory / PurePosixPath(member.name).name for member in members]
        temporary_path = directory / _TEMPORARY_MEMBER_NAME
        for member, path in zip(members, target_paths, strict=True):
            tar.extract(member.replace(name=_TEMPORARY_MEMBER_NAME), directory, filter="data")
            if not path.exists(follow_symlinks=False):
                temporary_path.rename(path)
                continue
            is_identical = path.is_file() and filecmp.cmp(path, temporary_path, shallow=False)
            temporary_path.unlink()
            if not is_identical:
                raise _create_mismatch_error(path)
    return target_paths
