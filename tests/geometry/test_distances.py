import subprocess
import sys
from itertools import permutations

import numpy as np
import pytest

import jetray
from jetray import emd, emds
from jetray.data.files import BUNDLED_SAMPLE
from jetray.geometry.solver import certified_pot
from tests.geometry.oracle import JET_FACTORIES, compute_costs, compute_pot_emd, make_jet

A, B = np.array([[100.0, 0, 0]]), np.array([[80.0, 0.3, 0]])
METRICS = [
    {"norm": True},
    {"R": 0.4},
    {"R": 0.8, "beta": 2.0},
    {"beta": 0.5, "norm": True},
    {"R": 20.0, "beta": 1.3, "periodic_phi": False},
]


def compute_tolerance(a, b, norm=False, **_):
    return 1e-9 * (1 if norm else max(a[:, 0].sum(), b[:, 0].sum()))


@pytest.mark.parametrize(
    ("a", "b", "options", "expected"),
    [
        (A, B, {"R": 0.5}, 68),
        (A, B, {"R": 0.5, "beta": 2}, 48.8),
        (A, B, {"R": 0.5, "norm": True}, 0.6),
        ([], A, {}, 100),
        (np.empty((0, 3)), [], {}, 0),
        ([[1, 0, 3.1]], [[1, 0, -3.1]], {}, 2 * np.pi - 6.2),
        ([[1, 0, 3.1]], [[1, 0, -3.1]], {"periodic_phi": False}, 6.2),
        ([[1, 0, 0.1]], [[1, 0, 0.3 + 6 * np.pi]], {}, 0.2),
        ([[1, 0, 9]], [[1, 4, 7]], {"gdim": 1}, 4),
        ([[1, 0, 0, 0]], [[1, 1, 2, 2]], {"gdim": 3}, 3),
        ([[5, 0.1, 0], [7, 2, 0]], [[5, 0, 0]], {"mask": True}, 0.5),
        (1e-200 * A, B * [1e-200, 1, 1], {"R": 0.5}, 68e-200),
    ],
)
def test_emd_matches_analytic_values(a, b, options, expected):
    actual = (
        emd(a, b, **options),
        emd(b, a, return_flow=True, **options)[0],
        emds([a], [b], **options)[0, 0],
    )
    assert actual == pytest.approx([expected] * 3, rel=1e-12, abs=0)


@pytest.mark.parametrize("options", METRICS, ids=str)
@pytest.mark.parametrize("jet_type", JET_FACTORIES)
def test_emds_matches_pot_on_degenerate_events(jet_type, options):
    random = np.random.default_rng(0)
    events = [
        JET_FACTORIES[jet_type](random, n)
        for n in (1, 1, 2, 3, 7, 8, 9, 16, 16, 17, 40, 40, 75, 130)
    ]
    matrix = emds(events, **options)
    assert np.array_equal(matrix, emds(events, events, **options))  # bitwise symmetric
    for i, j in zip(*np.triu_indices(len(events)), strict=True):
        a, b = events[i], events[j]
        assert matrix[i, j] == pytest.approx(
            compute_pot_emd(a, b, **options), abs=compute_tolerance(a, b, **options)
        )
        assert emd(a, b, **options) == matrix[i, j]


