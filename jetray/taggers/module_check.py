"""Trying a user's module on one batch, so that it does not fail hours into a job."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from jetray.density.config import TrainingConfig
from jetray.density.inference.scoring import compute_logits
from jetray.density.model_config import ModelConfig
from jetray.density.nn.network import seed_initialisation
from jetray.density.training.dataloader import LabelledBatch
from jetray.density.training.trainer import Trainer
from jetray.taggers.example_jets import build_example_tokens
from jetray.taggers.module_errors import translate_module_errors
from jetray.taggers.nan_tracing import NanTracer
from jetray.taggers.padded import PaddedBatch
from jetray.taggers.user_code import UserModuleError
from jetray.taggers.user_module import NonFiniteLogitsError, UserClassifier

_LEARNING_RATE = 1e-6


def check_module(
    config: ModelConfig, training_config: TrainingConfig, module_class: type[nn.Module]
) -> int:
    """Train, score and save the module on the CPU, and return its number of parameters.

    Raises:
        UserModuleError: With the cause, and the file and line in the user's code.
    """
    tokens = build_example_tokens(config.binning)
    ids = np.arange(len(tokens))
    jets = LabelledBatch(tokens, ids % len(config.classes), ids)
    with seed_initialisation(0):
        classifier = UserClassifier(config, module_class)
        parameter_count = classifier.count_parameters()
        _require_supported_layers(classifier)
        trainer = Trainer(classifier, training_config, standalone=True)
        for batch in (jets, jets[-1:]):  # a worker's part of a batch can be a single jet
            _check_training(classifier, trainer, batch)
            _check_scoring(classifier, batch)
        if classifier.count_parameters() != parameter_count:
            raise classifier.create_error(
                "creates parameters in its forward pass",
                "they would not be trained. Create them in __init__, or use torch's lazy layers.",
            )
        _require_independent_jets(classifier, jets)
        _require_unnormalised_logits(classifier, jets)
        with translate_module_errors(config.architecture, "cannot be saved and loaded"):
            reloaded = Trainer(UserClassifier(config, module_class), training_config, None, True)
            reloaded.load_checkpoint(trainer.serialise_checkpoint())
    _require_complete_state_dict(classifier, module_class, jets)
    return parameter_count


def _require_supported_layers(classifier: UserClassifier) -> None:
    if any(isinstance(layer, nn.SyncBatchNorm) for layer in classifier.modules()):
        raise classifier.create_error(
            "uses SyncBatchNorm",
            "it would synchronise workers that train different networks. Use BatchNorm1d.",
        )
    for name, value in classifier.module.state_dict().items():
        if not isinstance(value, Tensor):
            raise classifier.create_error(
                "cannot be saved",
                f"'{name}' in its state_dict has the type {type(value).__name__}, and weights are "
                "stored as safetensors. Use a buffer.",
            )


def _check_training(classifier: UserClassifier, trainer: Trainer, jets: LabelledBatch) -> None:
    """Take one step, and raise if the logits or the gradients are invalid."""
    try:
        with classifier.translate_errors():
            trainer.backward(jets)
    except NonFiniteLogitsError as error:
        raise _add_origin(error, classifier, jets) from None
    for name, parameter in classifier.module.named_parameters():
        if parameter.grad is not None and not parameter.grad.to_dense().isfinite().all():
            raise classifier.create_error(
                "has non-finite gradients",
                f"the gradient of '{name}' is NaN or infinite. Note that padding is zero, and that "
                "two constituents can have the same direction.",
                _trace_gradients(classifier, jets),
            )
    trainer.step(jets, _LEARNING_RATE)


def _check_scoring(classifier: UserClassifier, jets: LabelledBatch) -> None:
    try:
        compute_logits(classifier, jets.tokens)
    except NonFiniteLogitsError as error:
        raise _add_origin(error, classifier, jets) from None


def _add_origin(
    error: UserModuleError, classifier: UserClassifier, jets: LabelledBatch
) -> UserModuleError:
    """Return `error` at the line where the non-finite logits originate, in the current mode."""
    batch = _pack_jets(classifier, jets)
    with NanTracer() as tracer:
        logits = classifier.score_particles(batch.groups[0], batch.reflections)
    location = tracer.get_location(logits) or classifier.forward_location
    return UserModuleError(str(error).replace(classifier.forward_location, location, 1))


def _trace_gradients(classifier: UserClassifier, jets: LabelledBatch) -> str:
    """Return the line whose backward pass gives non-finite gradients, or ""."""
    batch = _pack_jets(classifier, jets)
    with NanTracer() as tracer:
        loss = classifier(batch).sum()
    loss.backward()
    return tracer.gradient_location


@torch.no_grad()
def _require_independent_jets(classifier: UserClassifier, jets: LabelledBatch) -> None:
    """Raise if a jet's logits depend on other jets. Scoring batches have jets of one class."""
    classifier.eval()
    batch = _pack_jets(classifier, jets)
    other_particles = batch.groups[0].clone()
    other_particles[1:-1] = other_particles[0]
    logits, other_logits = (
        classifier.compute_logits(replace(batch, groups=[particles]))[[0, -1]]
        for particles in (batch.groups[0], other_particles)
    )
    if not torch.allclose(logits, other_logits, rtol=1e-3, atol=1e-4):
        raise classifier.create_error(
            "mixes the jets of a batch",
            "in evaluation mode, a jet's logits depend on the other jets, which would leak their "
            "class. Check for a missing batch_first=True, or track_running_stats=False.",
        )


def _require_unnormalised_logits(classifier: UserClassifier, jets: LabelledBatch) -> None:
    outputs = compute_logits(classifier, jets.tokens)
    if (outputs >= 0).all() and np.allclose(outputs.sum(axis=1), 1, atol=1e-4):
        raise classifier.create_error(
            "returns probabilities",
            "its outputs add up to 1, but the loss needs logits. Remove the final softmax.",
        )


def _require_complete_state_dict(
    classifier: UserClassifier, module_class: type[nn.Module], jets: LabelledBatch
) -> None:
    """Raise if a new instance with the state dict, as a stage stores it, scores differently."""
    with seed_initialisation(0):
        loaded = UserClassifier(classifier.config, module_class)
    loaded.load_state_dict(classifier.state_dict())
    expected, actual = (compute_logits(network, jets.tokens) for network in (classifier, loaded))
    if not np.allclose(actual, expected, rtol=1e-3, atol=1e-4):
        raise classifier.create_error(
            "has state outside its state_dict",
            "after saving and loading, its logits differ. Keep the values that training changes in "
            "parameters or persistent buffers.",
        )


def _pack_jets(classifier: UserClassifier, jets: LabelledBatch) -> PaddedBatch:
    return classifier.pack_batch(jets.tokens, jets.labels)
