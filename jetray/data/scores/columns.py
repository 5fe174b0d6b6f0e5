"""Classifying the columns of a score file by their normalised names and their values."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from jetray.data.formats.csv import normalise_number_text
from jetray.data.scores.scales import Scale
from jetray.errors import JetrayError
from jetray.jet_classes import ALIASES
from jetray.ragged import Array

_SCALES_BY_WORD = {
    **dict.fromkeys(("score", "scores", "pred", "prediction", "output")),
    **dict.fromkeys(("prob", "probability", "p"), Scale.LINEAR),
    **dict.fromkeys(("logit", "logits", "llr"), Scale.LOGARITHMIC),
}
_SCORE_PATTERN = re.compile(rf"(?P<word>{'|'.join(_SCALES_BY_WORD)})(?:_(?P<label>.+))?")
_LOG_PROBABILITY_PATTERN = re.compile(r"log_?p(?:rob)?_(?P<label>.+)")
# This does not match `w`, which is the class W.
_WEIGHT_PATTERN = re.compile(r"(weights?|wgt|wght)(_|\d|$)|^weight(?!ed)|(^|_)(wt|xsec)$")
_FLAG_PATTERN = re.compile(r"true|false|yes|no|[+-]?[01]([.,]0*)?(e\+?0+)?", re.IGNORECASE)
_INTEGER_PATTERN = re.compile(r"[+-]?\d+([.,]0*)?")
_MAX_FLAG_VALUES = 12  # of class indices and sentinels
_FLAG_SAMPLE_SIZE = 1000  # these rows rule out most columns, without hashing all the others
_MIN_ROWS_PER_INTEGER = 10
_MIN_ROWS_FOR_TWO_VALUES = 10  # with fewer rows, a score can have two values too


class ScoreName(NamedTuple):
    """The meaning of a column's name, assuming that the column is a score."""

    class_name: str | None  # None: the score of any signal
    scale: Scale | None = None
    is_bare: bool = False  # the name is only a class name, so it may be a truth column
    is_log_probability: bool = False  # usable only together with the background's column


def normalise_column_name(name: str) -> str:
    return re.sub(r"\W+", "_", name.lower()).strip("_")


def normalise_column_names(names: Sequence[str]) -> list[str]:
    """Return the normalised `names`. Raises if two are equal and not empty."""
    names = [normalise_column_name(name) for name in names]
    if repeated_names := [name for name in names if name and names.count(name) > 1]:
        raise JetrayError(f"it has two columns named {repeated_names[0]}")
    return names


def parse_score_name(name: str) -> ScoreName | None:
    """Parse a normalised column `name`. Return None for a truth column, `label_*`."""
    if match := _LOG_PROBABILITY_PATTERN.fullmatch(name):
        class_name = ALIASES.get(match["label"], match["label"])
        return ScoreName(class_name, Scale.LOGARITHMIC, is_log_probability=True)
    if match := _SCORE_PATTERN.fullmatch(name):
        class_name = ALIASES.get(match["label"], match["label"])
        return ScoreName(class_name, _SCALES_BY_WORD[match["word"]])
    if name.startswith("label_"):
        return None
    label = name.removesuffix("_score")
    return ScoreName(ALIASES.get(label, label), is_bare=label == name)


def is_weight_name(name: str) -> bool:
    score_name = parse_score_name(name)
    return bool(score_name and score_name.is_bare and _WEIGHT_PATTERN.search(name))


def is_text_column(column: pa.ChunkedArray) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def convert_to_floats(column: pa.ChunkedArray, name: str) -> Array:
    if is_text_column(column):
        column = pc.replace_substring_regex(normalise_number_text(column), r"\s*%$", "e-2")
    try:
        return column.cast(pa.float64(), safe=False).to_numpy()
    except pa.ArrowException as error:
        raise JetrayError(f"{name} should hold one number for each jet: {error}") from None


def is_flag_column(column: pa.ChunkedArray) -> bool:
    """Return whether `column` has only 0, ±1 or booleans, two values, or a few integers."""
    if pa.types.is_nested(column.type):
        return False
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())  # Arrow cannot hash float16
    for rows in (column[:_FLAG_SAMPLE_SIZE], column):
        distinct = pc.unique(rows)
        if len(distinct) > 2 * _MAX_FLAG_VALUES:  # a value may have two text representations
            return False
    texts = {str(value).strip().lower() for value in distinct.drop_null().to_pylist()} - {"", "nan"}
    if all(map(_FLAG_PATTERN.fullmatch, texts)):
        return True
    is_integer = all(map(_INTEGER_PATTERN.fullmatch, texts))
    if is_integer and len(texts) <= min(_MAX_FLAG_VALUES, len(column) / _MIN_ROWS_PER_INTEGER):
        return True
    return len(texts) <= 2 and len(column) >= _MIN_ROWS_FOR_TWO_VALUES
