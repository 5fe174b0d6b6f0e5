"""The source jets of a closure test, sampled from a density whose optimum is known."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from jetray.config import StudyConfig
from jetray.config.study import ANALYTIC, BUILT_IN_TRUTHS
from jetray.density.model_config import ModelConfig
from jetray.density.tokenizer import Binning
from jetray.errors import JetrayError
from jetray.runtime.tasks import StageSpec
from jetray.seeds import derive_seed
from jetray.storage.directory import Directory
from jetray.storage.run_index import find_density_weights
from jetray.storage.stage import Stage
from jetray.workflows.study.sampling import Sample, Sampler, list_sampler_warnings
from jetray.workflows.study.shards import get_split_sizes

if TYPE_CHECKING:
    from jetray.density.analytic import AnalyticProcess
    from jetray.density.shower import ShowerProcess

VERSION = 1  # also covers the processes of the built-in truths


def build_truth_stage(run_directory: Directory, config: StudyConfig) -> StageSpec:
    """Return a stage like that of tokens, whose shards also have the true log-likelihoods."""
    data = config.data
    is_built_in = data.truth in BUILT_IN_TRUTHS
    create_sampler = _create_built_in_sampler if is_built_in else _create_model_sampler
    sampler = create_sampler(config, derive_seed(config.seed, "truth"))
    _require_same_binning(config, sampler.binning)
    jet_counts = {split: size or 0 for split, size in get_split_sizes(data).items()}
    stage = Stage.from_inputs(run_directory, "truth", VERSION, sampler.settings | jet_counts)
    tasks = [
        task
        for split, jet_count in jet_counts.items()
        for task in sampler.build_tasks(stage, split, jet_count)
    ]
    summary = {
        "binning": sampler.binning.to_json(),
        "classes": dict.fromkeys(data.classes, jet_counts),
        "truth": data.truth,
    }
    return StageSpec(
        stage, tasks, summary, allow_gpu=not is_built_in, list_warnings=list_sampler_warnings
    )


def _load_built_in_truth(truth: str) -> tuple[type[AnalyticProcess | ShowerProcess], list[str]]:
    """Return the process type and the class names of one of `BUILT_IN_TRUTHS`."""
    from jetray.density import analytic, shower  # scipy.stats and Numba are slow to import

    if truth == ANALYTIC:
        return analytic.AnalyticProcess, list(analytic.CLASSES)
    return shower.ShowerProcess, list(shower.CLASSES)


def _create_built_in_sampler(config: StudyConfig, seed: int) -> Sampler:
    truth, classes = str(config.data.truth), config.data.classes
    _, truth_classes = _load_built_in_truth(truth)
    _require_classes(config, truth_classes)
    functions = {name: partial(_sample_built_in_truth, truth, classes, name) for name in classes}
    return Sampler(Binning(), functions, seed, [truth])


def _sample_built_in_truth(
    truth: str, classes: Sequence[str], class_name: str, jet_count: int, seed: int
) -> Sample:
    process_type, _ = _load_built_in_truth(truth)
    process = process_type(Binning())
    tokens = process.sample_tokens(class_name, jet_count, seed)
    log_probs = {f"log_prob_{name}": process.compute_log_probs(tokens, name) for name in classes}
    return Sample(tokens, log_probs, fallbacks={})


def _create_model_sampler(config: StudyConfig, seed: int) -> Sampler:
    """Return the sampler of the finished study that `data.truth` names."""
    available_densities = find_density_weights(Directory(str(config.data.truth)))
    _require_classes(config, list(available_densities))
    densities = {name: available_densities[name] for name in config.data.classes}
    density_stage = Stage(densities[config.data.background].directory)
    binning = ModelConfig.from_json(density_stage.summary["network"]).binning
    return Sampler.from_densities(binning, config.data.tasks, densities, seed)


def _require_classes(config: StudyConfig, truth_classes: Sequence[str]) -> None:
    if unknown := [name for name in config.data.classes if name not in truth_classes]:
        background, *signals = truth_classes
        raise JetrayError(
            f"The truth {config.data.truth} has no class '{unknown[0]}'. Choose among its classes: "
            f"--set data.background={background} --set data.signals={','.join(signals)}"
        )


def _require_same_binning(config: StudyConfig, truth_binning: Binning) -> None:
    bins = config.binning
    required = *(axis.edge_count for axis in truth_binning.axes), truth_binning.max_constituents
    if required != (bins.pt_edges, bins.eta_edges, bins.phi_edges, bins.max_constituents):
        raise JetrayError(
            "A closure test takes its truth's bins. Set binning.pt_edges, eta_edges, phi_edges and "
            f"max_constituents to {', '.join(map(str, required))}."
        )
