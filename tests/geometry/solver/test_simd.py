import numba
import numpy as np
import pytest

from jetray.geometry.solver import simd
from jetray.geometry.solver.simd import (
    extract_mask,
    load,
    ordered_minimum,
    reduce_ordered_min,
    store,
    where,
)


@pytest.fixture(params=[True, False], ids=["AVX-512", "portable"])
def jit(request, monkeypatch):
    """`numba.njit` with each of the two code paths, both of which run on any CPU."""
    monkeypatch.setattr(simd, "_HAS_AVX512", request.param)
    return numba.njit


def test_ordered_minimum_matches_integer_minimum(jit):
    @jit
    def compute_minima(a, b, out):
        store(out, 0, ordered_minimum(load(a, 0), load(b, 0)))
        return reduce_ordered_min(load(a, 0))

    random = np.random.default_rng(0)
    actual = np.empty(8, np.int64)
    base_values = np.array([simd.ORDERED_MIN, 2**61 - 2, simd.ORDERED_MAX - 3])
    for _ in range(200):
        a, b = random.choice(base_values, (2, 8)) + random.integers(4, size=(2, 8))
        assert compute_minima(a, b, actual) == a.min()
        assert (actual == np.minimum(a, b)).all()


def test_extract_mask_returns_eight_bits_of_word(jit):
    @jit
    def unpack_bits(word, ones, out):
        for bit in range(0, 64, 8):
            store(out, bit, where(extract_mask(word, bit), load(ones, 0), load(out, bit)))

    for word in np.random.default_rng(1).integers(-(2**63), 2**63, 50).tolist():
        actual = np.zeros(64, np.int64)
        unpack_bits(word, np.ones(8, np.int64), actual)
        assert actual.tolist() == [word >> bit & 1 for bit in range(64)]


def test_float32_operations_match_numpy():
    @numba.njit
    def apply_operations(x, out):
        a, b = load(x, 0), load(x, 8)
        store(out, 0, simd.reduce_add_each((a, b, a * b, b, a, a, b, a + b)))
        store(out, 8, simd.approximate_exp2(a))
        store(out, 16, simd.approximate_log2(simd.absolute(b)))

    x = np.random.default_rng(2).uniform(-20, 20, 16).astype("f4")
    actual = np.empty(24, "f4")
    apply_operations(x, actual)
    a, b = x.reshape(2, 8)
    expected_sums = np.sum([a, b, a * b, b, a, a, b, a + b], axis=1)
    assert actual[:8] == pytest.approx(expected_sums, abs=1e-3)
    assert actual[8:16] == pytest.approx(2**a, rel=0.062)
    assert actual[16:] == pytest.approx(np.log2(abs(b)), abs=0.087)
