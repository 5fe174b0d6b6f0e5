from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy import special, stats

from jetray.density.analytic import CLASSES, AnalyticProcess
from jetray.density.tokenizer import Axis, Binning
from tests.networks import list_sequences, make_tokens

TINY_BINNING = Binning(
    Axis(2.5, 3.5, 2), Axis(-0.05, 0.05, 2), Axis(-0.1, 0.1, 2), max_constituents=2
)
CELLS_PER_PT_BIN = 9


@pytest.mark.parametrize("class_name", CLASSES)
def test_likelihood_is_normalised_and_matches_sample_frequencies(class_name):
    sequences = [
        cells
        for length in (1, 2)
        for cells in product(range(TINY_BINNING.cell_count), repeat=length)
        if cells[0] // CELLS_PER_PT_BIN >= cells[-1] // CELLS_PER_PT_BIN
    ]
    process = AnalyticProcess(TINY_BINNING)
    jet_count = 300_000
    expected = jet_count * np.exp(process.compute_log_probs(make_tokens(sequences), class_name))
    assert expected.sum() == pytest.approx(jet_count, rel=1e-9)
    counter = Counter(list_sequences(process.sample_tokens(class_name, jet_count, seed=0)))
    actual = np.array([counter[sequence] for sequence in sequences])
    assert actual.sum() == jet_count
    is_common = expected > 10
    chi2 = ((actual - expected) ** 2 / expected)[is_common].sum()
    assert stats.chi2.sf(chi2, is_common.sum()) > 1e-3


@pytest.mark.parametrize("signal", ["soft", "prong2", "prong3"])
def test_likelihood_ratio_satisfies_sigmoid_identity(signal):
    """E_B[sigmoid(LLR)] = E_S[sigmoid(−LLR)], with the published binning."""
    process = AnalyticProcess(Binning())
    posteriors = []
    for seed, (true_class, other_class) in enumerate([(signal, "prong1"), ("prong1", signal)]):
        jets = process.sample_tokens(true_class, 20_000, seed)
        llr = process.compute_log_probs(jets, other_class) - process.compute_log_probs(
            jets, true_class
        )
        posteriors.append(special.expit(llr))
    assert stats.ttest_ind(*posteriors, equal_var=False).pvalue > 1e-3
