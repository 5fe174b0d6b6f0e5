"""The baseline for the density benchmark: Hugging Face's GPT-2, with one token per cell."""

import numpy as np
import torch
from torch.nn.functional import cross_entropy
from transformers import GPT2Config, GPT2LMHeadModel

from jetray.density.config import TransformerConfig
from jetray.density.tokenizer import Binning, Tokens
from jetray.density.training.dataloader import LabelledBatch

IGNORE_INDEX = -100  # the target that `cross_entropy` skips


class Gpt2Baseline:
    """GPT-2 with the architecture `transformer`, as a density and as a classifier."""

    def __init__(
        self, transformer: TransformerConfig, binning: Binning, device: torch.device
    ) -> None:
        self.stop_token = binning.cell_count
        self.device = device
        config = GPT2Config(
            vocab_size=binning.cell_count + 1,
            n_positions=binning.max_constituents + 1,
            n_embd=transformer.width,
            n_layer=transformer.layers,
            n_head=transformer.heads,
            n_inner=transformer.feedforward,
            activation_function="gelu",  # one fused kernel; the default is slower
            resid_pdrop=0.0,
            embd_pdrop=0.0,
            attn_pdrop=0.0,
            bos_token_id=self.stop_token,
            eos_token_id=self.stop_token,
        )
        self.model = GPT2LMHeadModel(config).to(device)
        self.classifier_head = torch.nn.Linear(transformer.width, 2, device=device)
        parameters = [*self.model.parameters(), *self.classifier_head.parameters()]
        self.optimizer = torch.optim.AdamW(parameters, fused=True)

    def train_density(self, batch: LabelledBatch, use_bfloat16: bool) -> None:
        """Run one training step of next-token prediction."""
        inputs, targets = self._pad_tokens(batch.tokens)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=use_bfloat16):
            logits = self.model(inputs, use_cache=False).logits
            loss = cross_entropy(logits.flatten(0, 1), targets.flatten())
        self._update_weights(loss)

    def train_classifier(self, batch: LabelledBatch, use_bfloat16: bool) -> None:
        """Run one training step of a two-class head on each jet's last hidden state."""
        inputs, _ = self._pad_tokens(batch.tokens)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=use_bfloat16):
            states = self.model.transformer(inputs, use_cache=False).last_hidden_state
            logits = self.classifier_head(states[np.arange(len(batch)), batch.tokens.counts])
            loss = cross_entropy(logits, torch.from_numpy(batch.labels).to(self.device))
        self._update_weights(loss)

    def _pad_tokens(self, tokens: Tokens) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the inputs and targets, padded to the longest jet and not to the maximum length.

        The causal mask already hides the padding from each jet.
        """
        positions = np.arange(tokens.counts.max() + 2)
        sequences = np.full((len(tokens), len(positions)), self.stop_token)  # (jets, positions)
        sequences[(positions > 0) & (positions <= tokens.counts[:, None])] = tokens.cells
        masked = np.where(positions <= tokens.counts[:, None] + 1, sequences, IGNORE_INDEX)
        inputs = torch.from_numpy(sequences[:, :-1].copy())  # (jets, positions - 1)
        targets = torch.from_numpy(masked[:, 1:].copy())
        return inputs.to(self.device), targets.to(self.device)

    def _update_weights(self, loss: torch.Tensor) -> None:
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def sample_jets(self, jet_count: int, max_length: int) -> None:
        """Run `generate` with its KV cache, until a jet of `max_length` would have stopped."""
        start = torch.full((jet_count, 1), self.stop_token, device=self.device)
        self.model.generate(
            start,
            attention_mask=torch.ones_like(start),
            do_sample=True,
            top_k=0,  # the full softmax, as an exact likelihood needs
            use_cache=True,
            max_new_tokens=max_length + 1,
            eos_token_id=None,
            pad_token_id=self.stop_token,
        )
