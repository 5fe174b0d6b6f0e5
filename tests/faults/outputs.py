"""Reading a job's outputs on S3, independently of jetray's readers."""

import hashlib
import io
import json
import re
from collections import Counter

import pyarrow.parquet as pq

_RECORD_KEY_PATTERN = re.compile(r"(.*/stages/[^/]+)/(manifest|parts/[^/]+)\.json")


class S3RunDirectory:
    """A run directory in the bucket of `s3`. Paths and key patterns are relative to it."""

    def __init__(self, s3, uri):
        self.s3 = s3
        self.uri = uri
        self.prefix = uri.removeprefix(f"s3://{s3.bucket}/")

    def read_file(self, path):
        return self.s3.read_object(f"{self.prefix}/{path}")

    def read_json(self, path):
        return json.loads(self.read_file(path))

    def read_manifest(self, stage_name):
        return self.read_json(f"stages/{stage_name}/manifest.json")

    def list_stage_names(self, *roles):
        """Return the stages that have these roles. The default is every role except the report."""
        names_by_role = self.read_json("run.json")["stages"]
        roles = roles or names_by_role.keys() - {"report"}
        return [name for role in roles for name in names_by_role[role]]

    def compute_digests(self):
        """Return the SHA-256 of every file that a manifest lists, by path."""
        paths = [
            f"stages/{stage_name}/{record['name']}"
            for stage_name in self.list_stage_names()
            for record in self.read_manifest(stage_name)["files"]
        ]
        return {path: hashlib.sha256(self.read_file(path)).hexdigest() for path in paths}

    def read_jet_ids(self, role):
        """Return the ids in every stored shard, including any that no manifest lists."""
        jet_ids = []
        for stage_name in self.list_stage_names(role):
            for key in self.s3.list_keys(f"{self.prefix}/stages/{stage_name}/"):
                if key.endswith(".parquet"):
                    shard = pq.read_table(io.BytesIO(self.s3.read_object(key)))
                    jet_ids += shard["id"].to_pylist()
        return jet_ids

    def list_committed_keys(self):
        """Return the files that a manifest or a task's commit lists, also in an unfinished run."""
        committed_keys = set()
        for key in self.s3.list_keys(f"{self.prefix}/stages/"):
            if match := _RECORD_KEY_PATTERN.fullmatch(key):
                records = json.loads(self.s3.read_object(key)).get("files", [])
                committed_keys.update(f"{match[1]}/{record['name']}" for record in records)
        return committed_keys

    def list_writes(self, key_pattern):
        return self.s3.list_writes(f"^{self.prefix}/{key_pattern}")

    def count_repeated_writes(self, key_pattern):
        """Return the number of writes of each matching key that jobs wrote more than once."""
        write_counts = Counter(request.key for request in self.list_writes(key_pattern))
        return {key: write_count for key, write_count in write_counts.items() if write_count > 1}

    def add_write_hook(self, key_pattern, callback):
        return self.s3.add_write_hook(f"^{self.prefix}/{key_pattern}", callback)
