"""Modules as users write them, and the functions that write and build them."""

import random

import numpy as np
import torch
from torch import nn

from jetray.density.model_config import ModelConfig
from jetray.taggers.factory import build_network
from tests.networks import SMALL_BINNING, SMALL_TRANSFORMER

# Importing my_tagger.py appends a line to the file `imports` in the working directory.
TAGGER_SOURCE = """\
import torch
from torch import nn

from my_layers import pool

with open("imports", "a") as file:
    print(__name__, file=file)


class Tagger(nn.Module):
    def __init__(self, input_dim, num_classes, width=32):
        super().__init__()
        self.embed = nn.Sequential(nn.Conv1d(input_dim, width, 1), nn.ReLU())
        self.head = nn.Sequential(
            nn.BatchNorm1d(width), nn.Linear(width, width), nn.ReLU(), nn.Dropout(0.1),
            nn.Linear(width, num_classes),
        )

    def forward(self, features, vectors, mask):
        return self.head(pool(self.embed(features), mask))


class Failing(Tagger):
    call_count = 0

    def forward(self, features, vectors, mask):
        self.call_count += 1
        if self.call_count > 5 and torch.distributed.is_initialized():
            if torch.distributed.get_rank() == 1:
                raise ValueError("rank 1 failed")
        return super().forward(features, vectors, mask)
"""
LAYERS_SOURCE = "def pool(x, mask):\n    return (x * mask).sum(2) / mask.sum(2)\n"


def write_tagger(directory):
    """Write my_tagger.py and the module that it imports. Return the architecture."""
    (directory / "my_tagger.py").write_text(TAGGER_SOURCE)
    (directory / "my_layers.py").write_text(LAYERS_SOURCE)
    return "my_tagger:Tagger"


def make_model_config(architecture):
    return ModelConfig(("qcd", "top"), SMALL_BINNING, SMALL_TRANSFORMER, "classifier", architecture)


def build_classifier(module_class, seed=1):
    return build_network(make_model_config(f"modules:{module_class.__name__}"), seed, module_class)


class DeepSets(nn.Module):
    def __init__(self, input_dim, num_classes, width):
        super().__init__()
        self.embedding = nn.Linear(input_dim, width)
        self.hidden = nn.Linear(width, width)
        self.output = nn.Linear(width, num_classes)

    def forward(self, features, vectors, mask):
        pooled = (self.embedding(features.mT).relu() * mask.mT).sum(1) / 4
        return self.output(self.transform(self.hidden(pooled)).relu())

    def transform(self, x):
        return x


class Stochastic(DeepSets):
    """Uses three global generators, and a counter that is not in its state dict, as weaver does."""

    def __init__(self, input_dim, num_classes, width):
        super().__init__(input_dim, num_classes, width)
        self.dropout = nn.Dropout(0.2)
        self.register_buffer("call_count", torch.zeros(()), persistent=False)

    def transform(self, x):
        self.call_count += 1
        if self.training and self.call_count > 3:
            x = x * random.uniform(0.9, 1.1) * np.random.uniform(0.9, 1.1)  # noqa: NPY002
        return self.dropout(x)


class Normalised(DeepSets):
    def __init__(self, input_dim, num_classes, width):
        super().__init__(input_dim, num_classes, width)
        self.norm = nn.BatchNorm1d(width)

    def transform(self, x):
        return self.norm(x)


class PartlyTrained(DeepSets):
    def __init__(self, input_dim, num_classes, width):
        super().__init__(input_dim, num_classes, width)
        self.unused = nn.Linear(width, width)
        self.frozen = nn.Linear(width, width).requires_grad_(False)

    def transform(self, x):
        return x + self.frozen(x)


class Tied(DeepSets):
    """Has a tied matrix, a transposed one, an expanded buffer and a name with a slash."""

    def __init__(self, input_dim, num_classes, width):
        super().__init__(input_dim, num_classes, width)
        self.layers = nn.ModuleDict({"a/b": nn.Linear(width, width)})
        self.layers["a/b"].weight = self.hidden.weight
        self.matrix = nn.Parameter(torch.eye(width).T)
        self.register_buffer("scale", torch.ones(1).expand(width))

    def transform(self, x):
        return (x + self.layers["a/b"](x)) @ self.matrix * self.scale


class Lazy(DeepSets):
    def __init__(self, input_dim, num_classes, width):
        super().__init__(input_dim, num_classes, width)
        self.hidden = nn.LazyLinear(width)


class Float64(DeepSets):
    def __init__(self, input_dim, num_classes, width):
        super().__init__(input_dim, num_classes, width)
        self.double()


class ModifiesInputs(DeepSets):
    def forward(self, features, vectors, mask):
        vectors.zero_()
        return super().forward(features.mul_(0.5), vectors, mask.mul_(2))


class RandomProjection(DeepSets):
    """Keeps random values outside its state dict."""

    def __init__(self, input_dim, num_classes, width):
        super().__init__(input_dim, num_classes, width)
        self.projection = torch.randn(width, width) / width

    def transform(self, x):
        return x + x @ self.projection


VALID_MODULES = (
    Stochastic,
    Normalised,
    PartlyTrained,
    Tied,
    Lazy,
    Float64,
    ModifiesInputs,
    RandomProjection,
)
