"""The Markdown table of speed ratios. Rows go to standard output, and notes to standard error."""

import sys
from collections.abc import Mapping

HEADER = "| Operation | Peer | Input | Times as fast |\n|---|---|---|---|"


def print_rows(operation: str, peer: str, ratios: Mapping[str, float]) -> None:
    """Print one row for each input in `ratios`, whose values are jetray's rate over the peer's."""
    for input_name, speedup in ratios.items():
        print(f"| {operation} | {peer} | {input_name} | {_format_speedup(speedup)} |", flush=True)


def print_note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _format_speedup(speedup: float) -> str:
    if speedup < 2:
        return f"{speedup:.2f}"
    if speedup < 100:
        return f"{speedup:.1f}"
    return f"{speedup:.0f}"
