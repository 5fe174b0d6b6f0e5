"""The column `weight` of `Jets`, and EnergyFlow's `n_jobs` and `verbose`."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

import jetray
from jetray import JetrayError, emds
from jetray.geometry import parallel
from tests.geometry.oracle import make_jet

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.exponential(size=40) ** 2
LABELS = np.arange(40) % 2
UNWEIGHTED = jetray.prepare([make_jet(RANDOM, 4) for _ in range(40)])
JETS = replace(UNWEIGHTED, columns={"weight": WEIGHTS})
EDGES = [10, 30, 60, 200]
REDUCTIONS = {
    "emd_histogram": lambda x, **options: jetray.emd_histogram(x, EDGES, **options),
    "emd_moments": jetray.emd_moments,
    "representative_jets": lambda x, **options: (
        jetray.representative_jets(x, LABELS, [0, 1, 2], **options).shares
    ),
    "k_medoids": lambda x, **options: jetray.k_medoids(x, 3, **options).shares,
    "correlation_dimension": lambda x, **options: (
        jetray.correlation_dimension(x, EDGES, **options).dimensions
    ),
    "KnnTagger": lambda x, **options: (
        jetray.KnnTagger(5).fit(x, LABELS, **options).predict_proba(x)
    ),
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reduction_uses_weight_column(name):
    reduce = REDUCTIONS[name]
    weighted, unweighted = reduce(UNWEIGHTED, weights=WEIGHTS), reduce(UNWEIGHTED)
    assert weighted != pytest.approx(unweighted)
    assert reduce(JETS) == pytest.approx(weighted)
    assert reduce(JETS, weights=False) == pytest.approx(unweighted)
    assert reduce(JETS, weights=np.ones(40)) == pytest.approx(unweighted)


@pytest.mark.parametrize("name", ["k_medoids", "correlation_dimension"])
def test_matrix_reduction_takes_weights_from_jets(name):
    reduce = REDUCTIONS[name]
    assert reduce(emds(JETS, R=0.5), weights=JETS) == pytest.approx(reduce(JETS, R=0.5))
    with pytest.raises(JetrayError, match=r"Options of emds \(R\) apply only"):
        reduce(emds(JETS), R=0.5)


def test_reductions_use_separate_weights_for_two_sets():
    rows, columns = JETS[:20], JETS[20:]
    matrix = emds(rows, columns)
    expected = np.histogram(matrix, EDGES, weights=np.outer(WEIGHTS[:20], WEIGHTS[20:]))[0]
    assert jetray.emd_histogram(rows, EDGES, columns) == pytest.approx(expected)
    counts = jetray.emd_histogram(rows, EDGES, columns, weights=False)
    assert counts == pytest.approx(np.histogram(matrix, EDGES)[0])
    assert jetray.emd_moments(rows, columns) == pytest.approx(np.average(matrix, 1, WEIGHTS[20:]))


def test_knn_tagger_weights_votes_and_drops_zero_weights():
    weights = WEIGHTS[:30] * (np.arange(30) >= 10)
    tagger = jetray.KnnTagger(5).fit(JETS[:30], LABELS[:30], weights)
    reference = KNeighborsClassifier(5, metric="precomputed").fit(emds(JETS[10:30]), LABELS[10:30])
    indices = 10 + reference.kneighbors(emds(JETS[30:], JETS[10:30]), return_distance=False)
    expected = np.average(LABELS[indices], 1, WEIGHTS[indices])
    assert tagger.predict_proba(JETS[30:])[:, 1] == pytest.approx(expected)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reduction_sums_or_rejects_negative_weights(name):
    weights = np.where(np.arange(40) == 7, -2, WEIGHTS)
    jets = replace(JETS, columns={"weight": weights})
    if name == "emd_histogram":
        upper = np.triu_indices(40, 1)
        expected = np.histogram(emds(jets)[upper], EDGES, weights=np.outer(weights, weights)[upper])
        assert REDUCTIONS[name](jets) == pytest.approx(expected[0])
    else:
        with pytest.raises(JetrayError, match=r"jet 7 has the weight -2\. .* weights=False"):
            REDUCTIONS[name](jets)


@pytest.mark.parametrize(("n_jobs", "expected"), [(1, 1), (3, 3), (-1, None), (None, None)])
def test_n_jobs_sets_thread_count(n_jobs, expected, monkeypatch):
    pool_sizes = []
    create_pool = parallel.ThreadPoolExecutor

    def record_pool(size):
        pool_sizes.append(size)
        return create_pool(size)

    monkeypatch.setattr(parallel, "ThreadPoolExecutor", record_pool)
    emds(JETS, n_jobs=n_jobs)
    jetray.nearest(JETS, 1, n_jobs=n_jobs)
    jetray.emd_moments(JETS, n_jobs=n_jobs)
    thread_count = parallel.resolve_thread_count(expected)
    assert pool_sizes == ([thread_count] * 3 if thread_count > 1 else [])


def test_verbose_prints_progress(capsys):
    expected = emds(JETS, verbose=0)
    assert not capsys.readouterr().out
    assert np.array_equal(emds(JETS, verbose=1, n_jobs=2), expected)
    first_line, *progress_lines = capsys.readouterr().out.splitlines()
    assert "40 events (40 centred)" in first_line
    assert len(progress_lines) == 10
    assert "100% done" in progress_lines[-1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_jobs": 0}, "n_jobs must be at least 1"),
        ({"n_jobs": -2}, "n_jobs must be at least 1"),
        ({"n_jobs": 2, "threads": 1}, "threads=1 contradicts n_jobs=2"),
        ({"verbose": "yes"}, "verbose must be an integer"),
    ],
)
def test_emds_rejects_invalid_options(options, message):
    with pytest.raises(JetrayError, match=message):
        emds(JETS, **options)
