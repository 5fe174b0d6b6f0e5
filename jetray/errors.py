"""The exception for invalid input, and helpers that format its messages."""

from collections.abc import Iterable
from difflib import get_close_matches

# difflib's matching is superlinear in the length of both strings.
_MAX_COMPARED_LENGTH = 100
_MAX_LISTED_LENGTH = 1000


class JetrayError(ValueError):
    """An error that the user can fix, such as an invalid argument or an unreadable file.

    The command line prints its message without a traceback.

    Example:
        >>> issubclass(JetrayError, ValueError)
        True
    """


def format_error(error: BaseException) -> str:
    """Return the type and the truncated message of `error`, on one line."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def shorten_text(text: str, max_length: int = 80) -> str:
    """Return `text` on one line, with an ellipsis for its middle if it exceeds `max_length`.

    >>> shorten_text("abcdefghij", 5)
    'ab…ij'
    """
    if len(text) > max_length:
        end_length = (max_length - 1) // 2
        text = f"{text[:end_length]}…{text[-end_length:]}"
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def find_closest_name(name: str, valid_names: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the valid name most similar to `name`, ignoring case, or None below `cutoff`."""
    candidates: dict[str, str] = {}
    for valid_name in valid_names:
        candidates.setdefault(valid_name[:_MAX_COMPARED_LENGTH].lower(), valid_name)
    matches = get_close_matches(name[:_MAX_COMPARED_LENGTH].lower(), candidates, 1, cutoff)
    return candidates[matches[0]] if matches else None


def suggest_name(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence with the valid name closest to `name`, or a list if none is close."""
    valid_names = list(valid_names)
    closest_name = find_closest_name(name, valid_names)
    if closest_name is not None:
        return f"Did you mean '{shorten_text(closest_name, _MAX_LISTED_LENGTH)}'?"
    listed_names: list[str] = []
    listed_length = 0
    for valid_name in valid_names:
        if listed_length > _MAX_LISTED_LENGTH:
            listed_names.append(f"and {len(valid_names) - len(listed_names):,} more")
            break
        listed_names.append(shorten_text(valid_name, 2 * _MAX_COMPARED_LENGTH))
        listed_length += len(listed_names[-1]) + len(", ")
    return f"Choose from: {', '.join(listed_names)}."
