"""Jobs on Ray beside the same computation without Ray, on two cores, and command latencies.

Each job runs once at its full size and once on a few jets. The first time is that of the complete
job: starting Ray and its workers, computing, and stopping. The difference of the two times is the
computation alone. The peers import their libraries before they are timed.

python -m benchmarks.jobs [--scale 1] [--only answers|training|sampling|emd]
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from multiprocessing.synchronize import Barrier
from pathlib import Path

import jetray
from benchmarks.table import print_note, print_rows
from jetray.config import load_study_config
from jetray.data.files import BUNDLED_SAMPLE
from jetray.runtime.environment import MALLOC_ENVIRONMENT
from jetray.runtime.session import Session
from jetray.runtime.tasks import StageSpec, Task
from jetray.storage.directory import Directory
from jetray.storage.run_index import find_density_weights, load_study_stages
from jetray.workflows.job import ALL_CPUS
from jetray.workflows.study.sampling import Sampler
from jetray.workflows.study.shards import load_binning
from jetray.workflows.study.training.driver import train_networks
from jetray.workflows.study.training.specs import (
    TrainingSpec,
    build_density_specs,
    build_null_specs,
)

CORE_COUNT = 2
STARTUP_JET_COUNT = 20
PEER_WITHOUT_RAY = "the same calls in two processes without Ray"
STUDY_OVERRIDES = ["data.signals=top", "resources.device=cpu"]
# The demo's networks, in a study that is otherwise as small as possible.
SHORT_STUDY_OVERRIDES = [
    *STUDY_OVERRIDES,
    *("density.training.epochs=1", "classifier.training.epochs=1", "controls.source_epochs=1"),
    *(f"synthetic.{split}_jets=100" for split in ("train", "val", "test")),
    *("data.val_jets=100", "data.test_jets=100", "controls.jets=50", "emd.jets=50"),
]


def benchmark_latency(directory: Path, _scale: float) -> None:
    for name, limit_seconds, commands in (
        ("Help", 0.5, {"`--help`": ["--help"], "`run --help`": ["run", "--help"]}),
        ("Rerunning a finished study", 5, {"two classes": build_study_arguments(directory)}),
    ):
        times = {
            label: statistics.median(measure_seconds(run_jetray, *arguments) for _ in range(5))
            for label, arguments in commands.items()
        }
        print_note(f"{name}: {', '.join(f'{label} {times[label]:.2f} s' for label in times)}")
        ratios = {label: limit_seconds / seconds for label, seconds in times.items()}
        print_rows(name, f"its limit of {limit_seconds} s", ratios)


def benchmark_training(directory: Path, scale: float) -> None:
    """Train the demo's density and null control, each on one core, as a study does."""
    tokens_stage = load_study_stages(Directory(directory / "study"))["tokens"][0]

    def build_specs(subdirectory: str, *overrides: str) -> list[TrainingSpec]:
        config = load_study_config("demo", [*STUDY_OVERRIDES, *overrides])
        arguments = Directory(directory / subdirectory), config, tokens_stage
        return [build_density_specs(*arguments)["qcd"], build_null_specs(*arguments)["qcd-a"]]

    def train_on_ray(specs: list[TrainingSpec]) -> None:
        with Session(Directory(directory), ALL_CPUS) as session:
            train_networks(session, "Training", specs)

    epochs_override = f"density.training.epochs={max(1, round(5 * scale))}"
    startup_overrides = [
        "density.training.epochs=1",
        f"data.train_jets={STARTUP_JET_COUNT}",
        f"data.val_jets={STARTUP_JET_COUNT}",
    ]
    print_comparison(
        "Training through Ray Train",
        PEER_WITHOUT_RAY,
        measure_seconds(train_on_ray, build_specs("ray", epochs_override)),
        measure_seconds(train_on_ray, build_specs("ray", *startup_overrides)),
        measure_without_ray(_train_network, build_specs("plain", epochs_override)),
    )


def benchmark_sampling(directory: Path, scale: float) -> None:
    """Sample shards with both log-likelihoods, as a study does."""
    run_directory = Directory(directory / "study")
    tasks = load_study_config("demo", STUDY_OVERRIDES).data.tasks
    binning = load_binning(load_study_stages(run_directory)["tokens"][0])
    sampler = Sampler.from_densities(binning, tasks, find_density_weights(run_directory), seed=1)

    def build_spec(subdirectory: str, jet_count: int) -> StageSpec:
        return sampler.build_stage(Directory(directory / subdirectory), "train", jet_count)

    def sample_on_ray(spec: StageSpec) -> None:
        with Session(Directory(directory), ALL_CPUS, include_dashboard=False) as session:
            session.run_stages("Sampling", spec)

    jet_count = round(16_000 * scale)
    print_comparison(
        "Sampling on Ray actors",
        PEER_WITHOUT_RAY,
        measure_seconds(sample_on_ray, build_spec("ray", jet_count)),
        measure_seconds(sample_on_ray, build_spec("ray", STARTUP_JET_COUNT)),
        measure_without_ray(_run_task, build_spec("plain", jet_count).list_pending_tasks()),
    )


