"""The numbers in results.json and in the tables, against independent calculations."""

from itertools import pairwise

import numpy as np
import pytest

import jetray
from jetray.data.simulation import simulate_jets
from tests.geometry.oracle import compute_pot_emd
from tests.report.browser import UNSAFE_LABELS
from tests.workflows.explore.helpers import (
    ANOMALOUS_INDEX,
    EMPTY_INDEX,
    JET_COUNT,
    OUTSIDE_RADIUS_INDEX,
    make_jets,
    read_columns,
    read_results,
    write_jets,
)

UNUSABLE_INDICES = [EMPTY_INDEX, OUTSIDE_RADIUS_INDEX]
USABLE_INDICES = np.delete(np.arange(JET_COUNT), UNUSABLE_INDICES)


@pytest.mark.ray
def test_explore_lists_and_counts_every_jet(exploration_directory, source_path):
    jets = jetray.read(source_path)
    actual = read_columns(exploration_directory)
    for name in ("id", "entry", "label", "weight"):
        assert actual[name].tolist() == jets.columns[name].tolist()
    assert set(actual["file"]) == {str(source_path)}
    for name in ("anomaly_0.5", "anomaly_1", "anomaly_2"):
        assert np.flatnonzero(np.isnan(actual[name])).tolist() == UNUSABLE_INDICES

    actual_counts = read_results(exploration_directory)["jets"]
    expected_counts = {"empty": 1, "emptied": 1, "weightless": 1}
    expected_counts |= {"read": JET_COUNT, "counted": JET_COUNT - 3}
    assert actual_counts.items() >= expected_counts.items()
    assert len(actual_counts["classes"]) == 190
    html = (exploration_directory / "report.html").read_text()
    for fragment in ("1 had no constituents", "100 jets drawn at random", "30 landmarks"):
        assert fragment in html


@pytest.mark.ray
def test_histogram_and_subsample_use_weights(exploration_directory, source_path):
    jets = jetray.read(source_path)[USABLE_INDICES]
    histogram = read_results(exploration_directory)["histogram"]
    bin_weights, _ = np.histogram(jets.mass, histogram["edges"], weights=jets.weight)
    assert histogram["shares"] == pytest.approx(bin_weights / jets.weight.sum())
    for (low, high), medoids, jet_count in zip(
        pairwise(histogram["edges"]), histogram["medoids"], histogram["counts"], strict=True
    ):
        assert len(medoids) == min(4, jet_count)
        assert all(low <= jets.mass[jets.id == medoid["id"]] <= high for medoid in medoids)

    map_columns = read_columns(exploration_directory, "map.parquet")
    wide_fraction = np.average(map_columns["entry"] % 4 == 0, weights=map_columns["stands_for"])
    assert wide_fraction == pytest.approx(0.75, abs=0.15)


@pytest.mark.ray
def test_anomaly_scores_estimate_weighted_mean_emd(exploration_directory, source_path):
    jets = jetray.read(source_path)[USABLE_INDICES]
    matrix = jetray.emds(jetray.prepare(jets, radius=0.5, total=400), R=0.5)
    expected = np.average(matrix, 1, jets.weight * (1 - np.eye(len(jets))))
    all_scores = read_columns(exploration_directory)["anomaly_1"]
    actual = all_scores[USABLE_INDICES]
    # Distances have a relative standard deviation of a third, and the reference has 60 jets.
    assert np.sqrt(np.mean((actual / expected - 1) ** 2)) < 2 * 0.33 / np.sqrt(60)

    summary = read_results(exploration_directory)["anomaly"][1]
    ranked_entries = np.argsort(all_scores)[: len(jets)]
    assert [jet["entry"] for jet in summary["typical"]] == ranked_entries[:10].tolist()
    assert [jet["entry"] for jet in summary["anomalous"]] == ranked_entries[::-1][:10].tolist()
    assert summary["anomalous"][0]["entry"] == ANOMALOUS_INDEX
    assert summary["mean"] == pytest.approx(np.average(actual, weights=jets.weight))
    is_in_class = jets.label == UNSAFE_LABELS[0]
    expected_class_mean = np.average(actual[is_in_class], weights=jets.weight[is_in_class])
    assert summary["class_means"][UNSAFE_LABELS[0]] == pytest.approx(expected_class_mean)


