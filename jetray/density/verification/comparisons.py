"""Comparisons of each accelerated path with the plain path, on a few small batches.

`accelerated_paths.verify_paths` runs this module as a child process.
"""

import copy
import json
import math
import sys
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from jetray.density.config import TrainingConfig
from jetray.density.gpu.accelerated_paths import RESULT_PREFIX, AcceleratedPath
from jetray.density.inference import scoring
from jetray.density.inference.sampling import run_sampler
from jetray.density.model_config import ModelConfig
from jetray.density.nn.heads import FactorisedHead
from jetray.density.nn.transformer import CausalTransformer, Density, build_transformer
from jetray.density.tokenizer import Binning, Tokens
from jetray.density.training.dataloader import LabelledBatch
from jetray.density.training.trainer import Trainer
from jetray.errors import format_error
from jetray.ragged import Array, compute_offsets, sort_rows

# Relative to float32. bfloat16 has 8 significant bits, and its errors reach half of these limits.
_LOSS_TOLERANCE = 0.02
_GRADIENT_TOLERANCE = 0.1
_LOG_PROB_TOLERANCE = 0.01  # in nats, for each jet
_MIN_EQUAL_FRACTION = 0.75  # rounding may move a sampled constituent into the next cell
_SAMPLED_JET_COUNT = 96
_SLOT_COUNT = 32
_SMALL_BATCH_SIZE = 32
_LARGE_BATCH_SIZE = 1024
# Only `Trainer.backward` is compared, which reads `precision` and `reflections`. The other values
# have no effect.
_TRAINING_CONFIG = TrainingConfig(
    epochs=1,
    batch_size=_SMALL_BATCH_SIZE,
    optimizer="adamw",
    learning_rate=1e-3,
    final_learning_rate=0,
    decay="linear",
    warmup=0,
    weight_decay=0,
    clip=None,
    reflections=False,
    precision="float32",
    validate_every=1,
)


def compare_paths(
    config: ModelConfig,
    device: str,
    passed_paths: Sequence[AcceleratedPath],
    paths: Sequence[AcceleratedPath],
) -> Iterator[str | None]:
    """Yield None for each path that agrees with the plain path, and then the first error."""
    enabled_paths = list(passed_paths)
    for path in paths:
        enabled_paths.append(path)
        try:
            network = build_test_network(config).to(device)
            if path is AcceleratedPath.TRITON_SAMPLER:
                assert isinstance(network, Density)
                error = _compare_sampling(network)
            else:
                error = _compare_training(network, enabled_paths)
        except Exception as exception:
            error = format_error(exception)
        yield error
        if error:
            return


@torch.no_grad()
def build_test_network(config: ModelConfig) -> CausalTransformer:
    """Return a network with noise added to its weights, so that its output depends on attention."""
    network = build_transformer(config)
    generator = torch.Generator().manual_seed(0)
    noise_scale = config.transformer.width**-0.5
    for parameter in network.parameters():
        parameter.add_(torch.randn(parameter.shape, generator=generator), alpha=noise_scale)
    if isinstance(network, Density):
        # Set the stop probability so that samples have tens of constituents, like real jets.
        head = network.head
        if isinstance(head, FactorisedHead):
            head.outputs[0].get_parameter("weight").mul_(0.1)
            head.biases[0][head.stop_index] = -3.5
        else:
            head.output.weight[head.stop_index] = 0
            head.output.bias[head.stop_index] = math.log(head.logit_count / 20)
    return network


