"""Observables on one core, compared with FastJet, POT and NumPy.

python -m benchmarks.observables [--only WORD]
"""

import argparse
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import awkward as ak
import fastjet
import numpy as np
import ot
from scipy.sparse import coo_matrix
from scipy.spatial import KDTree

import jetray
from benchmarks.table import print_note, print_rows
from benchmarks.timing import measure_speedup, restart_on_one_core
from jetray import Jets, observables
from jetray.data.files import BUNDLED_SAMPLE
from jetray.jets import build_massless_p4, compute_pt_y_phi
from jetray.observables.uniform_events import build_cylinder_points, build_healpix_points
from jetray.ragged import Array, sum_rows

Y_MAX = 4.0
RADIUS = 0.4
SPHERE_POINTS = build_healpix_points(4)
GHOST_POINTS = build_cylinder_points(63, Y_MAX)


class Benchmark(NamedTuple):
    """Two implementations of one operation. Their results should have about the same mean."""

    operation: str
    peer_name: str
    jetray_function: Callable[[Any], Any]
    peer_function: Callable[[Any], Any]
    inputs: Mapping[str, Any]
    round_count: int = 3


def run_benchmarks(generate: Callable[[], Iterator[Benchmark]], description: str | None) -> None:
    """Parse the command line, and run the selected benchmarks that `generate` yields."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", default="", help="a substring of the operation's name")
    arguments = parser.parse_args()
    restart_on_one_core()
    for benchmark in generate():
        if arguments.only in benchmark.operation:
            speedups = {name: compare_on_input(benchmark, name) for name in benchmark.inputs}
            print_rows(benchmark.operation, benchmark.peer_name, speedups)


def compare_on_input(benchmark: Benchmark, input_name: str) -> float:
    """Print the ratio of the two mean results for one input, and return jetray's speedup."""
    inputs = benchmark.inputs[input_name]
    results = {}

    def run_jetray() -> None:
        results["jetray"] = benchmark.jetray_function(inputs)

    def run_peer() -> None:
        results["peer"] = benchmark.peer_function(inputs)

    speedup = measure_speedup(run_jetray, run_peer, benchmark.round_count)
    mean_ratio = np.mean(results["jetray"]) / np.mean(results["peer"])
    print_note(
        f"{benchmark.operation}, {input_name}: the result is {mean_ratio:.4f} times the peer's"
    )
    return speedup


def generate_benchmarks() -> Iterator[Benchmark]:
    random = np.random.default_rng()  # unseeded, so that no code is tuned to particular events
    jets = sample_bundled_jets(random, 1000)
    small_events = generate_dijets(random, 100, 60, 0)
    large_events = generate_dijets(random, 3, 60, 5000)

    inputs = {"jets": jets, "jets of 150": sample_bundled_jets(random, 300, split_count=3)}
    for n in (1, 2, 3):
        jetray_function = partial(observables.n_subjettiness, n=n)
        peer_function = partial(compute_fastjet_tau, n)
        yield Benchmark(f"τ{n}", "FastJet, one pass", jetray_function, peer_function, inputs)

    inputs = {"jets": jets} | label_by_particle_count(large_events)
    for title, algorithm, options in (
        ("kT, winner takes all", fastjet.kt_algorithm, {"R": RADIUS, "scheme": "wta"}),
        ("kT", fastjet.kt_algorithm, {"R": RADIUS, "scheme": "E"}),
        ("C/A", fastjet.cambridge_algorithm, {"R": RADIUS / 2, "beta": np.inf, "scheme": "E"}),
    ):
        scheme = fastjet.E_scheme if options["scheme"] == "E" else fastjet.WTA_pt_scheme
        jetray_function = partial(count_jetray_jets, **options)
        definition = fastjet.JetDefinition(algorithm, RADIUS, scheme)
        peer_function = partial(count_fastjet_jets, definition)
        yield Benchmark(title, "FastJet", jetray_function, peer_function, inputs)

    inputs = label_by_particle_count(small_events[:30], generate_dijets(random, 2, 60, 140))
    peer_function = map_over_events(compute_numpy_thrust)
    yield Benchmark("Thrust", "NumPy, all planes", observables.thrust, peer_function, inputs)

    inputs = label_by_particle_count(small_events, large_events[:1])
    peer_function = map_over_events(compute_pot_isotropy)
    yield Benchmark("Isotropy", "POT", observables.isotropy, peer_function, inputs)

    rho = float(observables.pileup_density(large_events).mean())
    inputs = label_by_particle_count(generate_dijets(random, 1, 60, 1000), large_events[:1])
    jetray_function = partial(compute_jetray_remaining_pt, rho=rho)
    peer_function = map_over_events(partial(compute_pot_remaining_pt, rho=rho))
    yield Benchmark("Pileup subtraction", "POT, sparse", jetray_function, peer_function, inputs)


def label_by_particle_count(*batches: Jets) -> dict[str, Jets]:
    """Return the batches, keyed by the particle count of their first event."""
    return {f"{events.counts[0]:,} particles": events for events in batches}


def sample_bundled_jets(random: np.random.Generator, jet_count: int, split_count: int = 1) -> Jets:
    """Sample bundled jets of all classes. Each particle is split into `split_count` nearby ones."""
    candidates = jetray.read(BUNDLED_SAMPLE)
    if split_count > 1:
        candidates = candidates[candidates.counts * split_count > 110]
    jets = candidates[random.choice(len(candidates), jet_count, replace=False)]
    if split_count == 1:
        return jets
    pt, y, phi = compute_pt_y_phi(jets.p4).T.repeat(split_count, axis=1)
    fractions = random.dirichlet(np.ones(split_count), jets.p4.shape[1]).ravel()
    p4 = build_massless_p4(pt * fractions, random.normal(y, 0.02), random.normal(phi, 0.02))
    return Jets(p4, jets.offsets * split_count, jets.axis).in_order()


