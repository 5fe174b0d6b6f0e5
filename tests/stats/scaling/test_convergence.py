import pytest

from jetray.stats.scaling.convergence import TrialPoint, check_optimum_convergence


@pytest.mark.parametrize(
    ("small_model_auc", "small_data_auc", "source_auc", "error", "expected_code", "expected_text"),
    [
        (0.901, 0.899, 0.9, 0.002, "settled", "no longer moves"),
        (0.9, 0.95, 0.9, 0.002, "moving", "3.0× in jets moved it by -0.0500"),
        (0.85, 0.9, 0.9, 0.002, "moving", "4.0× in parameters moved it by +0.0500"),
        (0.9, 0.9, 0.85, 0.002, "moving", "reaches 0.8500 on source jets"),
        (0.9, 0.9, 0.9, 0.05, "unknown", "too few test jets"),
        (None, 0.9, 0.9, 0.002, "unknown", "parameters"),
    ],
)
def test_check_optimum_convergence_reports_code_and_reason(
    small_model_auc, small_data_auc, source_auc, error, expected_code, expected_text
):
    def make_point(size, optimum_auc):
        optimum, llr_on_source = (
            {"auc": auc, "auc_interval": [auc - error, auc + error]}
            for auc in (optimum_auc, source_auc)
        )
        return TrialPoint(size, optimum, llr_on_source)

    points = [
        make_point((400, 30), 0.9),
        make_point((390, 30), 0.9),  # too close to the largest trial to show a drift
        make_point((400, 10), small_data_auc),
    ]
    if small_model_auc is not None:
        points.append(make_point((100, 30), small_model_auc))
    actual = check_optimum_convergence(points)
    assert actual["code"] == expected_code
    assert expected_text in actual["sentence"]