@torch.enable_grad()
def _compare_training(network: CausalTransformer, paths: Collection[AcceleratedPath]) -> str | None:
    """Return an error message if the loss or a gradient with `paths` differs from the plain one."""
    plain = Trainer(network, _TRAINING_CONFIG, standalone=True)
    accelerated = Trainer(copy.deepcopy(network), _TRAINING_CONFIG, standalone=True)
    rng = np.random.default_rng(0)
    counts = rng.integers(1, network.binning.max_constituents + 1, _SMALL_BATCH_SIZE)
    # The first batch's graph is replayed with other lengths, and again after a second capture.
    cases = [(lengths, paths) for lengths in (counts, counts[::-1], counts[::2], np.sort(counts))]
    if AcceleratedPath.COMPILE in paths:  # in training, compiled batches are too large for graphs
        paths_without_graphs = [path for path in paths if path is not AcceleratedPath.CUDA_GRAPHS]
        cases.append((np.sort(np.resize(counts, _LARGE_BATCH_SIZE)), paths_without_graphs))
    for batch_counts, enabled_paths in cases:
        accelerated.enable_paths(enabled_paths)
        batch = _generate_batch(batch_counts, network.binning, rng)
        loss_error = _compute_relative_error(accelerated.backward(batch), plain.backward(batch))
        if not loss_error <= _LOSS_TOLERANCE:
            return f"its loss differs from the plain path's by {loss_error:.1%}"
        for name, expected in network.named_parameters():
            actual = accelerated.network.get_parameter(name)
            error = _compute_relative_error(actual.grad, expected.grad)
            if not error <= _GRADIENT_TOLERANCE:
                return f"its gradient of {name} differs from the plain path's by {error:.1%}"
        for parameter in (*plain.parameters, *accelerated.parameters):
            parameter.data *= 0.9  # a replay must read the current weights
    return None


def _generate_batch(counts: Array, binning: Binning, rng: np.random.Generator) -> LabelledBatch:
    """Return random jets with `counts` constituents.

    All have one label: the gradients of two would nearly cancel, and leave only rounding errors.
    """
    offsets = compute_offsets(counts)
    cells = rng.integers(binning.cell_count, size=offsets[-1], dtype=np.int32)
    tokens = Tokens(sort_rows(cells, cells.astype(float), offsets), offsets)
    return LabelledBatch(tokens, np.zeros(len(counts), np.int64), np.arange(len(counts)))


def _compute_relative_error(actual: Tensor | None, expected: Tensor | None) -> float:
    assert actual is not None
    assert expected is not None
    return ((actual - expected).norm() / expected.norm().clamp(min=1e-12)).item()


def _compare_sampling(density: Density) -> str | None:
    """Return an error message if the Triton sampler differs from the scorer or the plain one."""
    class_name = density.classes[0]
    seed = 0
    arguments = density, class_name, _SAMPLED_JET_COUNT, seed, _SLOT_COUNT
    expected, _ = run_sampler(*arguments, use_triton=False)
    actual, log_probs = run_sampler(*arguments, use_triton=True)
    error = abs(log_probs - scoring.compute_log_probs(density, actual, class_name)).max()
    if not error <= _LOG_PROB_TOLERANCE:
        return f"its log-likelihoods differ from the scorer's by up to {error:.2g} nats"
    actual_jets = np.split(actual.cells, actual.offsets[1:-1])
    expected_jets = np.split(expected.cells, expected.offsets[1:-1])
    equal_fraction = np.mean(list(map(np.array_equal, actual_jets, expected_jets)))
    if equal_fraction < _MIN_EQUAL_FRACTION:
        return f"only {equal_fraction:.0%} of its jets equal the plain sampler's"
    return None


def main() -> None:
    """Print one line after opening the device, and then one line for each result."""
    request = json.loads(sys.argv[1])
    device = torch.empty(1, device=request["device"]).device
    passed_paths = [AcceleratedPath(path) for path in request["passed_paths"]]
    paths = [AcceleratedPath(path) for path in request["paths"]]
    with torch.cuda.device(device if device.type == "cuda" else -1):
        print(RESULT_PREFIX + json.dumps(str(device)), flush=True)
        config = ModelConfig.from_json(request["network"])
        for error in compare_paths(config, str(device), passed_paths, paths):
            print(RESULT_PREFIX + json.dumps(error), flush=True)


if __name__ == "__main__":
    main()