def test_explore_solves_small_set_exactly(without_figures, output_directory, tmp_path):
    weights = np.random.default_rng(0).lognormal(0, 1, 47)
    labels = ["a"] * 30 + ["b"] * 17
    path = write_jets(tmp_path / "jets.parquet", make_jets(47), weight=weights, label=labels)
    results = jetray.explore(path, output_directory, changes=["emd.R=0.4", "map.colours=pt"])

    jets = jetray.prepare(jetray.read(path))
    pt = results["space"]["pt"]
    expected_pt = np.average([jet[:, 0].sum() for jet in jets], weights=weights)
    assert pt == pytest.approx(expected_pt, abs=0.5)

    matrix = pt * np.array([[compute_pot_emd(a, b, norm=True, R=0.4) for a in jets] for b in jets])
    for order in (0.5, 1, 2):
        expected = np.average(matrix**order, 1, weights * (1 - np.eye(47))) ** (1 / order)
        actual = read_columns(output_directory)[f"anomaly_{order}"]
        assert actual == pytest.approx(expected, rel=1e-5)

    medoid_entries = [jet["entry"] for jet in results["medoids"]["jets"]]
    assert len(medoid_entries) == 3
    expected_cost = np.average(matrix[medoid_entries].min(0), weights=weights)
    assert results["medoids"]["cost"] == pytest.approx(expected_cost, rel=1e-5)

    curves = results["dimension"]
    for curve, jet_count in ((curves["all"], 47), (curves["classes"]["a"], 30)):
        distances = matrix[:jet_count, :jet_count]
        pair_weights = np.triu(np.outer(weights, weights), 1)[:jet_count, :jet_count]
        lower_sums, upper_sums = (
            np.array([pair_weights[distances < scale * factor].sum() for scale in curve["scales"]])
            for factor in (10**-0.05, 10**0.05)
        )
        assert curve["dimensions"] == pytest.approx(10 * np.log10(upper_sums / lower_sums))


@pytest.mark.parametrize(
    ("jet_count", "overrides", "expected"),
    [(2, [], 1), (100, [], 5), (30, ["map.medoids=25"], 25), (5, ["map.medoids=25"], 5)],
)
def test_medoid_count_follows_jet_count_unless_set(
    jet_count, overrides, expected, without_figures, output_directory, tmp_path
):
    path = write_jets(tmp_path / "jets.parquet", make_jets(jet_count))
    results = jetray.explore(path, output_directory, changes=["map.colours=pt", *overrides])
    assert len(results["medoids"]["jets"]) == expected


def test_explore_keeps_positions_without_centring(without_figures, output_directory, tmp_path):
    jets = [np.array([[50, rapidity, 0]]) for rapidity in (0, 0.1, 0.4)]
    path = write_jets(tmp_path / "jets.parquet", jets)
    overrides = ["prepare.centre=false", "emd.R=1", "map.colours=pt"]
    jetray.explore(path, output_directory, changes=overrides)
    assert read_columns(output_directory)["anomaly_1"] == pytest.approx([12.5, 10, 17.5], rel=1e-5)


@pytest.mark.parametrize("measure", ["euclidean", "spherical"])
def test_explore_does_not_centre_whole_events(measure, in_process, output_directory, tmp_path):
    events = [
        np.array([[50, y, phi], [50, -y, phi - np.pi]]) for y, phi in ((0, 1), (1, 1), (1, 2))
    ]
    path = write_jets(tmp_path / "events.parquet", events)
    overrides = [f"emd.measure={measure}", "prepare.rescale=false"]
    overrides += ["histogram.observable=mass", "map.colours=mass"]
    results = jetray.explore(path, output_directory, changes=overrides)
    expected = jetray.emds(events, measure=measure).sum(1) / 2
    assert read_columns(output_directory)["anomaly_1"] == pytest.approx(expected, rel=1e-5)
    assert results["dimension"]["leading_log"] == {}
    assert "The space of 3 events" in (output_directory / "report.html").read_text()


def test_correlation_dimension_is_higher_for_gluons_than_quarks():
    pytest.importorskip("pythia8mc")

    def compute_dimension(class_name):
        jets = jetray.prepare(simulate_jets(class_name, 150, 0), total=600)
        return jetray.correlation_dimension(jetray.emds(jets, R=0.8), [25, 50])

    quark = compute_dimension("quark")
    gluon = compute_dimension("gluon")
    assert gluon.dimensions - quark.dimensions > 2 * np.hypot(gluon.errors, quark.errors)
