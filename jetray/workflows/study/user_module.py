"""Checking the user's module of a study on the driver, before Ray starts."""

from functools import cache

from jetray.config import StudyConfig
from jetray.density.config import TrainingConfig
from jetray.density.model_config import ModelConfig
from jetray.taggers.user_code import UserCode
from jetray.workflows.study.bin_edges import build_binning


def check_user_module(config: StudyConfig, code: UserCode) -> str:
    """Try the module on one batch, and return a sentence that describes it.

    Raises:
        UserModuleError: If the module cannot be imported, trained, scored or saved.
    """
    classifier = config.classifier
    classes = config.data.classes if classifier.mode == "shared" else config.data.classes[:2]
    binning = build_binning(config.binning)
    model_config = ModelConfig(
        classes, binning, classifier.network, "classifier", classifier.architecture
    )
    return _check_model(model_config, classifier.training, code)


@cache  # a sweep's trials share models
def _check_model(config: ModelConfig, training_config: TrainingConfig, code: UserCode) -> str:
    from jetray.taggers.importing import import_module_class  # these import torch
    from jetray.taggers.module_check import check_module
    from jetray.taggers.user_module import format_constructor_call

    module_class = import_module_class(code)
    parameter_count = check_module(config, training_config, module_class)
    call = format_constructor_call(config, code.architecture, module_class)
    return f"Classifier: {call}, with {parameter_count:,} parameters"
