"""Exact event numbers, for sources of which only some may have them.

Jets that are gathered from several shards carry theirs as decimal text, which is empty for a jet
without one. Concatenation would drop a column that only some shards have.
"""

import numpy as np

from jetray.jets import Jets
from jetray.ragged import Array

EVENT_TEXT_COLUMN = "event_text"


def format_event_numbers(jets: Jets) -> Array:
    """Return the values of `EVENT_TEXT_COLUMN` for the jets of one shard."""
    if "event" not in jets.columns:
        return np.full(len(jets), "")
    return jets.event.astype(str)


def get_event_numbers(jets: Jets) -> list[int | None]:
    """Return the numbers in `EVENT_TEXT_COLUMN`, with None for a jet without one."""
    return [int(text) if text else None for text in jets.columns[EVENT_TEXT_COLUMN].tolist()]
