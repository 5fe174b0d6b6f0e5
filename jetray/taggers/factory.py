"""Building the network that a `ModelConfig` describes."""

from typing import Any

import torch

from jetray.density.config import CAUSAL_TRANSFORMER, PAIRWISE_TRANSFORMER
from jetray.density.model_config import ModelConfig
from jetray.density.nn.network import Network, seed_initialisation
from jetray.density.nn.transformer import build_transformer
from jetray.errors import JetrayError, shorten_text
from jetray.taggers.pairwise import PairwiseTransformer
from jetray.taggers.user_module import UserClassifier


class ArchitectureRequiredError(JetrayError):
    """The network is a user's module, and the caller did not provide its class."""


def build_network(
    config: ModelConfig, seed: int = 0, module_class: type[torch.nn.Module] | None = None
) -> Network[Any]:
    """Return a network initialised from `seed`, without changing any global random state.

    A user's architecture requires `module_class`. Its name in `config` is never imported, because
    `config` may come from a run directory.
    """
    if config.architecture == CAUSAL_TRANSFORMER:
        return build_transformer(config, seed)
    with seed_initialisation(seed):
        if config.architecture == PAIRWISE_TRANSFORMER:
            return PairwiseTransformer(config)
        if module_class is None:
            raise ArchitectureRequiredError(
                f"This classifier is the module '{shorten_text(config.architecture, 200)}', and "
                "jetray never imports code that a run directory names. If you trust that code, "
                "pass it with --architecture, or as architecture= in Python."
            )
        return UserClassifier(config, module_class)
