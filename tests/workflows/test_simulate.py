"""`jetray simulate`: its plan of files, its validation, and resuming in an existing directory."""

import json
import sys
from collections import Counter
from importlib.util import find_spec

import pytest
import uproot

from jetray.data.simulation import VERSION, get_library_versions, simulate_jets
from jetray.errors import JetrayError
from jetray.runtime import session
from jetray.seeds import derive_seed
from jetray.storage.directory import Directory
from jetray.workflows.simulate import MAX_JETS, plan_files, run_simulation

requires_simulate_extra = pytest.mark.skipif(
    not (find_spec("pythia8mc") and find_spec("fastjet")), reason="needs the simulate extra"
)
TOP_PATHS = ["train_100M/TTBar_000.root", "val_5M/TTBar_120.root", "test_20M/TTBar_100.root"]


@pytest.fixture
def forbidden_ray(monkeypatch):
    monkeypatch.setattr(session, "open_ray_session", lambda *_: pytest.fail("Ray was started"))


@pytest.fixture
def finished_directory(tmp_path):
    """The output of `simulate_top_jets`, but with empty data files."""
    directory = Directory(tmp_path)
    settings = {"jets": 20, "seed": 0, "format": "root", "simulation_version": VERSION}
    record = {"classes": ["top"], **settings, **get_library_versions()}
    directory.write_json("simulation.json", record)
    for path in TOP_PATHS:
        directory.write(path, b"")
    return directory


def simulate_top_jets(directory, **overrides):
    """Call `run_simulation` for 20 top jets. `overrides` replace any of its arguments."""
    arguments = {"classes": ["top"], "jet_count": 20, "output_location": str(directory)}
    run_simulation(**arguments | overrides)


def read_branch(path, branch_name):
    with uproot.open(path) as file:
        return file["tree"][branch_name].array().tolist()


@pytest.mark.parametrize("jet_count", [10, 19, 3_500, 30_001, MAX_JETS])
def test_plan_files_divides_jets_among_jetclass_file_numbers(jet_count):
    files = plan_files(["top"], jet_count, seed=0, file_format="root")
    numbers = {"train_100M": range(100), "test_20M": range(100, 120), "val_5M": range(120, 125)}
    split_sizes = Counter()
    for file in files:
        directory_name, file_name = file.path.split("/")
        split_sizes[directory_name] += file.jet_count
        assert file_name in [f"TTBar_{number:03d}.root" for number in numbers[directory_name]]
        assert 0 < file.jet_count <= 100_000
    assert split_sizes.total() == jet_count
    expected = [fraction * jet_count for fraction in (0.7, 0.2, 0.1)]
    assert [split_sizes[name] for name in numbers] == pytest.approx(expected, abs=2)
    assert len({file.path for file in files}) == len(files)


def test_plan_files_derives_distinct_seeds_independently_of_other_classes():
    files = plan_files(["qcd", "top"], 30_000, 0, "root")
    top_files = plan_files(["top"], 30_000, 0, "root")
    assert top_files == [file for file in files if file.jet_class == "top"]
    files += plan_files(["top"], 30_000, 1, "root")
    assert len({file.seed for file in files}) == len(files)


@pytest.mark.usefixtures("forbidden_ray")
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"classes": []}, "list of classes"),
        ({"classes": "top"}, "list of classes"),
        ({"classes": ["topp"]}, "Did you mean 'top'"),
        ({"classes": ["hbb"]}, "Cannot simulate 'hbb'"),
        ({"jet_count": 9}, "at least 10"),
        ({"jet_count": MAX_JETS + 1}, "at most 5,000,000"),
        ({"seed": -1}, "seed"),
        ({"file_format": "csv"}, "no file format 'csv'"),
        ({"output_location": ""}, "Name a directory"),
    ],
)
def test_run_simulation_rejects_invalid_argument_before_writing(tmp_path, overrides, message):
    with pytest.raises(JetrayError, match=message):
        simulate_top_jets(tmp_path, **overrides)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.usefixtures("forbidden_ray")
def test_run_simulation_reports_missing_extra_before_writing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastjet", None)
    with pytest.raises(JetrayError, match="pip install pythia8mc fastjet"):
        simulate_top_jets(tmp_path)
    assert list(tmp_path.iterdir()) == []


@requires_simulate_extra
@pytest.mark.usefixtures("forbidden_ray")
class TestExistingDirectory:
    def test_run_simulation_keeps_finished_files(self, finished_directory):
        simulate_top_jets(finished_directory, classes=["TTBar"])
        assert [finished_directory.read(path) for path in TOP_PATHS] == [b"", b"", b""]

    @pytest.mark.parametrize(
        ("overrides", "message"),
        [
            ({"jet_count": 30}, r"jets 20 \(now 30\)"),
            ({"seed": 1}, r"seed 0 \(now 1\)"),
            ({"file_format": "compact"}, r"format root \(now compact\)"),
        ],
    )
    def test_run_simulation_rejects_other_settings(self, finished_directory, overrides, message):
        expected = finished_directory.read("simulation.json")
        with pytest.raises(JetrayError, match=message):
            simulate_top_jets(finished_directory, **overrides)
        assert finished_directory.read("simulation.json") == expected

    def test_run_simulation_rejects_other_pythia_version(self, finished_directory):
        finished_directory.update_json("simulation.json", {"pythia8mc": "8.200"})
        with pytest.raises(JetrayError, match=r"pythia8mc 8\.200"):
            simulate_top_jets(finished_directory)

    def test_run_simulation_rejects_data_set_without_record(self, finished_directory):
        finished_directory.remove("simulation.json")
        with pytest.raises(JetrayError, match=r"not from `jetray simulate`.* its train_100M"):
            simulate_top_jets(finished_directory)

    def test_run_simulation_rejects_file_of_unrecorded_class(self, finished_directory):
        finished_directory.write("val_5M/WToQQ_120.root", b"")
        message = r"WToQQ_120\.root, which is not from this simulation"
        with pytest.raises(JetrayError, match=message):
            simulate_top_jets(finished_directory, classes=["w"])

    def test_run_simulation_rejects_file_as_output_directory(self, finished_directory):
        with pytest.raises(JetrayError, match="is a file, not a directory"):
            simulate_top_jets(finished_directory / "simulation.json")


@requires_simulate_extra
@pytest.mark.ray
def test_run_simulation_writes_splits_and_then_only_missing_files(tmp_path):
    paths = [tmp_path / path for path in TOP_PATHS]
    simulate_top_jets(tmp_path, seed=3)
    events_by_split = [read_branch(path, "event_no") for path in paths]
    assert list(map(len, events_by_split)) == [14, 2, 4]
    distinct_events = set().union(*events_by_split)
    assert sum(len(set(events)) for events in events_by_split) == len(distinct_events)

    train_path, _, test_path = paths
    modification_time = train_path.stat().st_mtime_ns
    test_path.unlink()
    simulate_top_jets(tmp_path, classes=["gluon", "top"], seed=3)
    assert train_path.stat().st_mtime_ns == modification_time
    expected_jets = simulate_jets("top", 4, derive_seed(3, "simulate", "top", "test", 0))
    assert read_branch(test_path, "part_px") == expected_jets.part_px.tolist()
    assert read_branch(tmp_path / "val_5M/Gluon_120.root", "label_Gluon") == [1, 1]
    record = json.loads((tmp_path / "simulation.json").read_text())
    assert "--classes top,gluon --jets 20 --seed 3 --format root" in record["command"]