@pytest.mark.parametrize(
    "node_count", [n + k for n in (40, 64, 128, 192, 256, 320, 512) for k in (-1, 0, 1, 2)] + [2048]
)
@pytest.mark.parametrize("jet_type", ["jet", "equal weights"])
def test_emd_matches_pot_around_kernel_size_thresholds(jet_type, node_count):
    random = np.random.default_rng(node_count)
    for m in (1, 2, node_count // 3, node_count // 2):
        a, b = JET_FACTORIES[jet_type](random, node_count - m), JET_FACTORIES[jet_type](random, m)
        for norm in (True, False):
            assert emd(a, b, norm=norm) == pytest.approx(
                compute_pot_emd(a, b, norm), abs=compute_tolerance(a, b, norm)
            )


def test_emds_matches_pot_on_bundled_jets():
    jets = jetray.prepare(jetray.read(BUNDLED_SAMPLE)[::250], rotate=False, reflect=False)
    matrix, events = emds(jets, R=0.8), list(jets)
    for i, j in zip(*np.triu_indices(len(events), 1), strict=True):
        a, b = events[i], events[j]
        assert matrix[i, j] == pytest.approx(
            compute_pot_emd(a, b, R=0.8), abs=compute_tolerance(a, b)
        )


def test_emd_matches_optimal_assignment_for_equal_weights():
    a, b = (make_jet(np.random.default_rng(seed), 6) * [0, 1, 1] + [1, 0, 0] for seed in (0, 1))
    expected = min(compute_costs(a, b)[range(6), order].sum() for order in permutations(range(6)))
    assert emd(a, b) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("options", [{"norm": True, "R": 0.05}, {"R": 2.0}], ids=str)
def test_emds_satisfies_triangle_inequality(options):
    random = np.random.default_rng(0)
    d = emds([make_jet(random, n) for n in random.integers(1, 30, 40)], **options)
    assert (d[:, None] + d[:, :, None] - d).min() > -1e-9 * d.max()


@pytest.mark.parametrize(("n", "m"), [(5, 9), (30, 4), (400, 300), (600, 20)])
@pytest.mark.parametrize("norm", [True, False])
def test_emd_returns_feasible_flow_with_optimal_cost(n, m, norm):
    random = np.random.default_rng(n)
    a, b = make_jet(random, n), make_jet(random, m)
    a[2, 0] = 0
    value, flow = emd(a, b, R=0.6, norm=norm, return_flow=True)
    p, q = (x[:, 0] / (x[:, 0].sum() if norm else 1) for x in (a, b))
    deficit = 0 if norm else q.sum() - p.sum()
    assert flow.min() >= 0
    assert flow.sum(1) == pytest.approx([*p, deficit] if deficit > 0 else p, abs=1e-8)
    assert flow.sum(0) == pytest.approx([*q, -deficit] if deficit < 0 else q, abs=1e-8)
    assert (flow[:n, :m] * compute_costs(a, b, R=0.6)).sum() + abs(deficit) == pytest.approx(value)
    assert value == pytest.approx(compute_pot_emd(a, b, norm, R=0.6))


@pytest.mark.parametrize("n", [12, 300])
def test_emd_matches_pot_with_spherical_measure(n):
    random = np.random.default_rng(0)
    p, q = random.normal(size=(2, n, 3))
    a, b = (np.column_stack([np.linalg.norm(x, axis=1), x]) for x in (p, q))
    angles = np.arccos((p / a[:, :1]) @ (q / b[:, :1]).T)
    expected = compute_pot_emd(a, b, costs=(angles / 2) ** 1.5)
    hadronic = [
        np.column_stack([np.hypot(x, y), np.arctanh(z / e), np.arctan2(y, x)])
        for e, x, y, z in (a.T, b.T)
    ]
    options = {"R": 2, "beta": 1.5, "measure": "spherical"}
    assert emd(a, b, coords="cartesian", **options) == pytest.approx(expected)
    assert emds(hadronic, **options)[0, 1] == pytest.approx(expected)


def test_emd_with_dists_reproduces_ring_isotropy_of_dijet():
    ring = (np.arange(64) + 0.5) * 2 * np.pi / 64
    dists = np.pi / (np.pi - 2) * (1 - np.cos(np.array([[0], [np.pi]]) - ring))
    assert emd([1, 1], np.ones(64), dists=dists, norm=True) == pytest.approx(0.99929623, abs=1e-8)


@pytest.mark.parametrize("n", [20, 300])
@pytest.mark.parametrize("prohibitive_cost", [1e6, 1e13, 1e30])
def test_emd_keeps_precision_with_prohibitive_costs(n, prohibitive_cost):
    random = np.random.default_rng(0)
    a, b, dists = make_jet(random, n), make_jet(random, n), random.random((n, n))
    is_forbidden = random.random((n, n)) < 0.1
    expected = compute_pot_emd(a, b, True, np.where(is_forbidden, 100, dists))
    assert emd(
        a, b, norm=True, dists=np.where(is_forbidden, prohibitive_cost, dists)
    ) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("n", [2, 3, 4, 8, 20, 63, 64, 256, 1024])
@pytest.mark.parametrize("steps", [(0, 0.999), (0.999, 0)])
def test_emd_matches_pot_on_bidiagonal_costs_that_maximise_potentials(n, steps):
    a, b = np.full((n, 1), 2.0), np.full((n, 1), 2.0)
    b[[0, -1], 0] = 1, 3
    dists = 1 + (steps[0] - 1) * np.eye(n) + (steps[1] - 1) * np.eye(n, k=1)
    for p, q, costs in [(a, b, dists), (b, a, dists.T), (a[::-1], b[::-1], dists[::-1, ::-1])]:
        actual = emd(p[:, 0], q[:, 0], norm=True, dists=costs)
        assert actual == pytest.approx(compute_pot_emd(p, q, True, costs), abs=1e-9)


class TestFailureModesOfOtherLibraries:
    random = np.random.default_rng(0)
    a, b = make_jet(random, 25), make_jet(random, 31)

    def test_emd_ignores_fourth_column(self):
        with_ids = [
            np.column_stack([x, np.resize([211, -22, 13], len(x))]) for x in (self.a, self.b)
        ]
        assert emd(*with_ids) == emds(with_ids)[0, 1] == emd(self.a, self.b)

    @pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32, ">f8"])
    @pytest.mark.parametrize("norm", [True, False])
    def test_emd_accepts_numeric_dtypes(self, dtype, norm):
        a, b = ((10 * x).astype(dtype) for x in (self.a, self.b))
        assert emd(a, b, norm=norm) == pytest.approx(
            compute_pot_emd(a.astype(float), b.astype(float), norm)
        )

    def test_emd_matches_pot_for_very_unequal_sizes(self):
        for n in (292, 3000):
            a, b = make_jet(self.random, n), make_jet(self.random, 2)
            assert emd(a, b, norm=True) == pytest.approx(compute_pot_emd(a, b, True), abs=1e-9)

    def test_public_functions_do_not_modify_inputs(self):
        padded = 10 * np.stack([self.a, self.b[:25]])
        original = padded.copy()
        for return_flow in (True, False):
            emd(*padded, norm=True, return_flow=return_flow)
        emds(padded, norm=True)
        jetray.prepare(padded, total=1)
        assert np.array_equal(padded, original)

    @pytest.mark.filterwarnings("ignore:numItermax")
    def test_emds_raises_if_pot_reaches_iteration_limit(self, monkeypatch):
        monkeypatch.setattr(certified_pot, "_MAX_ITERATIONS", 10)
        with pytest.raises(jetray.JetrayError, match="Jets 1 and 2: POT found no optimal plan"):
            emds([self.a[:0], make_jet(self.random, 1100), make_jet(self.random, 1100)])

    def test_emds_runs_threads_after_torch_import(self):
        code = "import torch, jetray; torch.ones(999, 999).sum(); "
        code += "print(jetray.emds([[[1, 0, 0]], [[1, 2, 0]]] * 40, threads=4).max())"
        assert float(subprocess.check_output([sys.executable, "-c", code])) == pytest.approx(2)


