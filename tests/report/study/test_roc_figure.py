import io
from copy import deepcopy

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.stats import norm

from jetray.report.study.roc_figure import plot_task_roc
from tests.report.browser import UNSAFE_LABELS
from tests.report.study.gaussian_study import SAMPLE, build_study

STUDY = build_study()


@pytest.fixture
def study():
    return deepcopy(STUDY)


def draw_task(study, origin="source"):
    ax = Figure(figsize=(5, 5)).add_subplot()
    plot_task_roc(*study, "top", origin, ax)
    return ax


def list_legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("origin", "expected_separations"),
    [
        (
            "source",
            {"truth": 2.4, "classifier": 2, "density LLR": 1.7, "jet mass": 1, "ParT": 2.3},
        ),
        ("synthetic", {"optimum": 2.5, "classifier": 2.2, "ParT": 1.9}),
    ],
)
def test_plot_task_roc_draws_closed_form_curves_of_one_origin(study, origin, expected_separations):
    ax = draw_task(study, origin)
    lines = {line.get_label(): line for line in ax.lines if not line.get_label().startswith("_")}
    extra_labels = ["limit", "limit (yours)"] if origin == "source" else ["optimum, reweighted"]
    assert lines.keys() == {*expected_separations, *extra_labels}
    aucs = dict(text.split(", AUC ") for text in list_legend_texts(ax) if ", AUC " in text)
    for label, separation in expected_separations.items():
        rejection = np.interp(0.8, *lines[label].get_data())
        assert norm.isf(1 / rejection) + norm.ppf(0.8) == pytest.approx(separation, abs=0.07)
        assert float(aucs[label]) == pytest.approx(norm.cdf(separation / 2**0.5), abs=0.01)


def test_plot_task_roc_draws_limit_with_intervals_and_arrow_for_bound(study):
    ax = draw_task(study)
    assert list_legend_texts(ax)[0] == "limit, AUC 0.955 [0.941, 0.968]"
    black_lines = [line.get_xydata().tolist() for line in ax.lines if line.get_color() == "black"]
    assert black_lines[:3] == [
        [[0.5, 120], [0.3, 560], [0.125, 1500]],
        [[0.5, 80], [0.5, 190]],
        [[0.3, 300], [0.3, 1100]],
    ]
    assert [text.xy for text in ax.texts if text.arrow_patch] == [(0.125, 1500)]

    study[0]["tasks"]["top"]["limit"] |= {"auc_is_bound": True, "auc_interval": [0.955, None]}
    assert list_legend_texts(draw_task(study))[0] == "limit, AUC ≥ 0.955"


def test_plot_task_roc_gives_tagger_same_style_for_both_origins(study):
    source, synthetic = (
        {line.get_label(): line.get_color() for line in draw_task(study, origin).lines}
        for origin in ("source", "synthetic")
    )
    assert source["ParT"] == synthetic["ParT"] != source["limit"]


def test_plot_task_roc_omits_reweighted_curve_that_results_do_not_use(study):
    study[0]["tasks"]["top"]["optimum"] |= {"r50_is_reweighted": False, "r30_is_reweighted": False}
    assert "optimum, reweighted" not in list_legend_texts(draw_task(study, "synthetic"))


def test_plot_task_roc_describes_only_known_selection(study):
    def list_lines():
        texts = (text.get_text() for text in draw_task(study).texts if text.get_text())
        return [text.replace(r"$\mathdefault{", "").replace("}$", "") for text in texts]

    assert list_lines() == ["My jets", "anti-k_T R = 0.8, 500 < p_T < 1000 GeV"]
    results, plot_data = study
    results["analysis"]["max_mass"] = 90
    unknown = SAMPLE._replace(algorithm=None, radius=None, is_pt_binned=True)
    plot_data["tasks"]["top"]["sample"] = unknown
    assert list_lines()[1:] == ["500 < binned p_T < 1000 GeV", "binned mass < 90 GeV"]


@pytest.mark.parametrize("tagger_count", [0, 12])
def test_plot_task_roc_keeps_curves_clear_of_text(study, tagger_count):
    task = study[1]["tasks"]["top"]
    for index in range(tagger_count):
        task["results"]["taggers"][f"t{index}"] = task["results"]["taggers"]["ParT"]
        task["tagger_curves"][f"t{index}.on_source"] = task["tagger_curves"]["ParT.on_source"]
    figure = plot_task_roc(*study, "top", "source")
    (ax,) = figure.axes
    points = ax.transData.transform(np.concatenate([line.get_xydata() for line in ax.lines]))
    assert ax.bbox.count_contains(points) == len(points)
    for artist in (ax.get_legend(), *filter(lambda text: text.get_text(), ax.texts)):
        box = artist.get_window_extent()
        assert box.count_contains(points) == 0
        assert ax.bbox.count_contains(box.corners()) == 4


def test_plot_task_roc_keeps_style_outside_context_and_leaves_rc_params(study):
    study[1]["tasks"]["top"]["sample"] = SAMPLE._replace(name=UNSAFE_LABELS[1])
    with matplotlib.rc_context({"font.size": 30, "axes.grid": True}):
        expected_params = dict(matplotlib.rcParams)
        figure = plot_task_roc(*study, "top", "source")
        assert dict(matplotlib.rcParams) == expected_params
        buffer = io.BytesIO()
        figure.savefig(buffer, format="pdf")  # invalid mathtext would raise
    assert figure.get_figwidth() == 3.4
    assert b"FiraSans" in buffer.getvalue()
    (ax,) = figure.axes
    for tick in (*ax.xaxis.get_major_ticks(), *ax.yaxis.get_minor_ticks()):
        assert tick.get_tickdir() == "in"
        assert tick.tick2line.get_visible()
        assert not tick.gridline.get_visible()
        assert 7 < tick.label1.get_fontsize() < 9
