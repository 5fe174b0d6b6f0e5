"""Autoregressive sampling of jets from a density, with a KV cache."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from jetray.density.gpu import memory
from jetray.density.gpu.accelerated_paths import AcceleratedPath, Fallbacks, verify_paths
from jetray.density.gpu.cuda import has_triton
from jetray.density.inference.kv_cache import allocate_cache, attend_to_cache, copy_cache_rows
from jetray.density.nn.embedding import MOMENT_COUNT
from jetray.density.nn.transformer import Density
from jetray.density.tokenizer import Tokens
from jetray.ragged import Array, compute_offsets

# Slots are idle while a chunk's last jets finish, so a chunk has many jets for each slot.
_JETS_PER_SLOT = 16


def sample_tokens(
    density: Density, class_name: str, jet_count: int, seed: int
) -> tuple[Tokens, Array]:
    """Return `jet_count` jets of the class `class_name`, and their (jets,) log-likelihoods.

    A jet's random numbers depend only on `seed` and its index, so a smaller sample is a prefix of
    a larger one.
    """
    max_batch_size = memory.compute_sampling_batch_size(
        density.config.transformer, density.binning.max_constituents, density.device
    )
    batch_size = max(1, min(jet_count, max_batch_size))
    use_triton = has_triton(density.device) and not verify_sampler(density)
    return run_sampler(density, class_name, jet_count, seed, batch_size, use_triton)


def verify_sampler(density: Density) -> Fallbacks:
    """Return the error of the Triton sampler, if the device has Triton and verification fails."""
    paths = [AcceleratedPath.TRITON_SAMPLER] if has_triton(density.device) else []
    return verify_paths(density.config, density.device, paths)


@torch.no_grad()
def run_sampler(
    density: Density, class_name: str, jet_count: int, seed: int, batch_size: int, use_triton: bool
) -> tuple[Tokens, Array]:
    """Return the result of `sample_tokens` with an explicit sampler and `batch_size`."""
    max_constituents = density.binning.max_constituents
    device = density.device
    if use_triton:
        from jetray.density.inference import continuous_batching  # Triton is slow to import

        sample_chunk = partial(continuous_batching.sample_in_slots, slot_count=batch_size)
        chunk_size = _JETS_PER_SLOT * batch_size
    else:
        cache = allocate_cache(density.config.transformer, max_constituents, batch_size, device)
        sample_chunk = partial(_sample_batch, cache=cache)
        chunk_size = batch_size
    label = torch.tensor([density.classes.index(class_name)], device=device)
    rng = np.random.default_rng(seed)
    token_chunks = []
    log_prob_chunks = [np.empty(0)]
    for start in range(0, jet_count, chunk_size):
        uniforms = rng.random((min(chunk_size, jet_count - start), max_constituents, 3))
        cells, log_probs = sample_chunk(density, label, torch.from_numpy(uniforms).to(device))
        is_constituent = cells != density.binning.cell_count  # (jets, max_constituents)
        offsets = compute_offsets(is_constituent.sum(1).cpu().numpy())
        token_chunks.append(Tokens(cells[is_constituent].int().cpu().numpy(), offsets))
        log_prob_chunks.append(log_probs.cpu().numpy())
    return Tokens.concatenate(token_chunks), np.concatenate(log_prob_chunks)


def _sample_batch(
    density: Density, label: Tensor, uniforms: Tensor, cache: Tensor
) -> tuple[Tensor, Tensor]:
    """Return (jets, max_constituents) cells, padded with the stop token, and (jets,) ln p.

    This is the plain sampler. Its batch shrinks as jets finish.
    """
    jet_count, max_constituents, _ = uniforms.shape
    stop_token = density.binning.cell_count
    device = density.device
    cells = torch.full((jet_count, max_constituents), stop_token, device=device)
    log_probs = torch.zeros(jet_count, dtype=torch.float64, device=device)

    # Row i of these tensors, and of the cache, belongs to the unfinished jet `jet_indices[i]`.
    jet_indices = torch.arange(jet_count, device=device)
    last_cells = torch.full((jet_count,), stop_token, device=device)
    moment_sums = torch.zeros(jet_count, MOMENT_COUNT, dtype=torch.float64, device=device)
    for position in range(max_constituents):
        positions = torch.full_like(last_cells, position)
        attentions = (partial(attend_to_cache, layer_cache, position) for layer_cache in cache)
        leading_cells = cells[jet_indices, : density.head.leading_count]
        step_uniforms = uniforms[jet_indices, position]
        last_cells, token_log_probs = density.sample_next_cells(
            label, last_cells, leading_cells, positions, moment_sums, attentions, step_uniforms
        )  # each (unfinished jets,)
        cells[jet_indices, position] = last_cells
        log_probs[jet_indices] += token_log_probs
        moment_sums += density.embedding.moments[last_cells]

        is_active = (last_cells != stop_token).cpu().numpy()
        active_count = int(is_active.sum())
        if active_count == 0:
            break
        if active_count < len(is_active):
            # The last active rows overwrite the finished rows, so few cache rows are copied.
            finished_rows = np.flatnonzero(~is_active[:active_count])
            trailing_rows = active_count + np.flatnonzero(is_active[active_count:])
            targets, sources = torch.from_numpy(np.stack([finished_rows, trailing_rows])).to(device)
            copy_cache_rows(cache, position + 1, targets, sources)
            for state in (jet_indices, last_cells, moment_sums):
                state[targets] = state[sources]
            jet_indices = jet_indices[:active_count]
            last_cells = last_cells[:active_count]
            moment_sums = moment_sums[:active_count]
    return cells, log_probs
