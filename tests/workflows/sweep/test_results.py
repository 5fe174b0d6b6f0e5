"""A sweep's results, table and report, from simulated measurements with a known scaling law."""

import io
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.special import ndtr

from jetray.report.sweep.limit_figures import plot_limit_series
from jetray.report.sweep.page import render_sweep_report
from jetray.report.sweep.rows import build_rows, to_parquet
from jetray.report.sweep.table import build_summary_table, list_findings
from jetray.stats.roc import Roc
from jetray.stats.scaling.losses import compute_mean_loss
from jetray.stats.scaling.results import SweepResults
from jetray.stats.tagging import WORKING_POINTS, measure_task
from jetray.stats.transfer import compute_lower_bound
from jetray.workflows.sweep.loader import load_sweep
from jetray.workflows.sweep.results import gather_sweep_results
from tests.compatibility.archive import FIRST_ARCHIVE_PATH, extract_archive
from tests.compatibility.helpers import read_results
from tests.stats.validation import assert_matches_type

GRID_NAME = "<b>$\\big$"  # markup in both HTML and matplotlib
CONFIG = f"""
data.signals: top
sweep:
  - name: '{GRID_NAME}'
    measure: optimum
    axes:
      density.network.width: [16, 32, 64, 128]
      data.train_jets: [1000, 3000, 9000]
      density.mode: [shared, per_class]
      seed: [0, 1]
  - name: gap
    measure: gap
    axes:
      data.train_jets: 9000
      classifier.network.width: [16, 32, 64]
      synthetic.train_jets: [1000, 3000, 9000]
"""
BETA_BY_MODE = {"shared": 0.3, "per_class": 0.6}
JET_NOISE = np.random.default_rng(0).normal(size=5000)  # common to the losses of all trials
# No background jet passes this score's cuts, so its rejections are bounds and have no ratios.
ROC = Roc(JET_NOISE[:50] + 3, JET_NOISE[50:100])
CURVES = measure_task(ROC, ROC, {"llr_on_source": ROC})
LIMIT_CONFIG = f"""
data.signals: top
sweep:
  name: '{GRID_NAME}'
  axes:
    density.network.width: [16, 32]
    data.train_jets: [100, 1000, 3000, 9000]
    binning.pt_edges: [20, 40]
    seed: [0, 1]
"""
TRUE_SEPARATIONS = {20: 3.5, 40: 3.7}  # by `binning.pt_edges`


def simulate_limit(study):
    """Return a task's keys of the measure `limit`. Its bias falls with the jets and the width."""
    rocs = {"llr_on_source": ROC}
    bound = compute_lower_bound(rocs, rocs, WORKING_POINTS) | {"auc": 0.9}
    bias = 10 / study.data.train_jets**0.5 + (32 - study.density.network.width) / 50
    separation = TRUE_SEPARATIONS[study.binning.pt_edges] - bias
    auc, *interval = ndtr((separation + np.array([0, -0.05, 0.05])) / 2**0.5).tolist()
    is_bound = study.data.train_jets <= 100
    if is_bound:
        auc, interval = bound["auc"], [bound["auc"], None]
    limit = CURVES["optimum"]["counted"] | {"auc": auc, "auc_interval": interval}
    gap = {"auc": auc - CURVES["llr_on_source"]["auc"], "auc_interval": [-1.0, 1.0]}
    return {
        "limit": limit | {"auc_is_bound": is_bound},
        "source_bound": bound,
        "llr_on_source": CURVES["llr_on_source"] | {"to_limit": gap},
    }