def benchmark_emd(directory: Path, scale: float) -> None:
    """Solve a matrix. Unlike its peer, the command also reads, prepares and stores."""
    files = [BUNDLED_SAMPLE / "train_100M/TTBar_000.parquet", BUNDLED_SAMPLE]  # top jets first
    jet_count = round(2400 * scale**0.5)
    jets = jetray.prepare(jetray.read(files)[:jet_count], rotate=False, reflect=False)
    jetray.emds(jets[:STARTUP_JET_COUNT])  # compiles the kernels, unless they are cached

    def run_emd_command(count: int) -> None:
        run_jetray("emd", *files, "--jets", str(count), "--out", directory / f"emd-{count}")

    print_comparison(
        "`jetray emd` on Ray actors",
        "`jetray.emds` on two threads",
        measure_seconds(run_emd_command, jet_count),
        measure_seconds(run_emd_command, STARTUP_JET_COUNT),
        measure_seconds(partial(jetray.emds, jets, threads=CORE_COUNT)),
    )


def print_comparison(
    operation: str, peer: str, total_seconds: float, startup_seconds: float, peer_seconds: float
) -> None:
    print_note(
        f"{operation}: {total_seconds:.1f} s, and {startup_seconds:.1f} s for {STARTUP_JET_COUNT} "
        f"jets; without Ray {peer_seconds:.1f} s"
    )
    ratios = {
        "without start-up": peer_seconds / (total_seconds - startup_seconds),
        f"with start-up, in {total_seconds:.0f} s": peer_seconds / total_seconds,
    }
    print_rows(operation, peer, ratios)


def build_study_arguments(directory: Path) -> list[str | Path]:
    options = [f"--set={override}" for override in SHORT_STUDY_OVERRIDES]
    return ["run", "demo", "--out", directory / "study", *options]


def run_jetray(*arguments: str | Path) -> None:
    executable = Path(sys.executable).with_name("jetray")
    result = subprocess.run([executable, *arguments], capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)


def measure_seconds(function: Callable[..., object], *arguments: object) -> float:
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def measure_without_ray(function: Callable[..., None], tasks: Iterable[object]) -> float:
    """Return the seconds that a pool of warm processes takes for `tasks`."""
    context = multiprocessing.get_context("spawn")
    ready_barrier = context.Barrier(CORE_COUNT + 1)
    with context.Pool(CORE_COUNT, _warm_up, [ready_barrier]) as pool:
        ready_barrier.wait(timeout=600)
        return measure_seconds(pool.map, function, tasks, 1)


def _warm_up(ready_barrier: Barrier) -> None:
    for module in ("jetray.model", "jetray.workflows.study.training.worker", "torch._dynamo"):
        import_module(module)
    import_module("torch").set_num_threads(1)
    ready_barrier.wait()


def _train_network(spec: TrainingSpec) -> None:
    import torch

    from jetray.workflows.study.training.worker import train_network

    train_network(spec, torch.device("cpu"))


def _run_task(task: Task) -> None:
    task.run()


BENCHMARKS = {
    "answers": benchmark_latency,
    "training": benchmark_training,
    "sampling": benchmark_sampling,
    "emd": benchmark_emd,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="Multiplies the size of each job.")
    parser.add_argument("--only", choices=BENCHMARKS, nargs="+", default=list(BENCHMARKS))
    arguments = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORE_COUNT])
    for name in [name for name in os.environ if name.startswith(("JETRAY_", "MLFLOW_"))]:
        del os.environ[name]
    # The peers get the same allocator settings as Ray's workers.
    os.environ.update(MALLOC_ENVIRONMENT, RAY_ADDRESS="local")
    os.environ["RAY_OVERRIDE_RESOURCES"] = f'{{"CPU": {CORE_COUNT}, "GPU": 0}}'
    with tempfile.TemporaryDirectory() as scratch_path:
        directory = Path(scratch_path)
        if arguments.only != ["emd"]:
            seconds = measure_seconds(run_jetray, *build_study_arguments(directory))
            print_note(f"A short study takes {seconds:.0f} s")
        for name in arguments.only:
            BENCHMARKS[name](directory, arguments.scale)


if __name__ == "__main__":
    main()
