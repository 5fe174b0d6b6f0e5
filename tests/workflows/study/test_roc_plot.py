"""The figures of a stored study, and the description of its sample."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import awkward as ak
import pyarrow.parquet as pq
import pytest
from matplotlib.figure import Figure

import jetray
from jetray.data.files import find_files
from jetray.data.options import ReadOptions
from jetray.data.simulation.selection import JET_RADIUS
from jetray.report.study import control_figures, figures
from jetray.report.study.gallery import plot_study_figures
from jetray.storage.directory import Directory
from jetray.workflows.study import sample_description
from jetray.workflows.study.data_sets import SIMULATION, identify_data_set
from jetray.workflows.study.results import gather_results
from jetray.workflows.study.run_directory import load_finished_study
from jetray.workflows.study.sample_description import add_sample_descriptions
from tests.compatibility.archive import FIXTURE_DIRECTORY, extract_archive
from tests.compatibility.helpers import read_results
from tests.workflows.in_process import run_stages_in_process
from tests.workflows.study.tokenising import tokenise_sources


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """A run of jetray 0.1.0, which has neither a limit nor a recorded data set."""
    root_directory = tmp_path_factory.mktemp("release") / "fixture"
    extract_archive(FIXTURE_DIRECTORY / "jetray-0.1.0.tar.xz", root_directory)
    return root_directory / "run"


def describe_sample(config, stages):
    plot_data = {"tasks": {"top": {}}}
    add_sample_descriptions(plot_data, config, stages)
    return plot_data["tasks"]["top"]["sample"]


def read_source_test_scores(run_directory):
    stage = load_finished_study(Directory(run_directory))[1]["scores"][1]
    paths = [artifact.uri for artifact in stage.list_artifacts(split="test")]
    return pq.read_table(paths, columns=["pt", "mass"]).to_pandas()


def write_jet_file(path, *scalar_names):
    columns = {f"part_{name}": [[300.0, 200.0]] for name in ("px", "py", "pz", "energy")}
    path.parent.mkdir(exist_ok=True)
    ak.to_parquet(ak.Array(columns | {name: [1] for name in scalar_names}), path)


def test_plot_roc_draws_released_run_in_subfigure(run_directory):
    figure = Figure()
    left, right = figure.subfigures(1, 1).subplots(1, 2)
    assert jetray.plot_roc(run_directory, "TTBar", origin="synthetic", ax=left) is figure
    jetray.plot_roc(str(run_directory), "top", sample="Mine", radius=0.4, ax=right)

    task = read_results(run_directory)["tasks"]["top"]
    assert f"mass (yours), AUC {task['taggers']['mass']['auc']:.3f}" in [
        text.get_text() for text in left.get_legend().get_texts()
    ]
    name, selection = (text.get_text() for text in left.texts)
    assert name == "Modelled on: sources"
    assert "R =" not in selection
    assert selection.endswith(f"< {read_source_test_scores(run_directory).pt.max():.0f} GeV")
    name, selection = (text.get_text() for text in right.texts)
    assert name == "Mine"
    assert selection.startswith("R = 0.4, ")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"signal": "qcd"}, "has no signal 'qcd'.*top"),
        ({"origin": "both"}, "origin cannot be 'both'"),
        ({"radius": 0}, "radius must be a positive number"),
        ({"radius": "0.8"}, "radius must be a positive number"),
        ({"sample": "a\nb"}, "sample must be one line"),
        ({"ax": Figure()}, "ax must be one matplotlib Axes, not Figure"),
        ({"run_directory": FIXTURE_DIRECTORY}, "holds no finished study"),
    ],
)
def test_plot_roc_rejects_invalid_arguments(run_directory, arguments, message):
    with pytest.raises(jetray.JetrayError, match=message):
        jetray.plot_roc(**{"run_directory": run_directory, "signal": "top"} | arguments)


def test_study_figures_have_roc_for_each_origin_and_accept_axes(run_directory):
    results, plot_data = gather_results(*load_finished_study(Directory(run_directory)))
    figures_by_name = plot_study_figures(results, plot_data)
    assert list(figures_by_name)[:3] == ["roc-top", "roc-synthetic-top", "llr"]
    task = results["tasks"]["top"]
    *_, synthetic_ax, source_ax = figures_by_name["build-up"].axes
    for origin, ax in (("synthetic", synthetic_ax), ("source", source_ax)):
        assert ax.get_title() == f"top against QCD, {origin} jets"
        assert list(ax.lines[0].get_ydata()) == task["information"][origin]["build_up"]["auc"]

    for plot, arguments, panel_count in (
        (figures.plot_llr_distributions, [plot_data["tasks"]], 2),
        (figures.plot_learning_curves, [dict(zip("ab", plot_data["histories"], strict=False))], 2),
        (figures.plot_observables, ["top", plot_data["shapes"]["top"]], 6),
        (figures.plot_emd_distributions, [plot_data["emd"]], 4),
        (control_figures.plot_convergence, [results["tasks"]], 2),
        (control_figures.plot_build_up, [results["tasks"]], 4),
    ):
        figure = Figure()
        axes = figure.subplots(panel_count // 2, 2, sharey=True)
        assert plot(*arguments, axes=axes) is figure
        assert all(ax.has_data() for ax in figure.axes)
        assert not figure.legends
    with pytest.raises(jetray.JetrayError, match="must have 2 matplotlib Axes, not 4"):
        control_figures.plot_convergence(results["tasks"], axes=axes)


def test_sample_description_follows_clustering_windows_and_truth(run_directory):
    config, stages = load_finished_study(Directory(run_directory))
    clustering = ReadOptions(jets="kt", radius=0.6, min_pt=20)
    windows = replace(config.analysis, min_pt=100, max_mass=80)
    sample = describe_sample(replace(config, read=clustering, analysis=windows), stages)
    jets = read_source_test_scores(run_directory)
    expected_range = 100, round(jets.pt[jets.mass < 80].max())
    assert sample == ("sources", "kt", 0.6, expected_range, True)

    closure = replace(
        config.data, files=(), truth="analytic", train_jets=9, val_jets=9, test_jets=9
    )
    controls = replace(config.controls, unbinned=False)
    sample = describe_sample(replace(config, data=closure, controls=controls), stages)
    assert sample[:3] == ("Closure test: analytic", None, None)


def test_sample_description_has_simulation_and_unbinned_test_pt(
    run_directory, tmp_path, monkeypatch
):
    run_stages_in_process(monkeypatch)
    other_classes = shutil.ignore_patterns("HToGG*", "WToQQ*", "ZToQQ*")
    shutil.copytree(jetray.BUNDLED_SAMPLE, tmp_path / "data", ignore=other_classes)
    config, stages = load_finished_study(Directory(run_directory))
    stages["tokens"] = [tokenise_sources(tmp_path)]

    pt = jetray.read(tmp_path / "data/test_20M").pt
    expected = SIMULATION.name, "antikt", JET_RADIUS, (round(pt.min()), round(pt.max())), False
    assert describe_sample(config, stages) == expected


@pytest.mark.parametrize(
    ("columns_per_file", "expected"),
    [
        ([[]], (None, None)),
        ([["jet_label"]], (None, None)),
        ([["aux_truth_match"]], ("JetClass format", 0.8)),
        ([["aux_truth_match"], []], (None, None)),
        ([["aux_truth_match"], ["jet_label", "aux_genpart_isQcdParton"]], (None, 0.8)),
    ],
)
def test_identify_data_set_states_only_what_all_files_establish(
    tmp_path, columns_per_file, expected
):
    for index, names in enumerate(columns_per_file):
        write_jet_file(tmp_path / f"{index}.parquet", *names)
    assert identify_data_set(find_files(tmp_path), ReadOptions()) == expected


@pytest.mark.parametrize("record", [None, "", "[]", '{"format_version": 1, "classes": 3}'])
def test_identify_data_set_ignores_record_of_other_files(tmp_path, record):
    write_jet_file(tmp_path / "test_20M/HToBB_100.parquet")
    shutil.copy(jetray.BUNDLED_SAMPLE / "simulation.json", tmp_path)  # lacks the class hbb
    if record is not None:
        (tmp_path / "simulation.json").write_text(record)
    assert identify_data_set(find_files(tmp_path), ReadOptions()) == (None, None)
    assert {path.name for path in tmp_path.iterdir()} == {"test_20M", "simulation.json"}


def test_find_files_excludes_curves_of_run_directory(tmp_path):
    for name in ("jets.parquet", "curves.parquet", "curves.backup-1.parquet", "run.json"):
        (tmp_path / name).touch()
    assert [file.uri for file in find_files(tmp_path)] == [str(tmp_path / "jets.parquet")]


def test_sample_name_omits_url_credentials(run_directory):
    config, _ = load_finished_study(Directory(run_directory))
    settings = {"files": [{"uri": "https://me:secret@example.org/a.root"}]}
    stage = SimpleNamespace(summary={}, manifest={"recipe": {"settings": settings}})
    assert sample_description._get_data_set(config, stage).name == "example.org"