def make_trial_state(trial):
    """Return a stub of the `TrialState` of a finished trial."""
    study = trial.study
    generator = np.random.default_rng(int(trial.id, 16))
    sizes = {
        "densities": (study.density.network.width**2, study.data.train_jets),
        "classifiers": (study.classifier.network.width**2, study.synthetic.train_jets),
        "source_classifiers": (study.classifier.network.width**2, study.data.train_jets),
    }
    density_settings = [study.density.mode, study.seed, sizes["densities"]]

    def list_training_specs(step):
        parameter_count, jet_count = sizes[step.name]
        stage = SimpleNamespace(
            name=str([*density_settings, sizes[step.name], step.name]),
            summary={"parameters": parameter_count, "jets": 2 * jet_count},
        )
        spec = SimpleNamespace(
            stage=stage,
            training_config=study.density.training,
            model_config=SimpleNamespace(classes=study.data.classes),
        )
        return [spec]

    def simulate_loss(step_name, beta):
        parameter_count, jet_count = sizes[step_name]
        loss = 10 + 30 / parameter_count**0.4 + 50 / jet_count**beta + generator.normal(0, 0.003)
        return compute_mean_loss([loss + JET_NOISE]) | {"constituents": 39}

    task = {name: CURVES[name] for name in ("optimum", "llr_on_source")}
    losses = {"density": {"all": simulate_loss("densities", BETA_BY_MODE[study.density.mode])}}
    if "gap" in trial.measures:
        losses["classifier"] = {"top": simulate_loss("classifiers", 0.5) | {"floor": 9.0}}
        task |= {name: CURVES[name] for name in ("classifier", "gap")}
    if "limit" in trial.measures:
        losses["source_classifier"] = {"top": simulate_loss("source_classifiers", 0.5)}
        task |= simulate_limit(study)
    measurements = {"tasks": {"top": task}, "controls": {}, "losses": losses}
    return SimpleNamespace(
        trial=trial,
        error_message=None,
        list_training_specs=list_training_specs,
        read_results=lambda: measurements,
    )


def simulate_results(sweep):
    return gather_sweep_results(sweep, [make_trial_state(trial) for trial in sweep.trials])


def load_sweep_from_text(text, directory):
    path = directory / "sweep.yaml"
    path.write_text(text)
    return load_sweep(str(path))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    results = simulate_results(load_sweep_from_text(CONFIG, tmp_path_factory.mktemp("sweep")))
    return results | {"findings": list_findings(results)}


@pytest.fixture(scope="module")
def limit_results(tmp_path_factory):
    results = simulate_results(load_sweep_from_text(LIMIT_CONFIG, tmp_path_factory.mktemp("limit")))
    return results | {"findings": list_findings(results)}


def test_gather_sweep_results_extrapolates_limit_of_largest_networks(limit_results):
    assert_matches_type(limit_results, SweepResults)
    all_series = limit_results["limit_series"]
    for series, (edge_count, separation) in zip(all_series, TRUE_SEPARATIONS.items(), strict=True):
        assert series["name"] == f"{GRID_NAME} binning.pt_edges={edge_count}"
        extrapolation = series["extrapolations"]["top"]
        assert extrapolation["auc"]["value"] == pytest.approx(ndtr(separation / 2**0.5))
        assert extrapolation["jets"] == [1000, 3000, 9000]
    assert "The limit's AUC at infinite data is 0.993" in limit_results["findings"][0]


def test_plot_limit_series_draws_each_size_at_largest_other_size(limit_results):
    series = limit_results["limit_series"][0]
    jets_axes, size_axes = plot_limit_series(build_rows(limit_results), series).axes
    expected_points = {
        jets_axes: [(count, 3.5 - 10 / count**0.5) for count in (1000, 3000, 9000)],
        size_axes: [
            (width**2, 3.5 - 10 / 9000**0.5 - bias) for width, bias in ((16, 0.32), (32, 0))
        ],
    }
    for axes, points in expected_points.items():
        containers = {container.get_label(): container for container in axes.containers}
        assert list(containers) == ["limit", "optimum (synthetic jets)", "best tagger"]
        expected = [(x, ndtr(separation / 2**0.5)) for x, separation in points]
        actual = containers["limit"].lines[0].get_xydata()
        assert actual == pytest.approx(np.repeat(expected, 2, axis=0))  # two seeds
    (bounds,) = (line for line in jets_axes.lines if line.get_label() == "limit, lower bound")
    assert bounds.get_xydata().tolist() == [[100, 0.9]] * 2


