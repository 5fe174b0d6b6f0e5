"""Building the record in emd.json, and comparing it with a stored one."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from jetray.matrix import EmdRecord, EmdSettings
from jetray.storage.directory import Json, compute_key
from jetray.workflows.emd.inputs import JetSet
from jetray.workflows.emd.tasks import EmdTasks, count_chunks

VERSION = 2


def build_record(settings: EmdSettings, jet_sets: Sequence[JetSet], tasks: EmdTasks) -> EmdRecord:
    """Return the record of an unfinished job."""
    files = [[asdict(file) for file in jet_set.files] for jet_set in jet_sets]
    return {
        "key": compute_key([VERSION, settings, files]),
        **settings,
        "files": files,
        "chunks": dict.fromkeys(tasks.dtypes, count_chunks(tasks)),
        "finished": False,
    }


def list_changed_settings(stored_record: Json, record: EmdRecord) -> list[str]:
    """Return the keys whose values differ, ignoring options that only one version of jetray has."""
    if stored_record.get("key") == record["key"]:
        return []
    changed_keys = []
    for key, value in json.loads(json.dumps(record)).items():  # converts tuples to lists
        stored_value = stored_record.get(key)
        if isinstance(value, dict) and isinstance(stored_value, dict):
            common_options = value.keys() & stored_value.keys()
            is_changed = any(value[option] != stored_value[option] for option in common_options)
        else:
            is_changed = value != stored_value
        if is_changed and key not in ("key", "chunks", "finished"):
            changed_keys.append(key)
    return changed_keys
