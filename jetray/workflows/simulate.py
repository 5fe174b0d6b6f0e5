"""`jetray simulate`: a data set in JetClass's layout, with one task for each file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil

from jetray.console import get_logger, show_progress
from jetray.data import simulation
from jetray.data.writers import FileFormat, get_file_suffix, write_branches
from jetray.errors import JetrayError
from jetray.jet_classes import CLASSES, SPLITS, normalise_class_name
from jetray.seeds import derive_seed
from jetray.storage.directory import Directory, Json
from jetray.workflows.job import OutputSpec, check_output_directory, open_job

logger = get_logger(__name__)

RECORD_FILE = "simulation.json"
MIN_JETS = 10  # leaves one for validation
MAX_JETS = 5_000_000  # fills JetClass's five validation files with 100,000 jets each
# Small files balance the load, and lose little to an interruption. They are larger only if a split
# would run out of file numbers.
JETS_PER_FILE = 2_500
_SPLIT_DIRECTORIES = [directory_name for directory_name, _ in SPLITS.values()]


@dataclass(frozen=True)
class PlannedFile:
    """One file of a data set. Its events come from a seed that no other file has."""

    path: str
    jet_class: str
    jet_count: int
    seed: int


def run_simulation(
    classes: Sequence[str],
    jet_count: int,
    output_location: str,
    seed: int = 0,
    file_format: FileFormat = "root",
) -> None:
    """Simulate `jet_count` jets of each class into `output_location`, split 70/10/20.

    The files have JetClass's layout. A second call with the same settings makes only the missing
    files, and may add classes.

    Args:
        classes: Any of `qcd`, `top`, `w`, `z`, `hgg`, `quark` and `gluon`.
        jet_count: The number of jets of each class, over all three splits.
        output_location: A local directory or a URI.
        seed: With the class, split and file number, this decides each file's jets.
        file_format: `root` and `parquet` hold all branches, `compact` only rounded kinematics.

    Raises:
        JetrayError: If an argument is wrong, Pythia or FastJet is missing, or the directory holds
            files made in another way. Nothing is written in these cases.
    """
    class_names = _validate_classes(classes)
    simulation.require_integer("The number of jets", jet_count, minimum=MIN_JETS)
    simulation.require_integer("The seed", seed, minimum=0)
    if jet_count > MAX_JETS:
        raise JetrayError(
            f"One directory holds at most {MAX_JETS:,} jets a class, not {jet_count:,}."
        )
    if not str(output_location).strip():
        raise JetrayError("Name a directory to write to with --out.")
    files = plan_files(class_names, int(jet_count), int(seed), file_format)
    settings = {
        "jets": int(jet_count),
        "seed": int(seed),
        "format": file_format,
        "simulation_version": simulation.VERSION,
        **simulation.get_library_versions(),
    }
    directory = Directory(output_location)
    output_spec = OutputSpec(
        "jetray simulate",
        RECORD_FILE,
        required_keys={"simulation_version": int},
        reserved_names=_SPLIT_DIRECTORIES,
        find_conflict=partial(_find_conflict, directory, files, settings),
    )
    check_output_directory(directory, output_spec)
    if all(directory.contains(file.path) for file in files):  # needs no write access
        logger.info(f"All {len(files)} files are already in {directory}")
        return
    with open_job(directory, output_spec) as job:
        _write_record(directory, class_names, settings)
        missing_files = [file for file in files if not directory.contains(file.path)]
        if finished_count := len(files) - len(missing_files):
            logger.info(f"Keeping {finished_count} finished files of {len(files)}")
        tasks = [partial(_simulate_file, file, directory, file_format) for file in missing_files]
        task_sizes = job.session.map_tasks(tasks, job.session.start().get_allocation())
        show_progress("Simulating", sum(file.jet_count for file in missing_files), task_sizes)
    logger.info(f"The jets are in {directory}")


def plan_files(
    classes: Sequence[str], jet_count: int, seed: int, file_format: FileFormat
) -> list[PlannedFile]:
    """Return the files that hold `jet_count` jets of each class."""
    suffix = get_file_suffix(file_format)
    split_sizes = {"val": jet_count // 10, "test": jet_count // 5}
    split_sizes["train"] = jet_count - sum(split_sizes.values())
    files = []
    for split, (directory_name, file_numbers) in SPLITS.items():
        file_count = min(ceil(split_sizes[split] / JETS_PER_FILE), len(file_numbers))
        file_size, remainder = divmod(split_sizes[split], file_count)
        files += [
            PlannedFile(
                path=f"{directory_name}/{CLASSES[name].prefix}_{file_numbers[index]:03d}{suffix}",
                jet_class=name,
                jet_count=file_size + 1 if index < remainder else file_size,
                seed=derive_seed(seed, "simulate", name, split, index),
            )
            for index in range(file_count)
            for name in classes
        ]
    return files


def _validate_classes(classes: Sequence[str]) -> list[str]:
    """Return the distinct class names. Raises for a class that cannot be simulated."""
    if isinstance(classes, str) or not classes:
        raise JetrayError(f"Give a list of classes, such as ['qcd', 'top'], not {classes!r}.")
    class_names = list(dict.fromkeys(map(normalise_class_name, classes)))
    for name in class_names:
        simulation.get_process(name)
    return class_names


def _has_data(directory: Directory) -> bool:
    return any(map(directory.contains, _SPLIT_DIRECTORIES))


def _find_conflict(
    directory: Directory, files: Sequence[PlannedFile], settings: Json, record: Json
) -> str | None:
    if not _has_data(directory):  # an earlier call wrote only the record
        return None
    differences = [
        f"{key} {record.get(key)} (now {value})"
        for key, value in settings.items()
        if record.get(key) != value
    ]
    if differences:
        return f"was simulated with {', '.join(differences)}"
    for file in files:
        if file.jet_class not in record.get("classes", []) and directory.contains(file.path):
            return f"has {file.path}, which is not from this simulation"
    return None


def _write_record(directory: Directory, class_names: list[str], settings: Json) -> None:
    """Record the settings, and `class_names` after the classes that the directory already has."""
    if _has_data(directory):
        earlier_names = directory.read_json(RECORD_FILE).get("classes", [])
        class_names = list(dict.fromkeys([*earlier_names, *class_names]))
    command = (
        f"jetray simulate --classes {','.join(class_names)} --jets {settings['jets']} "
        f"--seed {settings['seed']} --format {settings['format']} --out ."
    )
    directory.update_json(RECORD_FILE, {"command": command, "classes": class_names, **settings})


def _simulate_file(file: PlannedFile, directory: Directory, file_format: FileFormat) -> int:
    table = simulation.simulate_jets(file.jet_class, file.jet_count, file.seed)
    write_branches(table, directory, file.path, file_format)
    return file.jet_count
