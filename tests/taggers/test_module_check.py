"""Each faulty module has the comment `expected` on the line that the error must name."""

import inspect
import re
from pathlib import Path

import pytest
import torch
from torch import nn

from jetray.errors import JetrayError
from jetray.taggers.module_check import check_module
from tests.networks import make_training_config
from tests.taggers.modules import VALID_MODULES, DeepSets, make_model_config

TRAINING_CONFIG = make_training_config(optimizer="muon")


class WrongKeywords(DeepSets):
    def __init__(self, in_features, n_classes):  # expected
        super().__init__(in_features, n_classes, 16)


class FailingConstructor(DeepSets):
    def __init__(self, input_dim, num_classes):
        super().__init__(input_dim, num_classes, 16)
        self.attention = nn.MultiheadAttention(16, 3)  # expected


class NoParameters(nn.Module):
    def __init__(self, input_dim, num_classes):  # expected
        super().__init__()


class WrongAxis(DeepSets):
    def forward(self, features, vectors, mask):
        return self.embedding(features)  # expected


class WrongArguments(DeepSets):
    def forward(self, points, features, vectors, mask):  # expected
        return super().forward(features, vectors, mask)


class WrongShape(DeepSets):
    def forward(self, *inputs):  # expected
        return super().forward(*inputs)[:, 0]


class Squeezes(DeepSets):
    def forward(self, *inputs):  # expected
        return super().forward(*inputs).squeeze()


class ReturnsTuple(DeepSets):
    def forward(self, *inputs):  # expected
        return super().forward(*inputs), None


class Detaches(DeepSets):
    def forward(self, *inputs):  # expected
        return super().forward(*inputs).detach()


class LogOfPadding(DeepSets):
    def forward(self, features, vectors, mask):
        harmless = torch.zeros(1).log().exp()
        log_energy = vectors[:, 3:].log()  # expected
        return super().forward(features + log_energy + harmless, vectors, mask)


class NanInEvaluation(DeepSets):
    def transform(self, x):
        return x if self.training else x * torch.nan  # expected


class NanGradient(DeepSets):
    def transform(self, x):
        distances = ((x[:, :, None] - x[:, None]) ** 2).sqrt()  # expected
        return distances.mean(2)


class MixesJets(DeepSets):
    def forward(self, *inputs):  # expected
        logits = super().forward(*inputs)
        return logits - logits.mean(0)


class Normalises(DeepSets):
    def forward(self, *inputs):  # expected
        return super().forward(*inputs).softmax(1)


class UnsavedState(DeepSets):
    offset = 0

    def forward(self, *inputs):  # expected
        if self.training:
            self.offset += 1
        return super().forward(*inputs) + self.offset


class LateParameters(DeepSets):
    def forward(self, *inputs):  # expected
        self.late = nn.Linear(2, 2)
        return self.late(super().forward(*inputs))


@pytest.mark.parametrize(
    ("module_class", "expected_pattern"),
    [
        (WrongKeywords, r"constructed.*'input_dim'.*WrongKeywords\(input_dim=9, num_classes=2\)"),
        (FailingConstructor, "cannot be constructed.*divisible by num_heads"),
        (NoParameters, "no trainable parameters"),
        (WrongAxis, r"forward pass.*cannot be multiplied.*features \(7, 9, 12\)"),
        (WrongArguments, "forward pass.*missing 1 required positional argument"),
        (WrongShape, r"= \(7, 2\), but got a torch.float32 tensor of shape \(7,\)"),
        (Squeezes, r"= \(1, 2\), but got a torch.float32 tensor of shape \(2,\)"),
        (ReturnsTuple, "but got an object of type tuple"),
        (Detaches, "training step.*does not require grad"),
        (LogOfPadding, "non-finite logits.*3 of 7 jets"),
        (NanInEvaluation, "non-finite logits.*7 of 7 jets"),
        (NanGradient, "the gradient of 'embedding.weight' is NaN"),
        (MixesJets, "mixes the jets of a batch"),
        (Normalises, "Remove the final softmax"),
        (UnsavedState, "state outside its state_dict"),
        (LateParameters, "creates parameters in its forward pass"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_check_module_reports_name_cause_and_line(module_class, expected_pattern):
    with pytest.raises(JetrayError, match=f"^The module mine:Net .*{expected_pattern}") as error:
        check_module(make_model_config("mine:Net"), TRAINING_CONFIG, module_class)
    path, line_number = re.search(r" \((.*?), line (\d+)\): ", str(error.value)).groups()
    line = Path(path).read_text().splitlines()[int(line_number) - 1]
    assert line.endswith("# expected")
    assert line in inspect.getsource(module_class)


class Synchronised(DeepSets):
    def __init__(self, input_dim, num_classes):
        super().__init__(input_dim, num_classes, 16)
        self.norm = nn.SyncBatchNorm(16)


class ExtraState(DeepSets):
    def get_extra_state(self):
        return {"version": 2}


@pytest.mark.parametrize(
    ("module_class", "expected"),
    [(Synchronised, "Use BatchNorm1d"), (ExtraState, "'_extra_state' .* has the type dict")],
)
def test_check_module_rejects_unsupported_state(module_class, expected):
    with pytest.raises(JetrayError, match=expected):
        check_module(make_model_config("mine:Net"), TRAINING_CONFIG, module_class)


@pytest.mark.parametrize("module_class", VALID_MODULES)
def test_check_module_counts_parameters_of_valid_module(module_class):
    extra_counts = {"Normalised": 2 * 16, "PartlyTrained": 2 * 17 * 16, "Tied": 16 + 16 * 16}
    expected = 10 * 16 + 17 * 16 + 17 * 2 + extra_counts.get(module_class.__name__, 0)
    assert check_module(make_model_config("mine:Net"), TRAINING_CONFIG, module_class) == expected