def test_sweep_report_shows_limits_and_marks_bounds(limit_results):
    summary = build_summary_table(limit_results)
    index = summary.headings.index("Limit's interval")
    intervals = [cells[index] for (cells,) in summary.rows_by_trial.values()]
    assert intervals.count("lower bound") == 8
    files = render_sweep_report(limit_results | {"series": [], "other_axes": []}, LIMIT_CONFIG)
    assert files.keys() == {"report.html", "figures/limit-1.pdf", "figures/limit-2.pdf"}
    assert "<b>" not in files["report.html"].decode()


def test_sweep_report_renders_released_results(tmp_path):
    extract_archive(FIRST_ARCHIVE_PATH, tmp_path)
    results = read_results(tmp_path / "run/sweeps/variants")
    assert results["trials"][0]["name"] in render_sweep_report(results, "")["report.html"].decode()
    assert "limit_auc" not in pq.read_table(io.BytesIO(to_parquet(results))).column_names


def test_gather_sweep_results_returns_declared_type(results):
    assert_matches_type(results, SweepResults)


def test_gather_sweep_results_pools_seeds_and_fits_each_series(results):
    fits = {
        (series["network"], series["name"]): next(iter(series["fits"].values()))
        for series in results["series"]
    }
    expected = {
        ("density", f"{GRID_NAME} density.mode={mode}"): (24, beta)
        for mode, beta in BETA_BY_MODE.items()
    }
    expected["classifier", "gap"] = 9, 0.5
    assert fits.keys() == expected.keys()
    for key, (point_count, beta) in expected.items():
        assert fits[key]["points"] == point_count
        assert fits[key]["alpha"]["value"] == pytest.approx(0.4, abs=0.02)
        assert fits[key]["beta"]["value"] == pytest.approx(beta, abs=0.02)


@pytest.mark.parametrize(
    "axes",
    [
        "density.network.width: [16, 32], analysis.min_mass: [0, 100]",
        "density.network.width: [16, 32], data.test_jets: [100, 300]",
        "density: [{mode: shared, network.width: 16}, {mode: shared, network.width: 32}, "
        "{mode: per_class, network.width: 16}, {mode: per_class, network.width: 32}]",
    ],
)
def test_gather_sweep_results_separates_incomparable_losses(axes, tmp_path):
    text = f"data.signals: top\nsweep:\n axes: {{{axes}, data.train_jets: [10, 30, 90]}}"
    results = simulate_results(load_sweep_from_text(text, tmp_path))
    density_series = [series for series in results["series"] if series["network"] == "density"]
    assert [len(series["trials"]) for series in density_series] == [6, 6]
    assert [len(series["trials"]) for series in results["limit_series"]] == [6, 6]


def test_list_findings_names_best_setting_for_each_line():
    sweep = load_sweep(
        "learning_rate", ["data.signals=top", "data.train_jets=9"], ["binning.pt_edges=20,40"]
    )
    findings = list_findings(simulate_results(sweep))
    actual = [text.partition(" is lowest at density.learning_rate=")[0] for text in findings]
    assert actual == [f"The densities' loss (binning.pt_edges={count})" for count in (20, 40)]


def test_to_parquet_writes_typed_row_for_each_trial_and_task(results):
    table = pq.read_table(io.BytesIO(to_parquet(results)))
    assert len(set(table["trial"].to_pylist())) == len(table) == 48 + 9
    assert table["classifier_auc"].null_count == 48
    assert {"null"}.isdisjoint(str(field.type) for field in table.schema)
    first_row = table.to_pylist()[0]
    assert (first_row["density_network_width"], first_row["data_train_jets"]) == (16, 1000)
    assert first_row["density_flops"] == 6 * 16**2 * (8 * 2000) * 40


def test_render_sweep_report_plots_measured_quantities_and_escapes_names(results):
    files = render_sweep_report(results, CONFIG)
    expected_figures = [
        "density-loss",
        "density-optimum",
        "density-llr-on-source",
        "density-gap",
        "classifier-loss",
        "classifier-gap",
        "axis-1",
        "axis-2",
    ]
    assert files.keys() == {"report.html", *(f"figures/{name}.pdf" for name in expected_figures)}
    page = files["report.html"].decode()
    assert page.count("<img") == len(expected_figures)
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