def generate_dijets(
    random: np.random.Generator, event_count: int, hard_count: int, soft_count: int
) -> Jets:
    """Generate events of `hard_count` particles in two opposite jets, and uniform pileup."""
    hard_shape = event_count, hard_count
    soft_shape = event_count, soft_count
    y = random.normal(random.normal(0, 1, (event_count, 1)), 0.3, hard_shape)
    phi = random.normal(random.uniform(0, np.pi, (event_count, 1)), 0.3, hard_shape)
    y[:, ::2] *= -1
    phi[:, ::2] += np.pi
    pt = np.hstack([random.exponential(3, hard_shape), random.exponential(0.5, soft_shape)])
    y = np.hstack([y, random.uniform(-Y_MAX, Y_MAX, soft_shape)])
    phi = np.hstack([phi, random.uniform(-np.pi, np.pi, soft_shape)])
    p4 = build_massless_p4(pt.ravel(), y.ravel(), phi.ravel())
    offsets = np.arange(event_count + 1) * (hard_count + soft_count)
    return Jets(p4, offsets, np.zeros((2, event_count)))


def map_over_events(function: Callable[[Jets], float]) -> Callable[[Jets], list[float]]:
    """Return a function that applies `function` to each event of a batch."""
    return lambda events: [function(events[i : i + 1]) for i in range(len(events))]


def cluster_with_fastjet(definition: Any, events: Jets) -> Any:
    """Cluster `events` with FastJet, and return the `ClusterSequence`."""
    fastjet._swig.ClusterSequence.set_fastjet_banner_stream(None)
    particles = ak.zip(dict(zip(("px", "py", "pz", "E"), events.p4.astype(float), strict=True)))
    return fastjet.ClusterSequence(ak.unflatten(particles, events.counts), definition)


@cache
def get_kt_sequence(jets: Jets) -> Any:
    """Return the `ClusterSequence` that FastJet's τ needs. Caching excludes it from the timing."""
    return cluster_with_fastjet(fastjet.JetDefinition(fastjet.kt_algorithm, 1.0), jets)


def compute_fastjet_tau(n: int, jets: Jets) -> Array:
    sequence = get_kt_sequence(jets)
    return sequence.njettiness("UnnormalizedMeasure", "OnePass_WTA_KT_Axes", [n]).to_numpy()


def count_fastjet_jets(definition: Any, events: Jets) -> Array:
    return ak.num(cluster_with_fastjet(definition, events).constituent_index()).to_numpy()


def count_jetray_jets(events: Jets, **options: Any) -> Array:
    return np.bincount(observables.recombine(events, **options).parent)


def compute_numpy_thrust(event: Jets) -> float:
    """Return thrust by testing each plane through two particles."""
    p = event.p4[:3].T
    i, j = np.triu_indices(len(p), 1)
    signs = np.sign(np.cross(p[i], p[j]) @ p.T)
    signs[np.arange(len(i)), [i, j]] = 0
    partial_sums = signs @ p
    signed_sums = [partial_sums + a * p[i] + b * p[j] for a in (1, -1) for b in (1, -1)]
    return np.linalg.norm(signed_sums, axis=-1).max() / np.linalg.norm(p, axis=1).sum()


def compute_pot_isotropy(event: Jets) -> float:
    energy = event.p4[3]
    costs = 2 - 2 * (event.p4[:3] / energy).T @ SPHERE_POINTS.T
    return ot.emd2(energy / energy.sum(), ot.unif(len(SPHERE_POINTS)), costs, numItermax=10**9)


def compute_jetray_remaining_pt(events: Jets, rho: float) -> Array:
    subtracted = observables.subtract_pileup(events, rho, y_max=Y_MAX, R=RADIUS)
    return sum_rows(np.hypot(*subtracted.p4[:2]), subtracted.offsets)


def compute_pot_remaining_pt(event: Jets, rho: float) -> float:
    pt, y, phi = event[0].T
    periods = (100, 2 * np.pi)
    particle_tree = KDTree(np.column_stack([y, phi]) % periods, boxsize=periods)
    ghost_tree = KDTree(GHOST_POINTS % periods, boxsize=periods)
    pairs = particle_tree.sparse_distance_matrix(ghost_tree, RADIUS, output_type="ndarray")
    n, m = len(pt), len(GHOST_POINTS)
    pileup_pt = rho * 4 * np.pi * Y_MAX
    # A dummy row supplies any ghost at cost 1, and a dummy column absorbs any particle at cost 0.
    rows = np.concatenate([pairs["i"], np.full(m, n), np.arange(n + 1)])
    columns = np.concatenate([pairs["j"], np.arange(m), np.full(n + 1, m)])
    costs = np.concatenate([pairs["v"] / RADIUS, np.ones(m), np.zeros(n + 1)])
    sources = np.append(pt, pileup_pt)
    sinks = np.append(np.full(m, pileup_pt / m), pt.sum())
    cost_matrix = coo_matrix((costs, (rows, columns)))
    plan = ot.emd(sources / sources.sum(), sinks / sinks.sum(), cost_matrix, 10**9)
    return plan.tocsr()[:n, [m]].sum() * sources.sum()


if __name__ == "__main__":
    run_benchmarks(generate_benchmarks, __doc__)
