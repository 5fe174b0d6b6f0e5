"""The terminal output of `jetray inspect`."""

from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.table import Table

_MAX_LISTED_CLASSES = 200


def print_inspection(
    lines: Sequence[str], class_counts: Mapping[str, int], ranges: Mapping[str, Sequence[float]]
) -> None:
    """Print `lines`, the jets of each class, and each quantity's minimum, mean and maximum."""
    console = Console(markup=False, highlight=False, emoji=False)
    for line in (*lines, f"Classes: {_format_class_counts(class_counts)}"):
        console.print(_replace_unprintable(line), soft_wrap=True)
    if not ranges:
        return
    table = Table("", box=None, padding=(0, 2, 0, 0))
    for heading in ("lowest", "mean", "highest"):
        table.add_column(heading, justify="right")
    for name, values in ranges.items():
        table.add_row(name, *(f"{value:.4g}" for value in values))
    console.print("", table, "")


def _format_class_counts(class_counts: Mapping[str, int]) -> str:
    entries = [f"{name or 'unlabelled'} {count:,}" for name, count in class_counts.items()]
    text = ", ".join(entries[:_MAX_LISTED_CLASSES]) or "none"
    if len(entries) > _MAX_LISTED_CLASSES:
        text += f", and {len(entries) - _MAX_LISTED_CLASSES:,} more"
    return text


def _replace_unprintable(text: str) -> str:
    """Replace control characters, so that names from a file cannot control the terminal."""
    return "".join(character if character.isprintable() else "�" for character in text)
