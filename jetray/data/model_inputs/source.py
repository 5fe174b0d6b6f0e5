"""Finding, in a run's stored files, how a density's training jets were read."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from jetray.data.model_options import drop_defaults
from jetray.errors import JetrayError
from jetray.ragged import Array
from jetray.storage.directory import Directory, compute_digest, compute_key
from jetray.storage.run_index import load_study_stages
from jetray.storage.stage import MANIFEST_FILE, Artifact, Stage

SOURCE_KEY = "source"  # in the cache key inputs of a density's stage
_MAX_SHARDS_PER_CLASS = 8


class TrainingSource(TypedDict, total=False):
    """How a density's training jets were read. Older runs do not store every key."""

    read: dict[str, Any]  # the read options that differ from the defaults
    reclusters: bool
    pt_range: list[float] | None


def describe_source(tokens: Stage) -> TrainingSource:
    """Return the properties of the stage `tokens` that a model trained on it stores."""
    cache_key_inputs = tokens.manifest["recipe"] or {}
    return {
        "read": drop_defaults(cache_key_inputs.get("settings", {}).get("read", {})),
        "reclusters": tokens.summary.get("reclusters", False),
        "pt_range": tokens.summary.get("pt_range"),
    }


def load_source(directory: Directory, density: Stage) -> tuple[TrainingSource, Stage | None]:
    """Return `describe_source` for a density, and its tokens stage if that still exists.

    `directory` is the density's stage or its run. A run's settings take precedence, since studies
    that get the same tokens from different options reuse each other's densities.
    """
    is_run = not directory.contains(MANIFEST_FILE)
    if is_run:
        tokens = load_study_stages(directory)["tokens"][0]
        if tokens.is_finished:
            return describe_source(tokens), tokens
    stored_source: TrainingSource = (density.manifest["recipe"] or {}).get(SOURCE_KEY, {})
    source = stored_source.copy()
    if not source.get("pt_range"):
        candidates = list(_find_tokens_stages(density))
        if candidates:
            tokens = max(candidates, key=lambda stage: "pt_range" in stage.summary)
            source = describe_source(tokens)
            if stored_source:
                source["read"] = stored_source["read"]
            return source, tokens
    if is_run:
        with suppress(FileNotFoundError):
            report = load_study_stages(directory)["report"][0]
            config = yaml.safe_load(report.directory.read("config.yaml"))
            source["read"] = drop_defaults(config["read"])
    return source, None


def _find_tokens_stages(density: Stage) -> Iterator[Stage]:
    """Yield the sibling stages that contain the jets that `density` was trained on."""
    parent_uri = density.directory.uri.rpartition("/")[0]
    if not parent_uri.endswith("/stages"):
        return
    for name in Directory(parent_uri).list_names():
        stage = Stage(Directory(parent_uri) / name)
        if name.startswith(("tokens-", "truth-")) and stage.is_finished:
            with suppress(JetrayError):  # a corrupt stage of another study
                if _compute_inputs_key(density, stage) == density.manifest["recipe"]["inputs"]:
                    yield stage


def _compute_inputs_key(density: Stage, tokens: Stage) -> str:
    """Return the digest of inputs that `density` would have, had it been trained on `tokens`."""
    settings = density.manifest["recipe"]["settings"]
    digests = []
    for split, jet_counts in zip(("train", "val"), settings["jets"], strict=True):
        for class_name, remaining in zip(settings["network"]["classes"], jet_counts, strict=True):
            for file in tokens.list_artifacts(jet_class=class_name, split=split):
                if remaining > 0:
                    digests.append(file.digest)
                remaining -= file.metadata["jets"]
    return compute_key(digests)


def load_training_cells(tokens: Stage, class_name: str) -> Iterator[tuple[Array, Array]]:
    """Yield the cells and offsets of evenly spaced training shards, skipping unreadable ones."""
    files = tokens.list_artifacts(jet_class=class_name, split="train")
    indices = np.linspace(0, len(files) - 1, min(len(files), _MAX_SHARDS_PER_CLASS))
    for index in indices.round().astype(int):
        if content := _read_if_intact(files[index]):
            table = pq.ParquetFile(pa.BufferReader(content)).read(["cells"], use_threads=False)
            cells = table["cells"].combine_chunks()
            yield cells.flatten().to_numpy(), cells.offsets.to_numpy().astype(np.int64)


def _read_if_intact(file: Artifact) -> bytes | None:
    """Return the content of `file`, or None if it is missing or corrupt.

    Unlike `Artifact.read`, this writes no repair marker: a model does not need its training jets.
    """
    with suppress(FileNotFoundError):
        content = file.directory.read(file.name)
        if compute_digest(content) == file.digest:
            return content
    return None
