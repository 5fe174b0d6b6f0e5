import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

import jetray
from jetray.data.files import BUNDLED_SAMPLE
from jetray.geometry.analysis.lower_bounds import LowerBounds
from jetray.geometry.metric import Metric
from jetray.geometry.packing import PackedEvents
from jetray.geometry.pairwise import EventPairs
from tests.geometry.oracle import JET_FACTORIES, make_jet

METRICS = [
    {"norm": True},
    {"norm": True, "beta": 2},
    {"norm": True, "beta": 0.5, "R": 0.1},
    {"R": 0.4},
    {"R": 0.05, "beta": 2},
    {"R": 5, "beta": 0.5, "periodic_phi": False},
    {"measure": "spherical"},
]


@pytest.fixture(scope="module")
def jets():
    jets = jetray.read(BUNDLED_SAMPLE)
    return jetray.prepare(jets[np.isin(jets.label, ["qcd", "top"])][::10])


@pytest.mark.parametrize("metric", METRICS, ids=str)
@pytest.mark.parametrize("jet_type", JET_FACTORIES)
def test_nearest_has_valid_bounds_and_matches_brute_force(jet_type, metric):
    random = np.random.default_rng(0)
    sizes = random.integers(1 if metric.get("norm") else 0, 7, 90)
    events = [JET_FACTORIES[jet_type](random, n) for n in sizes]
    events[5:8] = events[:3]  # ties
    queries = [make_jet(random, 4, spread) for spread in (0.01, 0.3, 4)] + events[:9]
    packed = PackedEvents.from_events(events, Metric(**metric))
    within = jetray.emds(events, **metric)
    lower_bounds = LowerBounds(packed)
    bounds = list(map(lower_bounds.compute_bounds, lower_bounds.areas, packed.totals))
    assert (np.array(bounds) <= within).all()

    np.fill_diagonal(within, np.inf)
    for actual, matrix in (
        (jetray.nearest(events, 5, **metric), within),
        (jetray.nearest(queries, 5, events, **metric), jetray.emds(queries, events, **metric)),
    ):
        assert np.array_equal(actual.indices, np.argsort(matrix, kind="stable")[:, :5])
        assert np.array_equal(actual.distances, np.sort(matrix)[:, :5])


@pytest.mark.parametrize("metric", [{"norm": True}, {"R": 0.8}, {"norm": True, "beta": 2}], ids=str)
def test_nearest_prunes_pairs_of_bundled_jets(jets, metric, monkeypatch):
    matrix = jetray.emds(jets[:20], jets[20:], **metric)
    solved_counts = []
    compute_distances = EventPairs.compute_distances

    def record_distances(pairs, rows, columns):
        solved_counts.append(len(columns))
        return compute_distances(pairs, rows, columns)

    monkeypatch.setattr(EventPairs, "compute_distances", record_distances)
    actual = jetray.nearest(jets[:20], 3, jets[20:], **metric)
    assert np.array_equal(actual.distances, np.sort(matrix)[:, :3])
    assert 0 < sum(solved_counts) < (0.7 if "beta" in metric else 0.2) * matrix.size


def test_nearest_accepts_events_beyond_kernel_limits():
    events = [make_jet(np.random.default_rng(n), n, spread=2) for n in (600, 280, 5, 610, 20)]
    matrix = jetray.emds(events, norm=True)
    assert jetray.nearest(events, 4, norm=True).distances == pytest.approx(np.sort(matrix)[:, 1:])


def test_knn_tagger_matches_scikit_learn(jets):
    train, test = jets[::2], jets[1::4]
    tagger = jetray.KnnTagger(k=15, norm=True).fit(train, train.label)
    reference = KNeighborsClassifier(15, metric="precomputed")
    reference.fit(np.zeros((len(train), len(train))), train.label)
    expected = reference.predict_proba(jetray.emds(test, train, norm=True))
    assert tagger.predict_proba(test) == pytest.approx(expected)
    assert tagger.classes_.tolist() == ["qcd", "top"]
    assert roc_auc_score(test.label == "top", expected[:, 1]) > 0.9


@pytest.mark.parametrize("k", [0, 3, 1.5])
def test_nearest_rejects_invalid_k(k):
    with pytest.raises(jetray.JetrayError, match="between 1 and the 2 other jets"):
        jetray.nearest([[[1, 0, 0]]] * 3, k)
