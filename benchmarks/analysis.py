"""Statistics and analyses on one core, against scikit-learn, SciPy, POT, FastJet and NumPy.

python -m benchmarks.analysis [--only WORD]
"""

from collections.abc import Iterator
from functools import partial

import awkward as ak
import fastjet
import numpy as np
import ot
from scipy import stats
from scipy.spatial.distance import cdist, squareform
from sklearn.manifold import TSNE
from sklearn.metrics import roc_auc_score, roc_curve

import jetray
from benchmarks.observables import (
    Benchmark,
    cluster_with_fastjet,
    generate_dijets,
    label_by_particle_count,
    map_over_events,
    run_benchmarks,
    sample_bundled_jets,
)
from benchmarks.readers import JET_COUNTS, convert_polar, generate_jets, pad_columns
from jetray import Jets, observables
from jetray.jets import compute_pt_y_phi
from jetray.ragged import Array
from jetray.stats.roc import Roc
from jetray.stats.tagging import summarise_roc
from jetray.stats.two_sample import SLICE_COUNT, PermutationTest

PERMUTATION_COUNT = 199
SCALES = np.geomspace(0.01, 1, 100)


def generate_comparisons() -> Iterator[Benchmark]:
    random = np.random.default_rng()  # unseeded, so that no code is tuned to fixed inputs

    def make_samples(
        sizes: tuple[int, ...], *feature_shape: int, shift: float = 0.1
    ) -> dict[str, Array]:
        shifts = np.array([shift, 0]).reshape(2, 1, *[1] * len(feature_shape))
        return {f"{n:,} a side": random.normal(shifts, 1, (2, n, *feature_shape)) for n in sizes}

    scores = make_samples((1_000, 500_000), shift=2)
    yield Benchmark(
        "AUC and rejections, with intervals",
        "scikit-learn, without",
        run_jetray_auc,
        run_sklearn_auc,
        scores,
    )
    title_suffix = f", {PERMUTATION_COUNT} permutations"
    yield Benchmark(
        f"KS test{title_suffix}",
        "SciPy",
        run_jetray_ks,
        run_scipy_ks,
        make_samples((200, 5_000)),
        1,
    )
    inputs = make_samples((100, 1_000), 9)
    yield Benchmark(
        f"Sliced Wasserstein{title_suffix}", "POT", run_jetray_sliced, run_pot_sliced, inputs, 1
    )

    jets = {f"{n:,} jets": sample_bundled_jets(random, n) for n in (2_000, 15_000)}
    yield Benchmark("`prepare`", "NumPy", run_jetray_prepare, run_numpy_prepare, jets)
    angularity = partial(observables.angularity, axis="jet")
    yield Benchmark("Angularity", "NumPy", angularity, run_numpy_angularity, jets)
    arrays = {f"{n:,} jets": make_padded_array(n) for n in JET_COUNTS}
    yield Benchmark("`to_jets`", "NumPy", run_jetray_to_jets, run_numpy_to_jets, arrays)
    events = label_by_particle_count(
        generate_dijets(random, 300, 60, 0), generate_dijets(random, 5, 60, 5000)
    )
    yield Benchmark("`cluster`", "FastJet", run_jetray_cluster, run_fastjet_cluster, events)
    spherocity = partial(observables.spherocity, transverse=True)
    events = label_by_particle_count(
        generate_dijets(random, 300, 60, 0), generate_dijets(random, 3, 60, 1000)
    )
    yield Benchmark(
        "Transverse spherocity",
        "NumPy, all axes",
        spherocity,
        map_over_events(run_numpy_spherocity),
        events,
    )

    sets = {
        f"{n:,} jets": jetray.prepare(sample_bundled_jets(random, n), total=1) for n in (200, 700)
    }
    points = {f"{n:,} jets": random.normal(0, 0.1, (n, 5)) for n in (300, 3_000)}
    matrices = {name: cdist(x, x) for name, x in points.items()}
    yield Benchmark("`k_medoids`", "NumPy, PAM", run_jetray_medoids, run_numpy_pam, matrices, 1)
    yield Benchmark(
        "`correlation_dimension`, with errors",
        "NumPy, without",
        run_jetray_dimension,
        run_numpy_dimension,
        matrices,
    )
    yield Benchmark(
        "`embed`", "`emds`, then scikit-learn's t-SNE", run_jetray_embed, run_sklearn_embed, sets, 1
    )


def make_padded_array(jet_count: int) -> Array:
    jets = generate_jets(jet_count)
    return pad_columns(jets, *compute_pt_y_phi(jets.p4).T)


def run_jetray_auc(scores: Array) -> list[float]:
    return [summarise_roc(Roc(*scores))["auc"]]


def run_sklearn_auc(scores: Array) -> list[float]:
    labels = np.repeat([1, 0], scores.shape[1])
    background, signal, _ = roc_curve(labels, scores.ravel())
    np.interp([0.5, 0.3], signal, background)
    return [roc_auc_score(labels, scores.ravel())]


def run_jetray_ks(samples: Array) -> float:
    test = PermutationTest(*map(len, samples), PERMUTATION_COUNT, 0)
    return test.run_kolmogorov_smirnov(samples.ravel()).effect


def run_scipy_ks(samples: Array) -> float:
    def compute_statistic(a: Array, b: Array, axis: int) -> Array:
        return stats.ks_2samp(a, b, method="asymp", axis=axis).statistic

    return stats.permutation_test(
        samples, compute_statistic, n_resamples=PERMUTATION_COUNT
    ).statistic


