"""The Triton sampler: continuous batching on a GPU, in a fixed number of slots.

When a jet finishes, the next jet starts in its slot. Every step therefore has the same shapes and
needs no synchronisation with the host, so one CUDA graph runs all steps.
"""

from functools import partial

import torch
from torch import Tensor

from jetray.density.gpu.cuda import capture_graph
from jetray.density.inference.triton_attention import attend_in_slots
from jetray.density.nn.embedding import MOMENT_COUNT
from jetray.density.nn.transformer import Density

_POLL_INTERVAL_STEPS = 16  # between checks of whether all jets have finished


def sample_in_slots(
    density: Density, label: Tensor, uniforms: Tensor, slot_count: int
) -> tuple[Tensor, Tensor]:
    """Return (jets, max_constituents) cells, padded with the stop token, and (jets,) ln p."""
    with torch.cuda.device(density.device):
        torch.cuda.empty_cache()  # blocks cached by scoring would add to this process's peak memory
        sampler = SlotSampler(density, label, uniforms, slot_count)
        graph, _ = capture_graph(sampler.sample_next_cells, density.device)
        while not sampler.is_finished():
            for _ in range(_POLL_INTERVAL_STEPS):
                graph.replay()
    return sampler.get_samples()


class SlotSampler:
    """The state of continuous batching. Slot i samples the jet `jet_indices[i]`.

    When no jets remain, a free slot gets the index `jet_count`, and writes to an extra row of the
    outputs that is discarded.
    """

    def __init__(self, density: Density, label: Tensor, uniforms: Tensor, slot_count: int) -> None:
        self.density = density
        self.label = label  # (1,)
        self.uniforms = uniforms
        self.jet_count, self.max_constituents, _ = uniforms.shape
        self.stop_token = density.binning.cell_count
        slot_count = min(slot_count, self.jet_count)
        config = density.config.transformer
        head_size = config.width // config.heads
        with density.device:
            self.cells = torch.full((self.jet_count + 1, self.max_constituents), self.stop_token)
            self.token_log_probs = torch.zeros(self.jet_count + 1, self.max_constituents)
            self.jet_indices = torch.arange(slot_count)
            self.last_started_index = torch.tensor(slot_count - 1)
            self.positions = torch.zeros(slot_count, dtype=torch.int64)
            self.previous_cells = torch.full((slot_count,), self.stop_token)
            self.moment_sums = torch.zeros(slot_count, MOMENT_COUNT, dtype=torch.float64)
            self.cache = torch.empty(
                config.layers, slot_count, config.heads, self.max_constituents, 2, head_size
            )

    def sample_next_cells(self) -> None:
        """Sample one cell in each slot. All updates are in place, as a CUDA graph requires."""
        jet_indices = self.jet_indices
        positions = self.positions
        uniforms = self.uniforms[jet_indices.clamp(max=self.jet_count - 1), positions]  # (slots, 3)
        attentions = (partial(attend_in_slots, cache, positions) for cache in self.cache)
        leading_cells = self.cells[jet_indices, : self.density.head.leading_count]
        cells, log_probs = self.density.sample_next_cells(
            self.label,
            self.previous_cells,
            leading_cells,
            positions,
            self.moment_sums,
            attentions,
            uniforms,
        )  # each (slots,)
        self.cells[jet_indices, positions] = cells
        self.token_log_probs[jet_indices, positions] = log_probs

        # Assign the next jets to the free slots, and reset the state of those slots.
        is_free = (
            (cells == self.stop_token)
            | (positions == self.max_constituents - 1)
            | (jet_indices == self.jet_count)
        )
        next_indices = self.last_started_index + is_free.cumsum(0)  # (slots,)
        self.last_started_index.copy_(next_indices[-1])
        jet_indices.copy_(torch.where(is_free, next_indices.clamp(max=self.jet_count), jet_indices))
        positions.add_(1).masked_fill_(is_free, 0)
        self.previous_cells.copy_(cells).masked_fill_(is_free, self.stop_token)
        moments = self.density.embedding.moments[cells]  # (slots, MOMENT_COUNT)
        self.moment_sums.add_(moments).masked_fill_(is_free[:, None], 0)

    def is_finished(self) -> bool:
        """Return whether all jets have finished. This synchronises with the GPU."""
        return bool((self.jet_indices == self.jet_count).all())

    def get_samples(self) -> tuple[Tensor, Tensor]:
        """Return the (jets, max_constituents) cells and the (jets,) ln p."""
        return self.cells[:-1], self.token_log_probs[:-1].sum(1, dtype=torch.float64)
