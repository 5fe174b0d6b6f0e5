"""The configs of a network and of its training. Importing this module does not load torch.

The fields have no default values: `jetray/presets/*.yaml` is the only source of defaults.
"""

from dataclasses import dataclass
from typing import Literal

from jetray.errors import JetrayError

# Not a `type` statement, which would hide the choices from the config loader.
Head = Literal["kernel", "factorised", "joint"]

# The built-in architectures. Every density is a causal transformer.
CAUSAL_TRANSFORMER = "transformer"
PAIRWISE_TRANSFORMER = "pairwise"


def require_within(config: object, **limits: tuple[float, float]) -> None:
    """Raise if a field of `config` is not None and lies outside its (minimum, maximum)."""
    for name, (minimum, maximum) in limits.items():
        value = getattr(config, name)
        if value is not None and not minimum <= value <= maximum:
            raise JetrayError(f"{name} must be between {minimum:,} and {maximum:,}, not {value}")


@dataclass(frozen=True)
class TransformerConfig:
    """The architecture of the transformer backbone.

    Attributes:
        width: The dimension of the hidden states.
        layers: The number of transformer blocks.
        heads: The number of attention heads in each block. It must divide `width`.
        feedforward: The inner dimension of each block's feed-forward network.
        kinematics: Whether the input has, in addition to the bin embeddings, continuous features
            of the constituent and of the jet up to that constituent.
    """

    width: int
    layers: int
    heads: int
    feedforward: int
    kinematics: bool

    def __post_init__(self) -> None:
        require_within(self, width=(4, 8192), layers=(1, 256), heads=(1, 256))
        require_within(self, feedforward=(1, 65536))
        if self.width % self.heads:
            raise JetrayError(f"width ({self.width}) must be a multiple of heads ({self.heads})")


@dataclass(frozen=True)
class TrainingConfig:
    """The hyperparameters of training. The learning rate warms up linearly and then decays.

    Attributes:
        epochs: The number of passes over the training jets.
        batch_size: The number of jets per step, summed over all workers.
        optimizer: "muon" uses Muon for the hidden matrices and AdamW for the other parameters.
            "adamw" uses AdamW for all parameters. "adam" is Adam with an L2 penalty, as published.
        learning_rate: The peak learning rate, at the end of the warm-up.
        final_learning_rate: The learning rate at the end of training.
        decay: The shape of the schedule from `learning_rate` to `final_learning_rate`.
        warmup: The fraction of all steps that the warm-up takes.
        weight_decay: The decoupled weight decay of matrices. With "adam", the coefficient of the
            L2 penalty on all parameters.
        clip: The maximum gradient norm, or None for no clipping.
        reflections: Whether successive epochs cycle through each jet's four reflections.
        precision: The dtype of matrix products. "auto" is bfloat16 if the hardware supports it.
        validate_every: The number of steps between validations. Each epoch also ends with one.
    """

    epochs: int
    batch_size: int
    optimizer: Literal["muon", "adamw", "adam"]
    learning_rate: float
    final_learning_rate: float
    decay: Literal["linear", "cosine"]
    warmup: float
    weight_decay: float
    clip: float | None
    reflections: bool
    precision: Literal["auto", "float32", "bfloat16"]
    validate_every: int

    def __post_init__(self) -> None:
        require_within(self, epochs=(1, 10**5), batch_size=(1, 2**16), validate_every=(1, 10**9))
        require_within(self, learning_rate=(1e-9, 1), final_learning_rate=(0, self.learning_rate))
        require_within(self, warmup=(0, 1), weight_decay=(0, 10), clip=(1e-6, 10**6))
