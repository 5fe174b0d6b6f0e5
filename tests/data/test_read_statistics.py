import json
import pickle
from collections import Counter

import pytest

from jetray.data.read_statistics import (
    ReadCounter,
    Severity,
    describe_read_statistics,
    get_severity,
)


def test_counters_serialise_as_their_descriptions():
    counters = Counter({ReadCounter.JETS_READ: 1200, ReadCounter.EMPTY_JETS: 0})
    assert json.dumps(counters) == '{"Jets read": 1200, "Jets with no constituents": 0}'
    assert pickle.loads(pickle.dumps(counters)) == counters
    counters.update(json.loads(json.dumps(counters)))
    assert describe_read_statistics(counters) == ["Jets read: 2,400."]


@pytest.mark.parametrize("counter", ReadCounter, ids=lambda counter: counter.name)
def test_get_severity_accepts_stored_and_formatted_keys(counter):
    key = counter.description.format(collection="a", preferred="b", column="c", alternatives="")
    assert get_severity(key) is counter.severity


def test_get_severity_distinguishes_requested_cuts_from_warnings():
    assert get_severity("Jets left out by min_pt") is Severity.INFO
    assert get_severity("Events with no jet") is Severity.WARNING
