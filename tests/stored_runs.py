"""Run directories with untrained networks, which are written without running a study."""

import pkgutil

import safetensors.torch
import torch
from torch import nn
from torch.nn import functional as F
from typer.testing import CliRunner

import jetray
from jetray.cli import app
from jetray.density.model_config import ModelConfig
from jetray.density.tokenizer import Binning
from jetray.storage.directory import Directory
from jetray.storage.stage import Stage
from jetray.taggers.factory import build_network
from tests.networks import SMALL_TRANSFORMER
from tests.sources import make_jet_table

CLASSES = ("qcd", "top", "w")
BINNING = Binning(max_constituents=24)
USER_ARCHITECTURE = "tests.stored_runs:AttentionTagger"
_CLASSIFIER_ROLES = {
    "classifier": "classifiers",
    "source classifier": "control_networks",
    "unbinned classifier": "control_networks",
}


class AttentionTagger(nn.Module):
    def __init__(self, input_dim, num_classes):
        super().__init__()
        self.norm = nn.BatchNorm1d(input_dim)
        self.embedding = nn.Linear(input_dim, 8)
        self.output = nn.Linear(8, num_classes)

    def forward(self, features, vectors, mask):
        x = self.embedding(self.norm(features).mT).unflatten(2, (2, 4)).transpose(1, 2)
        x = F.scaled_dot_product_attention(x, x, x, mask[:, None] > 0)
        x = x.transpose(1, 2).contiguous().view(len(x), -1, 8)  # `len` needs the strict tracer
        return self.output((x.relu() * mask.mT).sum(1) / 10)


class BatchDependentTagger(AttentionTagger):
    def forward(self, features, vectors, mask):
        return super().forward(features - features.mean(0), vectors, mask)


class DataDependentTagger(AttentionTagger):
    def forward(self, features, vectors, mask):
        if vectors.max() > 100:
            features = features / 2
        return super().forward(features, vectors, mask)


def write_run(path, architecture="pairwise", is_shared=True, read_options=None):
    """Write a run of `CLASSES` with every type of classifier, and return `path`."""
    directory = Directory(path)
    tokens = Stage.from_inputs(directory, "tokens", 1, {"read": read_options or {}})
    tokens.write_manifest([], pt_range=[100, 1000])
    density_config = ModelConfig(CLASSES, BINNING, SMALL_TRANSFORMER, "factorised")
    stages = {
        "tokens": [tokens.name],
        "densities": [write_network_stage(directory, "density", density_config, 0)],
    }
    class_groups = [CLASSES] if is_shared else [("qcd", signal) for signal in CLASSES[1:]]
    for kind, role in _CLASSIFIER_ROLES.items():
        names = stages.setdefault(role, [])
        for classes in class_groups:
            config = ModelConfig(classes, BINNING, SMALL_TRANSFORMER, "classifier", architecture)
            names.append(write_network_stage(directory, kind, config, len(kind) + len(names)))
    directory.write_json("run.json", {"stages": stages})
    return path


def write_network_stage(directory, kind, config, seed):
    """Write a network whose weights have noise, so none is 0, and return its stage's name."""
    module_class = pkgutil.resolve_name(config.architecture) if ":" in config.architecture else None
    network = build_network(config, seed, module_class)
    jets = jetray.to_jets(make_jet_table("top", [*range(2, 50)]))
    network.calibrate_inputs(BINNING.encode(jets))
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
    stage = Stage.from_inputs(directory, kind.replace(" ", "-"), 1, config.classes)
    weights = safetensors.torch.save(network.state_dict())
    record = stage.write_artifact("weights.safetensors", weights, kind=kind)
    stage.write_manifest([record], network=config.to_json())
    return stage.name


def invoke_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
