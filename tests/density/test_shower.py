from itertools import combinations_with_replacement, product

import numpy as np
import pytest
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from jetray.density.shower import CLASSES, ShowerProcess
from jetray.density.tokenizer import Axis, Binning, Tokens
from jetray.errors import JetrayError
from jetray.ragged import compute_offsets
from tests.networks import list_sequences, make_tokens

# The angular axes differ in step and in bin count, so that a transposition changes the result.
TINY_BINNING = Binning(
    Axis(3.5, 5.0, 2), Axis(-0.07, 0.07, 2), Axis(-0.1, 0.1, 3), max_constituents=4
)
# Its lowest pT bin is below the shower's cutoff.
CUTOFF_BINNING = Binning(
    Axis(0.5, 4.5, 2), Axis(-0.1, 0.1, 3), Axis(-0.07, 0.07, 2), max_constituents=4
)
DIRECTION_COUNT = 12
JET_COUNT = 5000
SIGNALS = ["w", "top", "hgg"]


def enumerate_jets(binning):
    """Return every jet with non-increasing pT bins and up to `max_constituents` constituents."""
    chunks = []
    for length in range(1, binning.max_constituents + 1):
        directions = np.array(list(product(range(DIRECTION_COUNT), repeat=length)))
        offsets = compute_offsets(np.full(len(directions), length))
        for pt_bins in combinations_with_replacement((2, 1, 0), length):
            cells = np.array(pt_bins) * DIRECTION_COUNT + directions
            chunks.append(Tokens(cells.ravel(), offsets))
    return Tokens.concatenate(chunks)


def compute_jet_keys(tokens):
    """Return an integer for each jet that identifies its sequence of cells."""
    positions = np.arange(len(tokens.cells)) - tokens.offsets[:-1].repeat(tokens.counts)
    return np.add.reduceat((tokens.cells + 1) * 100**positions, tokens.offsets[:-1])


def compute_pt_and_mass(tokens):
    px, py, pz, energy = np.add.reduceat(Binning().decode(tokens).p4, tokens.offsets[:-1], axis=1)
    return np.hypot(px, py), np.sqrt(np.maximum(energy**2 - px**2 - py**2 - pz**2, 0))


@pytest.fixture(scope="module")
def process():
    return ShowerProcess(Binning())


@pytest.fixture(scope="module")
def samples(process):
    return {name: process.sample_tokens(name, JET_COUNT, seed) for seed, name in enumerate(CLASSES)}


@pytest.mark.parametrize(
    ("binning", "class_name"),
    [*((TINY_BINNING, name) for name in CLASSES), (CUTOFF_BINNING, "qcd")],
)
def test_likelihood_is_normalised_and_matches_sample_frequencies(binning, class_name):
    process = ShowerProcess(binning)
    jets = enumerate_jets(binning)
    probs = np.exp(process.compute_log_probs(jets, class_name))
    assert probs.sum() == pytest.approx(1, rel=1e-9)

    jet_count = 100_000
    keys = compute_jet_keys(jets)
    sampled_keys = compute_jet_keys(process.sample_tokens(class_name, jet_count, seed=0))
    assert np.isin(sampled_keys, keys[probs > 0]).all()
    # Sequences are pooled into groups of equal probability, once by key and once by probability.
    sorter = np.argsort(keys)
    indices = sorter[np.searchsorted(keys, sampled_keys, sorter=sorter)]
    counts = np.bincount(indices, minlength=len(keys))
    for order in (sorter, np.argsort(probs)):
        groups = np.minimum(np.cumsum(probs[order]) * 500, 499).astype(int)
        expected = jet_count * np.bincount(groups, probs[order])
        actual = np.bincount(groups, counts[order])
        assert stats.chisquare(actual[expected > 0], expected[expected > 0]).pvalue > 1e-3


@pytest.mark.parametrize("signal", SIGNALS)
def test_likelihood_ratio_is_finite_and_calibrated(process, samples, signal):
    jets = Tokens.concatenate([samples["qcd"], samples[signal]])
    labels = np.repeat([0, 1], JET_COUNT)
    llr = process.compute_log_probs(jets, signal) - process.compute_log_probs(jets, "qcd")
    assert np.isfinite(llr).all()
    assert 0.9 < roc_auc_score(labels, llr) < 0.99

    features = np.column_stack([llr, np.ones(len(llr))])
    fit = LogisticRegression(alpha=0, fit_intercept=False).fit(features, labels)
    residuals = fit.coef_[0] - [1, 0]  # of the slope and the intercept
    information = features.T * special.expit(llr) * special.expit(-llr) @ features
    assert stats.chi2.sf(residuals @ information @ residuals, 2) > 1e-3


@pytest.mark.parametrize("class_name", CLASSES)
def test_compute_log_probs_is_finite_for_jets_of_every_class(process, samples, class_name):
    jets = Tokens.concatenate([tokens[:500] for tokens in samples.values()])
    assert np.isfinite(process.compute_log_probs(jets, class_name)).all()


def test_compute_log_probs_is_negative_infinity_outside_support(process):
    def join_cells(*pt_bins):
        return [Binning().join_bins(pt_bin, 15, 15) for pt_bin in pt_bins]

    impossible_jets = [
        [],
        join_cells(35),
        join_cells(30, 35, 20),
        join_cells(35, 30, 20, 25),
        join_cells(35, 30, 20, 0),
        join_cells(35, 30, *[20] * 127),
    ]
    log_probs = process.compute_log_probs(
        make_tokens([*impossible_jets, join_cells(35, 30)]), "top"
    )
    assert np.isneginf(log_probs[:-1]).all()
    assert np.isfinite(log_probs[-1])


@pytest.mark.parametrize(("signal", "expected"), [("w", 80.4), ("top", 172.5), ("hgg", 125.0)])
def test_sample_tokens_gives_resonance_mass(samples, signal, expected):
    _, mass = compute_pt_and_mass(samples[signal])
    assert np.median(mass) == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("class_name", CLASSES)
def test_sample_tokens_gives_jetclass_pt_range(samples, class_name):
    pt, _ = compute_pt_and_mass(samples[class_name])
    assert np.mean((pt > 500) & (pt < 1000)) > 0.8


def test_sample_tokens_depends_only_on_seed(process):
    first, repeated, other = (process.sample_tokens("top", 20, seed) for seed in (1, 1, 2))
    assert list_sequences(first) == list_sequences(repeated) != list_sequences(other)


def test_process_accepts_zero_jets(process):
    assert process.compute_log_probs(process.sample_tokens("w", 0, seed=0), "qcd").shape == (0,)


def test_process_rejects_fewer_constituents_than_prongs():
    with pytest.raises(JetrayError, match="max_constituents of at least 3, not 2"):
        ShowerProcess(Binning(max_constituents=2))