def run_jetray_sliced(samples: Array) -> float:
    test = PermutationTest(*map(len, samples), PERMUTATION_COUNT, 0)
    return test.run_sliced_wasserstein(np.vstack(samples)).expected


def run_pot_sliced(samples: Array) -> list[float]:
    random = np.random.default_rng(0)
    splits = (
        np.split(random.permutation(np.vstack(samples)), 2) for _ in range(PERMUTATION_COUNT + 1)
    )
    return [
        ot.sliced_wasserstein_distance(*x, n_projections=SLICE_COUNT, p=1, seed=0) for x in splits
    ]


def compute_centred_coordinates(jets: Jets) -> tuple[Array, Array, Array]:
    """Return each constituent's pT, and its Δy and Δφ from the summed four-vector."""
    p4 = jets.p4.astype(float)
    (y, phi), axis = (
        (np.log((e + pz) / (e - pz)) / 2, np.arctan2(py, px))
        for px, py, pz, e in (p4, np.add.reduceat(p4, jets.offsets[:-1], axis=1))
    )
    dphi = (phi - axis[1].repeat(jets.counts) + np.pi) % (2 * np.pi) - np.pi
    return np.sqrt(p4[0] ** 2 + p4[1] ** 2), y - axis[0].repeat(jets.counts), dphi


def run_numpy_angularity(jets: Jets) -> Array:
    pt, y, phi = compute_centred_coordinates(jets)
    return np.add.reduceat(pt * np.sqrt(y**2 + phi**2), jets.offsets[:-1])


def run_jetray_prepare(jets: Jets) -> Array:
    return jetray.prepare(jets).p4[2]


def run_numpy_prepare(jets: Jets) -> Array:
    pt, y, phi = compute_centred_coordinates(jets)
    starts, counts = jets.offsets[:-1], jets.counts
    moments = (np.add.reduceat(x, starts) for x in (2 * pt * y * phi, pt * (phi**2 - y**2)))
    angles = np.arctan2(*moments) / 2
    cos, sin = np.cos(angles).repeat(counts), np.sin(angles).repeat(counts)
    y, phi = (
        x * np.where(np.add.reduceat(pt * np.sign(x), starts) < 0, -1, 1).repeat(counts)
        for x in (y * cos - phi * sin, y * sin + phi * cos)
    )
    return (pt * np.stack([np.cos(phi), np.sin(phi), np.sinh(y), np.cosh(y)]))[2]


def run_jetray_to_jets(table: Array) -> Array:
    return jetray.to_jets(table, "pt y phi").p4[3]


def run_numpy_to_jets(table: Array) -> Array:
    is_particle = table[..., 0] > 0
    return convert_polar(is_particle.sum(1), *(table[..., i][is_particle] for i in range(3)))[3]


def run_jetray_cluster(events: Jets) -> Array:
    return jetray.cluster(events, "antikt", 0.4, 5).p4[3]


def run_fastjet_cluster(events: Jets) -> Array:
    definition = fastjet.JetDefinition(fastjet.antikt_algorithm, 0.4)
    return ak.ravel(cluster_with_fastjet(definition, events).constituents(5).E).to_numpy()


def run_numpy_spherocity(event: Jets) -> float:
    """Try each particle's direction, since in a plane the optimal axis is one of them."""
    px, py = event.p4[:2]
    pt = np.sqrt(px**2 + py**2)
    sums = abs(np.column_stack([px, py]) @ np.stack([py, -px])).sum(0) / pt
    return (np.pi / 2 * sums.min() / pt.sum()) ** 2


def run_jetray_medoids(matrix: Array) -> float:
    return jetray.k_medoids(matrix, 25).cost


def run_numpy_pam(matrix: Array, k: int = 25) -> float:
    """Apply the best of all swaps in each step, evaluated in one matrix pass as in FastPAM1."""
    medoids = np.random.default_rng(0).choice(len(matrix), k, replace=False)
    while True:
        first, second = np.partition(matrix[medoids], 1, axis=0)[:2]
        is_member = matrix[medoids].argmin(0)[:, None] == np.arange(k)
        after_adding = np.minimum(matrix, first)
        costs = (
            after_adding.sum(1, keepdims=True)
            + (np.minimum(matrix, second) - after_adding) @ is_member
        )
        if costs.min() >= first.sum() * (1 - 1e-9):
            return first.mean()
        candidate, removed = divmod(costs.argmin(), k)
        medoids[removed] = candidate


def run_jetray_dimension(matrix: Array) -> Array:
    return jetray.correlation_dimension(matrix, SCALES).dimensions[-30:]


def run_numpy_dimension(matrix: Array) -> Array:
    pair_counts = np.histogram(squareform(matrix, checks=False), np.append(0, SCALES))[0].cumsum()
    return (np.diff(np.log(pair_counts.clip(1))) / np.diff(np.log(SCALES)))[-30:]


def run_jetray_embed(jets: Jets) -> Array:
    return np.linalg.norm(jetray.embed(jets), axis=1)


def run_sklearn_embed(jets: Jets) -> Array:
    positions = TSNE(metric="precomputed", init="random").fit_transform(jetray.emds(jets))
    return np.linalg.norm(positions, axis=1)


if __name__ == "__main__":
    run_benchmarks(generate_comparisons, __doc__)
