"""Random `Jets` of every origin, for tests of conversions that must preserve them."""

from dataclasses import replace

import numpy as np

import jetray
from jetray.density.tokenizer import Binning
from jetray.geometry.centring import resolve_frames
from jetray.jets import Jets
from tests.networks import make_tokens

ORIGINS = (
    *("read", "prepared", "uncentred", "moved", "sampled", "unsorted", "arrays", "columns"),
    *("events", "empty jets", "only empty jets", "no jets"),
)


def make_random_jets(seed, counts, width=0.2):
    """Return massive constituents in random order around random axes, without columns."""
    generator = np.random.default_rng(seed)
    size = sum(counts)
    axis = generator.uniform([[-2], [-np.pi]], [[2], [np.pi]], (2, len(counts)))
    pt = 0.5 + generator.exponential(20, size)
    deta, dphi = generator.normal(0, width, (2, size))
    jets = Jets.from_relative(pt, deta, dphi, np.array(counts, int), axis)
    jets.p4[3] = np.hypot(jets.p4[3], generator.choice([0, 0.14, 0.94], size))
    return jets


def make_jets_of_origin(origin, seed=0):
    generator = np.random.default_rng(seed)
    counts = generator.integers(1, 30, 12).tolist()
    match origin:
        case "read":
            jets = jetray.read(jetray.BUNDLED_SAMPLE / "test_20M")
            return jets[generator.choice(len(jets), 12, replace=False)]
        case "prepared":
            return jetray.prepare(make_jets_of_origin("read", seed), total=1)
        case "uncentred":
            return jetray.prepare(make_random_jets(seed, counts), centre=False, rotate=False)
        case "moved":
            jets = make_random_jets(seed, counts)
            return replace(jets, frames=resolve_frames(jets))
        case "sampled":
            tokens = make_tokens([generator.integers(0, 30_000, n).tolist() for n in counts])
            log_prob = generator.normal(-200, 30, 12)
            return Binning().decode(tokens, log_prob=log_prob, label=np.full(12, "top"))
        case "unsorted":
            return replace(make_random_jets(seed, counts), ordered=True)
        case "arrays":
            array = generator.uniform([0, -0.4, 1], [50, 0.4, 2], (12, 7, 3))
            labels = generator.choice(["top", "qcd", "my signal"], 12)
            weights = generator.normal(1, 2, 12)
            return jetray.to_jets(array, "pt y phi", label=labels, weight=weights)
        case "columns":
            columns = {
                "event": 2**62 + generator.integers(0, 5, 12),
                "jec": generator.uniform(0.9, 1.2, 12),
                "jet_pt": generator.uniform(100, 900, 12).astype(np.float32),
                "score_0": np.append(generator.normal(size=11), np.nan),
                "score_1": generator.integers(0, 9, 12).astype(np.uint8),
                "pt": generator.normal(size=12),
                "mask": generator.random(12) < 0.5,
                "genWeight": generator.normal(size=12),
                "sample": generator.choice(["", "H→gg", "x" * 300], 12),
            }
            return replace(make_random_jets(seed, counts), columns=columns)
        case "events":
            array = generator.uniform([1, -3, -np.pi], [50, 3, np.pi], (12, 80, 3))
            return jetray.to_jets(array, "pt y phi")
        case "empty jets":
            return make_random_jets(seed, [0, 3, 0, 0, 1, 0])
        case "only empty jets":
            return make_random_jets(seed, [0, 0])
        case "no jets":
            return make_jets_of_origin("arrays", seed)[:0]


def assert_same_jets(actual, expected, ignored_columns=()):
    """Assert exact equality with `expected.in_order()`. `actual` may have further columns."""
    np.testing.assert_array_equal(actual.offsets, expected.offsets)
    np.testing.assert_array_equal(actual.p4, expected.in_order().p4)
    np.testing.assert_array_equal(actual.axis, expected.axis)
    assert actual.ordered
    if expected.frames is None:
        assert actual.frames is None
    else:
        assert actual.frames.tolist() == expected.frames.tolist()
    if len(expected):
        assert actual.p4.dtype == expected.p4.dtype
        for name in expected.columns.keys() - set(ignored_columns):
            np.testing.assert_array_equal(actual.columns[name], expected.columns[name], name)
            assert actual.columns[name].dtype.kind == expected.columns[name].dtype.kind
    assert not [name for name in actual.columns if name.startswith("jetray")]
