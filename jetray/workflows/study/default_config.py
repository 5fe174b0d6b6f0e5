"""The config of a `jetray run` that names no preset and no config file."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from jetray.config import StudyConfig, load_study_config
from jetray.config.auto import SizeRequest, load_study_request
from jetray.config.loader import AUTO_PRESET, PRESETS
from jetray.console import get_logger
from jetray.data.files import find_files
from jetray.errors import JetrayError
from jetray.storage.directory import STAGES_DIRECTORY, Directory
from jetray.storage.stage import Stage

logger = get_logger(__name__)

_INITIAL_DEMO_PATH = PRESETS["demo"].with_name("demo-0.1.0.yaml")
_INITIAL_TOKENS_VERSION = 1  # only jetray 0.1.0 wrote it

type _FileList = list[tuple[str, int]]  # the sorted names and sizes, which survive a move


def load_default_study(
    run_directory: Directory,
    overrides: Sequence[str] = (),
    files: Sequence[str] = (),
    default_files: Sequence[str] = (),
    time_budget: float | None = None,
) -> tuple[StudyConfig, SizeRequest | None]:
    """Return the preset `auto` if there are source files or a budget, and otherwise `demo`.

    If jetray 0.1.0 ran these files in `run_directory`, return the sizes that it used for this
    command, so that its networks, samples and taggers' scores stay in the study. The arguments and
    the result are those of `load_study_request`.
    """
    study, request = load_study_request(AUTO_PRESET, overrides, files, default_files, time_budget)
    if time_budget is not None:
        return study, request
    if not study.data.files:
        return load_study_config("demo", overrides), None
    if _has_initial_study(run_directory, study.data.files):
        logger.info(
            f"jetray 0.1.0 ran these files in {run_directory}, so the study keeps that release's "
            "sizes. To choose sizes from the data, use the preset auto or --time-budget."
        )
        return load_study_config(str(_INITIAL_DEMO_PATH), overrides, files, default_files), None
    return study, request


def _has_initial_study(run_directory: Directory, sources: Sequence[str]) -> bool:
    stored_file_lists = list(_iterate_initial_file_lists(run_directory))
    if not stored_file_lists:
        return False
    file_list = sorted((PurePosixPath(file.uri).name, file.size) for file in find_files(sources))
    return file_list in stored_file_lists


def _iterate_initial_file_lists(run_directory: Directory) -> Iterator[_FileList]:
    """Yield the source files of each tokens stage that jetray 0.1.0 finished."""
    if not run_directory.contains(STAGES_DIRECTORY):
        return
    stages_directory = run_directory / STAGES_DIRECTORY
    for name in stages_directory.list_names():
        if name.startswith("tokens-"):
            with suppress(FileNotFoundError, JetrayError):  # unfinished, or the job repairs it
                recipe = Stage(stages_directory / name).manifest["recipe"]
                if recipe["version"] == _INITIAL_TOKENS_VERSION:
                    files = recipe["settings"]["files"]
                    yield sorted((PurePosixPath(file["uri"]).name, file["size"]) for file in files)
