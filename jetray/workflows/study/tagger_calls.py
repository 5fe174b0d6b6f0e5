"""Calling a Python tagger on test jets, and turning its outputs into a table of scores."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from jetray.console import open_progress_bar
from jetray.data.scores.columns import normalise_column_names, parse_score_name
from jetray.data.scores.read import ScoreTable
from jetray.errors import JetrayError, format_error
from jetray.jets import Jets
from jetray.ragged import Array
from jetray.workflows.study.held_out_jets import HeldOutJets
from jetray.workflows.study.tagger_inputs import TaggerInputs

if TYPE_CHECKING:
    import torch

type Scores = ArrayLike | torch.Tensor
type Tagger = Callable[[Jets], Scores | Mapping[str, Scores]]


def call_tagger(
    tagger: Tagger, held_out: HeldOutJets, inputs: TaggerInputs, column_names: Sequence[str] | None
) -> ScoreTable:
    """Return the tagger's outputs for `inputs`, with one row for each jet of `held_out` in order.

    Raises:
        JetrayError: If `tagger` raises an exception, which becomes the cause, or at its first
            invalid output. The caller adds the tagger's name to the message.
    """
    jet_count = len(held_out.ids)
    columns: dict[str, Array] = {}
    scored_count = 0
    with open_progress_bar(f"Scoring {held_out.origin} jets", jet_count) as update_progress:
        update_progress(0)
        for jets, ids in inputs:
            try:
                output = tagger(jets)
            except Exception as error:
                raise JetrayError(
                    f"its call on {len(ids):,} {held_out.origin} jets raised {format_error(error)}"
                ) from error
            chunk_columns = convert_output(output, len(ids), column_names)
            if not columns:
                _require_score_column(list(chunk_columns), held_out.config.data.signals)
                columns = {name: np.full(jet_count, np.nan) for name in chunk_columns}
            if chunk_columns.keys() != columns.keys():
                raise JetrayError(
                    f"it returned {', '.join(columns)} for one chunk of jets, and "
                    f"{', '.join(chunk_columns)} for another"
                )
            indices = held_out.id_index.find_indices(ids)
            for name, values in chunk_columns.items():
                is_nan = np.isnan(values)
                if is_nan.any():
                    raise JetrayError(
                        f"its {name} is NaN for {is_nan.sum():,} of {len(ids):,} "
                        f"{held_out.origin} jets, such as id {ids[is_nan.argmax()]}"
                    )
                columns[name][indices] = values
            scored_count += len(ids)
            update_progress(scored_count)
    return ScoreTable(held_out.ids, {name: pa.chunked_array([x]) for name, x in columns.items()})


def convert_output(
    output: object, jet_count: int, column_names: Sequence[str] | None = None
) -> dict[str, Array]:
    """Return a tagger's `output` for `jet_count` jets as (jet_count,) arrays by normalised name.

    >>> convert_output([[0, 1], [2, 3]], 2, ["QCD", "Top"])
    {'qcd': array([0., 2.]), 'top': array([1., 3.])}
    """
    if isinstance(output, Mapping):
        if column_names:
            raise JetrayError("it returned a mapping, so the argument columns does not apply")
        names = normalise_column_names([str(key) for key in output])
        return {
            name: _convert_to_matrix(values, f"its {name}", jet_count, 1)[:, 0]
            for name, values in zip(names, output.values(), strict=True)
        }
    names = normalise_column_names(column_names or ["score"])
    matrix = _convert_to_matrix(output, "its output", jet_count, len(names))
    return dict(zip(names, matrix.T, strict=True))


def _convert_to_matrix(values: object, title: str, jet_count: int, column_count: int) -> Array:
    """Return `values` as (jet_count, column_count) float64, with NaN for masked values."""
    try:
        array = np.ma.asarray(_convert_tensors(values))
    except (TypeError, ValueError) as error:
        raise JetrayError(f"{title} is not an array of numbers ({format_error(error)})") from error
    if array.dtype.kind not in "biuf":
        actual_type = f"an array of {array.dtype}" if array.ndim else type(values).__name__
        raise JetrayError(f"{title} must be real numbers, not {actual_type}")
    valid_shapes: list[tuple[int, ...]] = [(jet_count, column_count)]
    if column_count == 1:
        valid_shapes.insert(0, (jet_count,))
    if array.shape not in valid_shapes:
        message = f"{title} for {jet_count:,} jets has shape {array.shape}, not {valid_shapes[0]}"
        if column_count == 1 and array.ndim == 2 and len(array) == jet_count:
            message += ". Name the columns of a 2-D output, as in columns=['qcd', 'top']"
        raise JetrayError(message)
    return np.ma.filled(array.astype(np.float64), np.nan).reshape(jet_count, column_count)


def _convert_tensors(values: Any) -> Any:
    """Replace torch tensors, also within lists, by NumPy arrays, without importing torch."""
    if isinstance(values, list | tuple):
        return [_convert_tensors(value) for value in values]
    if not hasattr(values, "detach"):
        return values
    tensor = values.detach().cpu()
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy()  # for bfloat16


def _require_score_column(names: Sequence[str], signals: Sequence[str]) -> None:
    score_names = filter(None, map(parse_score_name, names))
    if not any(score_name.class_name in (None, *signals) for score_name in score_names):
        raise JetrayError(
            f"it returned {', '.join(names) or 'no columns'}, but no score for "
            f"{' or '.join(signals)}. Name one score or, for example, score_{signals[0]}"
        )
