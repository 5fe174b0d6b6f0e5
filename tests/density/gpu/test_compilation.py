import pytest
import torch
from torch._dynamo.utils import counters

from jetray.density.gpu import memory
from jetray.density.inference import scoring
from jetray.density.training.trainer import Trainer
from tests.networks import (
    SMALL_BINNING,
    flatten_gradients,
    make_network,
    make_random_batch,
    make_training_config,
)


@pytest.mark.slow
def test_compiled_backward_matches_plain_and_compiles_once(head, device, monkeypatch):
    torch.compiler.reset()
    max_logit_count = 512 * (SMALL_BINNING.cell_count + 1)
    monkeypatch.setattr(memory, "compute_max_logit_count", lambda _: max_logit_count)
    precision, tolerance = ("bfloat16", 0.03) if device.type == "cuda" else ("float32", 1e-4)
    config = make_training_config(precision=precision)
    plain = Trainer(make_network(head, device=device, noise=0.1), config)
    compiled = Trainer(make_network(head, device=device, noise=0.1), config)
    compiled.use_compilation = True
    graph_counts = [counters["stats"]["unique_graphs"]]
    # On a CPU, torch uses a different reduction for more than 4,096 rows.
    for jet_count in (200, 40, 333, 90, 500):
        batch = make_random_batch(jet_count, seed=jet_count)
        actual_loss = compiled.backward(batch).item()
        assert actual_loss == pytest.approx(plain.backward(batch).item(), rel=1e-3)
        actual = flatten_gradients(compiled.network)
        expected = flatten_gradients(plain.network)
        assert (actual - expected).norm() < tolerance * expected.norm()
        scoring.compute_log_probs(compiled.network, batch.tokens, "top")
        graph_counts.append(counters["stats"]["unique_graphs"])
    assert graph_counts[0] < graph_counts[1] == graph_counts[-1]
