"""The forward and backward passes of a training step, captured and replayed as CUDA graphs.

A step launches about a thousand kernels. For a batch of a few hundred jets, a GPU runs them
several times faster than Python launches them.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from jetray.density.gpu.cuda import capture_graph
from jetray.density.nn.attention import FlashAttention
from jetray.density.nn.batch import Batch
from jetray.density.nn.network import Network

_MAX_ACTIVATION_COUNT = 2**23  # rows × width; a larger batch saturates the GPU without a graph
_MAX_GRAPH_COUNT = 64


class _BatchShape(NamedTuple):
    """The properties of a batch that are constant in a graph."""

    row_count: int
    jet_count: int
    max_length: int
    input_count: int  # one more with `Batch.unbinned`


@dataclass(frozen=True)
class _CapturedGraph:
    """A graph with its static tensors. A replay reads `inputs` and overwrites `loss`."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Tensor


class SummedLoss(nn.Module):
    """A network's loss, summed over a batch. Small batches run as one CUDA graph per shape."""

    def __init__(self, network: Network[Any]) -> None:
        super().__init__()
        self.network = network
        self.use_graphs = True
        self.weights = dict(network.named_parameters())
        self.graphs: dict[_BatchShape, _CapturedGraph] = {}
        self.flat_gradient = torch.empty(0, device=network.device)  # an output of every graph

    def forward(self, batch: Any) -> Tensor:
        if not isinstance(batch, Batch):  # only the causal transformer's steps are captured
            return self.network(batch).sum()
        attention = batch.attention
        row_count = len(batch.cells)
        is_small = row_count * self.network.config.transformer.width <= _MAX_ACTIVATION_COUNT
        if not (self.use_graphs and is_small and isinstance(attention, FlashAttention)):
            return self.network(batch).sum()
        inputs = [value for value in vars(batch).values() if isinstance(value, Tensor)]
        inputs.append(attention.offsets)
        shape = _BatchShape(row_count, len(batch.labels), attention.max_length, len(inputs))
        if shape not in self.graphs:
            if len(self.graphs) == _MAX_GRAPH_COUNT:
                return self.network(batch).sum()
            self.graphs[shape] = self._capture_step(batch, inputs)
        captured = self.graphs[shape]
        for static_input, value in zip(captured.inputs, inputs, strict=True):
            static_input.copy_(value)
        captured.graph.replay()
        return _PrecomputedGradient.apply(captured.loss, self.flat_gradient, *self.weights.values())

    def _capture_step(self, batch: Batch, inputs: list[Tensor]) -> _CapturedGraph:
        """Capture a step on `batch`, whose tensors `inputs` become the graph's static inputs."""
        # All graphs use one memory pool, because a graph's outputs are read before the next runs.
        pool = next((captured.graph.pool() for captured in self.graphs.values()), None)
        run_step = partial(self._compute_loss_and_gradient, batch)
        graph, loss = capture_graph(run_step, self.network.device, pool)
        return _CapturedGraph(graph, inputs, loss)

    def _compute_loss_and_gradient(self, batch: Batch) -> Tensor:
        """Return the summed loss, and write its gradient to `flat_gradient`."""
        # New leaves alias the parameters, whose autograd nodes belong to another CUDA stream.
        leaves: dict[str, Tensor] = {
            name: nn.Parameter(weight.detach()) for name, weight in self.weights.items()
        }
        device_type = self.network.device.type
        # Cached bfloat16 casts of the weights would be stale in a replay.
        with torch.autocast(device_type, torch.bfloat16, cache_enabled=False):
            loss = torch.func.functional_call(self.network, leaves, (batch,)).sum()
        with torch.autocast(device_type, enabled=False):
            gradients = torch.autograd.grad(loss, list(leaves.values()))
        torch.cat([gradient.flatten() for gradient in gradients], out=self.flat_gradient)
        return loss.detach()


class _PrecomputedGradient(torch.autograd.Function):
    """Passes a graph's gradient through autograd, so that DDP all-reduces it like any other."""

    @staticmethod
    def forward(context: Any, loss: Tensor, flat_gradient: Tensor, *weights: Tensor) -> Tensor:
        context.flat_gradient = flat_gradient
        context.shapes = [weight.shape for weight in weights]
        return loss.clone()

    @staticmethod
    def backward(context: Any, loss_gradient: Tensor) -> tuple[Tensor | None, ...]:
        sizes = [shape.numel() for shape in context.shapes]
        gradients = (context.flat_gradient * loss_gradient).split(sizes)
        return None, None, *map(Tensor.view, gradients, context.shapes)
