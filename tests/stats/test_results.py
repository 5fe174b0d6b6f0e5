"""The TypedDicts of results.json, against released files and against freshly computed records."""

import copy
import json

import numpy as np
import pytest
from pydantic import ValidationError

from jetray.stats import information, tagging, transfer
from jetray.stats.plot_data import RejectionCurve
from jetray.stats.results import (
    Calibration,
    ClosureResults,
    Entropy,
    SampleInformation,
    SourceBound,
    StudyResults,
    TaskCurves,
    get_interval,
    get_value,
    is_lower_bound,
)
from jetray.stats.roc import Roc
from jetray.stats.scaling.results import SweepResults
from tests.compatibility.archive import FIXTURE_DIRECTORY, extract_archive
from tests.stats.validation import assert_matches_type

ARCHIVE_PATHS = sorted(FIXTURE_DIRECTORY.glob("jetray-*.tar.xz"))


@pytest.fixture(scope="module", params=ARCHIVE_PATHS, ids=lambda path: path.name)
def run_directory(request, tmp_path_factory):
    root_directory = tmp_path_factory.mktemp("release")
    extract_archive(request.param, root_directory)
    return root_directory / "run"


@pytest.fixture(scope="module")
def study_results(run_directory):
    return json.loads((run_directory / "results.json").read_text())


def test_study_results_type_matches_released_file(study_results):
    assert_matches_type(study_results, StudyResults)


def test_sweep_results_type_matches_released_file(run_directory):
    results = json.loads((run_directory / "sweeps/variants/results.json").read_text())
    assert_matches_type(results, SweepResults)


@pytest.mark.parametrize(("key", "value"), [("undeclared", 1), ("auc", "0.9")])
def test_assert_matches_type_rejects_nested_mismatch(study_results, key, value):
    results = copy.deepcopy(study_results)
    results["tasks"]["top"]["classifier"][key] = value
    with pytest.raises(ValidationError, match=key):
        assert_matches_type(results, StudyResults)


@pytest.mark.parametrize("jet_count", [3, 500], ids=["bounds", "intervals"])
def test_statistics_return_their_declared_types(jet_count):
    llr = Roc(*np.random.default_rng(0).normal([[0.5], [-0.5]], 1, (2, jet_count)))
    rocs = {"llr_on_source": llr}
    points = tagging.WORKING_POINTS
    curves = tagging.measure_task(llr, llr, rocs)
    assert_matches_type(curves, TaskCurves)
    assert_matches_type(tagging.measure_closure(llr, llr, curves, points), ClosureResults)
    assert_matches_type(tagging.compute_rejection_curve(llr.compute_rejection), RejectionCurve)
    assert_matches_type(transfer.fit_calibration(llr), Calibration)
    assert_matches_type(transfer.compute_lower_bound(rocs, rocs, points), SourceBound)
    assert_matches_type(information.compute_entropy(llr.signal, np.ones(jet_count)), Entropy)
    sample = information.compute_divergences(llr) | information.compute_build_up({1: llr})
    assert_matches_type(sample, SampleInformation)


def test_accessors_read_additional_working_point():
    roc = Roc(np.arange(100.0) + 50, np.arange(100.0))
    curve = tagging.summarise_roc(roc, tagging.name_working_points([0.7]))
    expected = roc.compute_rejection(0.7)
    assert get_value(curve, "r70") == expected.value == 5
    assert get_interval(curve, "r70") == expected.interval
    assert get_interval(curve, "r90") == [None, None]
    assert not is_lower_bound(curve, "r70")
    assert is_lower_bound(curve, "r30")
