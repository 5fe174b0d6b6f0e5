from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from jetray.density.inference.scoring import compute_logits
from jetray.density.model_config import ModelConfig
from jetray.density.nn.attention import build_causal_attention
from jetray.density.nn.transformer import Block, build_transformer
from jetray.density.tokenizer import Binning
from tests.networks import (
    PUBLISHED_TRANSFORMER,
    SMALL_TRANSFORMER,
    make_network,
    make_random_tokens,
    make_tokens,
)


def convert_to_torch_layer(block):
    """Return an `nn.TransformerEncoderLayer` with the weights of `block`."""
    config = SMALL_TRANSFORMER
    layer = nn.TransformerEncoderLayer(
        config.width, config.heads, config.feedforward, 0.0, "gelu", norm_first=True
    )
    layer.norm1 = block.attention_norm
    layer.norm2 = block.feedforward_norm
    layer.linear1 = block.up
    layer.linear2 = block.down
    layer.self_attn.out_proj = block.mix
    for name, parameter in (("in_proj_weight", block.qkv.weight), ("in_proj_bias", block.qkv.bias)):
        # (heads, 3, head_size) -> (3, heads, head_size)
        reordered = parameter.unflatten(0, (config.heads, 3, -1)).transpose(0, 1).flatten(0, 2)
        setattr(layer.self_attn, name, nn.Parameter(reordered))
    return layer


@pytest.mark.parametrize("mode", ["scoring", "float32", "bfloat16"])
@pytest.mark.parametrize("lengths", [[1], [2, 2, 2, 5, 9, 9, 17], [7, 3, 12, 1, 4]])
def test_block_on_flat_batch_matches_torch_layer_on_each_jet(device, mode, lengths):
    torch.manual_seed(0)
    block = Block(SMALL_TRANSFORMER).to(device)
    jet_row_count = sum(lengths)
    x = torch.randn(jet_row_count + 5, SMALL_TRANSFORMER.width, device=device, requires_grad=True)
    layer = convert_to_torch_layer(block)
    make_mask = nn.Transformer.generate_square_subsequent_mask
    jets = x[:jet_row_count].split(lengths)
    expected = torch.cat([layer(jet, make_mask(len(jet), device)) for jet in jets])
    use_bfloat16 = mode == "bfloat16"
    with (
        torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16),
        torch.set_grad_enabled(mode != "scoring"),
    ):
        attention = build_causal_attention(np.array(lengths), len(x), device, use_bfloat16)
        actual = block(x, attention)[:jet_row_count]
    tolerance = {"atol": 5e-2 if use_bfloat16 else 1e-4, "rtol": 0}
    torch.testing.assert_close(actual, expected, **tolerance)
    if mode != "scoring":
        output_gradient = torch.randn_like(expected)
        (actual_gradient,) = torch.autograd.grad(actual, x, output_gradient)
        (expected_gradient,) = torch.autograd.grad(expected, x, output_gradient)
        torch.testing.assert_close(actual_gradient, expected_gradient, **tolerance)


def test_build_transformer_matches_published_parameter_count():
    density = build_transformer(ModelConfig(("top",), Binning(), PUBLISHED_TRANSFORMER, "joint"))
    parameter_count = sum(parameter.numel() for parameter in density.parameters())
    assert density.head.output.out_features == 39_402
    assert parameter_count == pytest.approx(13.3e6, abs=0.05e6)


def test_classifier_depends_on_order_within_pt_bin(device):
    transformer = replace(SMALL_TRANSFORMER, kinematics=False)
    classifier = make_network("classifier", transformer=transformer, device=device, noise=0.3)
    logits = compute_logits(classifier, make_tokens([(45, 41, 3), (41, 45, 3)]))
    assert abs(logits[0] - logits[1]).max() > 1e-3


def test_classifier_depends_on_unbinned_coordinates(device):
    classifier = make_network("classifier", device=device, noise=0.3)
    tokens = make_random_tokens(9)
    binned_logits = compute_logits(classifier, tokens)
    pt, eta, phi = classifier.binning.get_cell_centres(tokens.cells)
    coordinates = np.stack([np.log(pt), eta, phi])
    centred_logits = compute_logits(classifier, replace(tokens, unbinned=coordinates))
    assert centred_logits == pytest.approx(binned_logits, abs=1e-4)
    coordinates[1, -1] += 0.1
    shifted_logits = compute_logits(classifier, replace(tokens, unbinned=coordinates))
    is_changed = abs(shifted_logits - binned_logits).max(1) > 1e-4
    assert is_changed.tolist() == [False] * 8 + [True]