@pytest.mark.parametrize(
    ("invalid_jet", "options", "message"),
    [
        ([[np.nan, 0, 0]], {}, "has a weight that is NaN"),
        ([[np.inf, 0, 0]], {}, "has a weight that is NaN or infinite"),
        ([[1, 0, 0], [-1, 0, 0]], {}, "has a negative weight"),
        ([[1, 0, np.nan]], {}, "has a coordinate that is NaN"),
        ([[0, 0, 0]], {"norm": True}, "has a total weight of zero"),
        ([], {"norm": True}, "has a total weight of zero"),
        ([1, 0, 0], {}, r"has the shape \(3,\)"),
        ([[1, 0]], {}, r"has the shape \(1, 2\)"),
        ([[1j, 0, 0]], {}, "is not a rectangular array of real numbers"),
    ],
)
def test_emd_error_names_invalid_jet(invalid_jet, options, message):
    invalid_jet = np.array(invalid_jet)
    with pytest.raises(jetray.JetrayError, match=f"The second jet {message}"):
        emd(A, invalid_jet, **options)
    with pytest.raises(jetray.JetrayError, match=f"Jet 2 of others {message}"):
        emds([A], [A, B, invalid_jet], **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"R": 0}, "R must be a positive number"),
        ({"R": np.nan}, "R must be a positive number"),
        ({"R": [1]}, "R must be a positive number"),
        ({"beta": -1}, "beta must be a positive number"),
        ({"R": 1e-200, "beta": 2}, "overflows"),
        ({"measure": "sphere"}, "Did you mean 'spherical'"),
        ({"periodic": False}, "Did you mean 'periodic_phi'"),
        ({"dists": [[1, 2]]}, r"need \(1, 1\)"),
        ({"dists": [[-1]]}, "not negative"),
        ({"dists": [[1]], "R": 0.5}, "dists replaces the ground cost"),
    ],
)
def test_emd_rejects_invalid_options(options, message):
    with pytest.raises(jetray.JetrayError, match=message):
        emd(A, B, **options)


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_emds_is_independent_of_threads_and_blocks(threads):
    random = np.random.default_rng(0)
    events = [make_jet(random, n) for n in random.integers(0, 4, 300)]
    matrix = emds(events, threads=threads)
    assert np.array_equal(matrix[:40], [[emd(a, b) for b in events] for a in events[:40]])
    assert np.array_equal(matrix, emds(events, events, threads=threads))
    assert emds([], events, threads=threads).shape == (0, 300)


@pytest.mark.parametrize("jet_type", ["jet", "equal weights"])
@pytest.mark.parametrize("norm", [True, False])
def test_emd_solves_large_events_without_pot_and_conserves_weights(jet_type, norm, monkeypatch):
    random = np.random.default_rng(5)
    a, b = JET_FACTORIES[jet_type](random, 700), JET_FACTORIES[jet_type](random, 500)
    expected = compute_pot_emd(a, b, norm)
    monkeypatch.setattr("ot.emd", None)
    value, flow = emd(a, b, norm=norm, return_flow=True)
    assert [value, emd(a, b, norm=norm)] == pytest.approx(
        [expected] * 2, abs=compute_tolerance(a, b, norm)
    )
    for side, marginal in ((a, flow.sum(1)), (b, flow.sum(0))):
        assert marginal[: len(side)] == pytest.approx(
            side[:, 0] / (side[:, 0].sum() if norm else 1)
        )
