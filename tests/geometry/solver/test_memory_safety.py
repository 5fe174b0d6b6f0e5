"""The kernels use raw pointers, which NUMBA_BOUNDSCHECK does not check, and uninitialised buffers.

These tests surround each buffer with guard values, and fill it with different bytes.
"""

import numpy as np
import pytest

import jetray
from jetray import JetrayError, Jets, observables
from jetray.geometry.metric import Metric
from jetray.geometry.packing import PackedEvents
from jetray.geometry.solver import kernels
from jetray.geometry.solver.ground_cost import fill_costs
from jetray.geometry.solver.simd import LANES
from jetray.geometry.solver.workspace import compute_workspace_size
from tests.geometry.oracle import compute_costs, compute_pot_emd, make_jet

GUARD_SIZE = 256  # bytes on each side
FILL_BYTES = 0x00, 0x7F, 0xFF  # as floats 0, about 1e306 and NaN; as integers 0, huge and −1
ORIGINAL_EMPTY = np.empty


class GuardedAllocator:
    """A replacement for `np.empty` that fills each array and a guard zone on both of its sides."""

    def __init__(self, fill_byte):
        self.fill_byte = fill_byte
        self.buffers = []

    def allocate(self, shape, dtype=float, **options):
        array = ORIGINAL_EMPTY(shape, dtype, **options)
        if array.dtype.kind not in "if" or options:
            return array
        buffer = np.frombuffer(bytearray([self.fill_byte]) * (array.nbytes + 2 * GUARD_SIZE), "u1")
        self.buffers.append(buffer)
        return buffer[GUARD_SIZE:-GUARD_SIZE].view(array.dtype).reshape(array.shape)

    def assert_guards_intact(self):
        assert self.buffers
        for buffer in self.buffers:
            assert (buffer[:GUARD_SIZE] == self.fill_byte).all()
            assert (buffer[-GUARD_SIZE:] == self.fill_byte).all()


@pytest.mark.parametrize(
    ("n", "m"),
    [(1, 1), (7, 8), (8, 8), (9, 16), (23, 24), (32, 32), (64, 63), (200, 137), (511, 1)],
)
@pytest.mark.parametrize("norm", [False, True])
def test_solver_stays_in_workspace_and_ignores_its_contents(n, m, norm):
    random = np.random.default_rng(n)
    metric = Metric(norm=norm)
    a, b = make_jet(random, n), make_jet(random, m)
    events = PackedEvents.from_events([a, b], metric)
    arguments = (
        events.get_event(0),
        events.totals[0],
        events.get_event(1),
        events.totals[1],
        metric.cost_parameters,
    )
    dummy_count = 0 if norm else 1
    size = compute_workspace_size(n + dummy_count, m + dummy_count)
    values = set()
    for fill_byte in FILL_BYTES:
        allocator = GuardedAllocator(fill_byte)
        values.add(kernels._solve_packed_pair(allocator.allocate(size, np.int64), *arguments))
        allocator.assert_guards_intact()
    assert list(values) == [pytest.approx(compute_pot_emd(a, b, norm))]


@pytest.mark.parametrize("m", [1, 7, 8, 9])
def test_fill_costs_stays_in_its_buffers(m):
    random = np.random.default_rng(m)
    allocator = GuardedAllocator(0xFF)
    a, b = (np.pad(make_jet(random, size), ((0, 0), (0, 1))) for size in (3, m))
    costs, scratch = allocator.allocate(3 * m + LANES), allocator.allocate(3 * (m + LANES))
    fill_costs(costs, m, a, b, scratch, *Metric().cost_parameters)
    allocator.assert_guards_intact()
    assert costs[: 3 * m].reshape(3, m) == pytest.approx(compute_costs(a, b))


@pytest.mark.parametrize("size", [0, 1, 8, 9, 17, 64, 65, 130])
def test_observables_stay_in_buffers_and_ignore_their_contents(size, monkeypatch):
    events = [make_jet(np.random.default_rng(size), size)]

    def compute_observables():
        return [
            observables.n_subjettiness(events, 3, beta=1.5),
            observables.n_jettiness(events, 2),
            observables.merging_scale(events, 1, beta=2),
            observables.recombine(events, scheme="E", R=0.3).pt,
        ]

    expected = compute_observables()  # also compiles, which needs the original np.empty
    for fill_byte in FILL_BYTES:
        allocator = GuardedAllocator(fill_byte)
        with monkeypatch.context() as patch:
            patch.setattr(np, "empty", allocator.allocate)
            actual = compute_observables()
        allocator.assert_guards_intact()
        assert all(map(np.array_equal, actual, expected))


@pytest.mark.parametrize("offsets", [[0, 4, 0, 4], [0, 2, 900], [-3, 4]])
@pytest.mark.parametrize("function", [jetray.emds, jetray.prepare, observables.thrust])
def test_public_functions_reject_invalid_offsets(function, offsets):
    jets = Jets(np.ones((4, 4)), np.array(offsets), np.zeros((2, len(offsets) - 1)))
    with pytest.raises(JetrayError, match="offsets must start at 0"):
        function(jets)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: observables.thrust([[[1e200, 0, 0]]]), "four-vector beyond 1e"),
        (lambda: observables.spherocity([[[1e-200, 0, 0]]]), "total energy below 1e"),
        (lambda: observables.recombine([[[1, 400, 0]] * 3], 1, scheme="E"), "beyond 1e"),
        (lambda: observables.n_jettiness([[[1, 0, 0], [1, 1, 0]]], 1, R=1e-20), "R must be at"),
        (lambda: jetray.emd([[1e308, 0, 0]] * 2, [[1, 0, 0]]), "total weight that overflows"),
        (lambda: jetray.emd([[1, 1e308, 0]], [[1, -1e308, 0]]), "overflows"),
    ],
)
def test_public_functions_reject_inputs_beyond_kernel_range(call, message):
    with pytest.raises(JetrayError, match=message):
        call()
