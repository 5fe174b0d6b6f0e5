"""Checking records against their TypedDicts."""

import json

from pydantic import TypeAdapter


def assert_matches_type(record, record_type):
    """Raise unless `record`, stored as JSON, has exactly the keys and value types of its type."""
    TypeAdapter(record_type).validate_json(json.dumps(record), strict=True, extra="forbid")
