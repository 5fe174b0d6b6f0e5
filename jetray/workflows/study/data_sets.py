"""Recognising the data set of a study's source files, and so their jet definition."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from jetray.data.files import SourceFile
from jetray.data.options import ReadOptions
from jetray.data.read import open_jet_reader
from jetray.errors import JetrayError
from jetray.jet_classes import SPLITS, get_jet_class
from jetray.storage.directory import Directory
from jetray.storage.stage import IO_THREAD_COUNT


class DataSet(NamedTuple):
    """None stands for what the files do not establish."""

    name: str | None = None
    radius: float | None = None  # of the files' own jets, which are anti-kT jets in all these


SIMULATION = DataSet("jetray simulation (Pythia 8)", 0.8)
SPLIT_DIRECTORIES = {split.directory_name for split in SPLITS.values()}

# By the layout's title: a column that the files must also have, and their data set. Many other
# files use the names of JetClass's momenta, and others' simulations have all its branches.
_DATA_SETS = {
    "JetClass": ("aux_truth_match", DataSet("JetClass format", 0.8)),
    "JetClass-II": ("aux_genpart_isQcdParton", DataSet("JetClass-II", 0.8)),
    "Top Tagging": (None, DataSet("Top Tagging", 0.8)),
    "Aspen Open Jets": (None, DataSet("Aspen Open Jets", 0.8)),
    "MOD": (None, DataSet("MOD", 0.5)),
    "MOD at generator level": (None, DataSet("MOD at generator level", 0.5)),
    "JetNet": (None, DataSet("JetNet")),
}


def identify_data_set(files: Iterable[SourceFile], read_options: ReadOptions) -> DataSet:
    """Return the name and the radius, each only if all `files` agree on it."""
    with ThreadPoolExecutor(IO_THREAD_COUNT) as executor:
        data_sets = set(executor.map(partial(_identify_file, read_options=read_options), files))
    names = {data_set.name for data_set in data_sets}
    radii = {data_set.radius for data_set in data_sets}
    return DataSet(
        names.pop() if len(names) == 1 else None, radii.pop() if len(radii) == 1 else None
    )


def _identify_file(file: SourceFile, read_options: ReadOptions) -> DataSet:
    if _is_simulated(file):
        return SIMULATION
    with open_jet_reader(file, read_options) as reader:
        required_column, data_set = _DATA_SETS.get(reader.layout.title, (None, DataSet()))
        if required_column and required_column not in reader.table.names:
            return DataSet()
    return data_set


def _is_simulated(file: SourceFile) -> bool:
    """Return whether `jetray simulate` left its record for the file's directory and class."""
    from jetray.workflows.simulate import RECORD_FILE  # uproot is slow to import

    directory_uri, _, file_name = file.uri.rpartition("/")
    root_uri, _, split_directory = directory_uri.rpartition("/")
    if split_directory not in SPLIT_DIRECTORIES:
        return False
    record = {}
    with suppress(OSError, JetrayError):  # there is no record, or it is another program's file
        record = Directory(root_uri or "/").read_json(RECORD_FILE)
    if "simulation_version" not in record:
        return False
    return any(file_name.startswith(f"{get_jet_class(name).prefix}_") for name in record["classes"])
