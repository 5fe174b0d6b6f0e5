"""Read options and checks that match the jets scored with `--run` to the run's training data."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from jetray.config.values import normalise_spelling
from jetray.console import get_logger
from jetray.data.files import SourceFile
from jetray.data.model_options import drop_defaults, format_options
from jetray.data.options import ReadOptions
from jetray.density.training_range import RangeCheck
from jetray.errors import JetrayError
from jetray.jets import Jets

if TYPE_CHECKING:
    from jetray.model import Model

logger = get_logger(__name__)


def inherit_read_options(
    model: Model, files: Sequence[SourceFile], read_options: ReadOptions, overrides: Sequence[str]
) -> ReadOptions:
    """Return `read_options` with the options of `model` that `jetray score` would apply to `files`.

    An option in `read_options` takes precedence if it is not the default, or `overrides` sets it.
    """
    from jetray.scorer import choose_read_options  # imports torch

    overridden_keys = {normalise_spelling(override.partition("=")[0]) for override in overrides}
    options = asdict(read_options)
    explicit = drop_defaults(options)
    explicit |= {name: options[name] for name in options if f"read.{name}" in overridden_keys}
    first_file, *other_files = files
    selected = choose_read_options(model, first_file, explicit)
    for file in other_files:
        if choose_read_options(model, file, explicit) != selected:
            raise JetrayError(
                f"{first_file.uri} and {file.uri} need different read options to be scored by "
                "this run. Explore them separately."
            )
    if inherited := {name: selected[name] for name in selected if name not in explicit}:
        logger.info(f"Reading with the run's options: {format_options(inherited)}.")
    return ReadOptions.from_keywords(**selected)


def check_training_range(model: Model, jets: Jets, read_options: ReadOptions) -> None:
    """Raise if `jets`, read with `read_options`, are far outside the model's training range."""
    from jetray.scorer import encode_selected_jets  # imports torch

    check = RangeCheck(model.binning, model.pt_range)
    encode_selected_jets(jets, asdict(read_options), check)
    try:
        check.raise_if_refused()
    except JetrayError as error:
        raise JetrayError(f"--run cannot score the jets of {jets.file[0]}: {error}") from None
