"""The comparison of the sampler's log-likelihoods with the scorer's, for each sampled shard."""

import pytest

from jetray.density.inference import sampling as inference_sampling
from jetray.errors import JetrayError
from jetray.workflows.study import sampling, scoring
from tests.networks import make_network


@pytest.mark.parametrize("head", ["factorised", "joint"])
def test_sample_and_score_detects_incorrect_attention(head, monkeypatch):
    for module in (sampling, scoring):
        monkeypatch.setattr(module, "load_cached_network", lambda _: make_network(head, noise=0.3))
    arguments = {"top": None}, "top", 200, 0
    assert len(sampling.sample_and_score(*arguments).tokens) == 200

    attend_to_cache = inference_sampling.attend_to_cache
    monkeypatch.setattr(
        inference_sampling, "attend_to_cache", lambda cache, _, qkv: attend_to_cache(cache, 0, qkv)
    )
    with pytest.raises(JetrayError, match="The sampler and the scorer differ"):
        sampling.sample_and_score(*arguments)
