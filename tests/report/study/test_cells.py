import numpy as np
import pytest

from jetray.report.formatting import format_number
from jetray.report.study import cells


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (1, "1.00"),
        (99.96, "100"),
        (2843.4, "2,843"),
        (3.2e9, "3.20e+09"),
        (0, "0.00"),
        (-0.0123, "-0.0123"),
    ],
)
def test_format_number_keeps_three_significant_digits(value, expected):
    assert format_number(value) == expected


@pytest.mark.parametrize(
    ("key", "value", "interval", "expected"),
    [
        ("auc", 0.999991, [0.99998, 0.999996], ("0.999991", "[0.999980, 0.999996]")),
        ("auc", 0.5123, [0.4511, 0.5741], ("0.51", "[0.45, 0.57]")),
        ("auc", -0.00002, [-0.0061, 0.0058], ("0.000", "[-0.006, 0.006]")),
        ("auc", 0.4812, [0.5, 0.5], ("0.481", "[0.500, 0.500]")),
        ("r50", 45.71, [42.66, 48.93], ("45.7", "[42.7, 48.9]")),
        ("r50", 2843.4, [1712.3, 4688.8], ("2800", "[1700, 4700]")),
        ("r50", 267.2, [95.3, 12004.0], ("270", "[95, 12000]")),
        ("r50", 3.214e9, [2.91e9, 3.55e9], ("3.21e+09", "[2.91e+09, 3.55e+09]")),
        ("r50", 267.2, [267.2, None], ("> 260", "")),
        ("r50", None, [None, 8.01], ("< 8.1", "")),
        ("r50", None, [None, None], ("too few jets", "")),
    ],
)
def test_format_metric_matches_digits_to_interval(key, value, interval, expected):
    assert cells.format_metric({key: value, f"{key}_interval": interval}, key) == expected


def test_format_rejection_rounds_by_a_small_fraction_of_the_interval():
    generator = np.random.default_rng(0)
    for value, factor in zip(
        *10 ** generator.uniform([[0], [1e-3]], [[12], [1]], (2, 500)), strict=True
    ):
        low, high = value / factor, value * factor
        cell = cells.format_rejection({"r50": value, "r50_interval": [low, high]}, "r50")
        actual = [float(text) for text in (cell.value, *cell.interval.strip("[]").split(","))]
        assert actual == pytest.approx([value, low, high], abs=0.05 * (high - low))
        assert actual == pytest.approx([value, low, high], rel=0.05)


def test_format_lower_bound_never_rounds_up():
    generator = np.random.default_rng(0)
    bounds = [("auc", 1 - 10**exponent) for exponent in generator.uniform(-7, -0.3, 200)]
    bounds += [("r50", 10**exponent) for exponent in generator.uniform(0, 12, 200)]
    for key, bound in bounds:
        actual = float(cells.format_lower_bound({key: bound}, key).value.removeprefix("at least "))
        tolerance = 0.1 * (1 - bound if key == "auc" else bound)
        assert bound - tolerance <= actual <= bound
