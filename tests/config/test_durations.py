import random
from datetime import timedelta

import pytest

from jetray.config.durations import parse_duration
from jetray.errors import JetrayError


@pytest.mark.parametrize(
    "text",
    [
        *("90m", "90 min", "90\N{NO-BREAK SPACE}Minutes", " 1.5H\r\n", "5400s", "1h30m", "1h30"),
        *("1 h 30 min", "1 hour and 30 minutes", "1hr, 30mins", "1:30:00", "0-01:30:00", ".0625d"),
    ],
)
def test_parse_duration_accepts_common_spellings(text):
    assert parse_duration("--time-budget", text) == 5400


def test_parse_duration_agrees_with_timedelta():
    generator = random.Random(0)
    for _ in range(200):
        days, hours, minutes, seconds = (generator.randrange(1, n) for n in (9, 24, 60, 60))
        expected = timedelta(days, seconds, minutes=minutes, hours=hours).total_seconds()
        assert parse_duration("x", f"{days}d{hours}h {minutes}m{seconds}s") == expected
        assert parse_duration("x", f"{days}-{hours}:{minutes:02}:{seconds:02}") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("90", "Write 90m or 90h"),
        ("1:30", "Write 1h30m or 1m30s"),
        ("1,5h", "Write 1.5"),
        ("1,500 min", "Write 1.500 or 1500"),
        ("1.500 min", "Write 1500min or 1.5min"),
        *(
            (text, "must be a positive duration")
            for text in ("", "0m", "-2h", "h", "2 weeks", "30m 1h", "1h 1h", "1:75:00", "2-3h")
        ),
        ("9" * 400 + "h", "must be a positive duration"),
    ],
)
def test_parse_duration_rejects_ambiguous_or_invalid_text(text, message):
    with pytest.raises(JetrayError, match=f"--time-budget .*{message}"):
        parse_duration("--time-budget", text)
