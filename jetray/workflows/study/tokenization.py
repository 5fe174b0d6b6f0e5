"""The stage that turns source files into shards of tokens."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial

import numpy as np

from jetray.config import StudyConfig
from jetray.data.files import SourceFile
from jetray.data.model_inputs.read import contains_events
from jetray.data.options import ALGORITHMS
from jetray.density.tokenizer import Binning, Tokens
from jetray.density.training_range import (
    compute_pt_histogram,
    compute_pt_range,
    count_overflow,
    describe_overflow,
)
from jetray.errors import JetrayError
from jetray.jet_classes import SPLITS
from jetray.ragged import Array
from jetray.runtime.session import Session
from jetray.storage.directory import Directory, Json
from jetray.storage.stage import ArtifactRecord, Stage, get_commit_path
from jetray.workflows.study.data_sets import identify_data_set
from jetray.workflows.study.duplicates import (
    SignatureWriter,
    check_duplicate_counts,
    count_partitions,
    describe_duplicates,
    find_duplicates,
    get_duplicates_stage,
    list_affected_ranges,
    load_removed_positions,
)
from jetray.workflows.study.shards import encode_shard
from jetray.workflows.study.sources import JETS_PER_RANGE, EntryRange, SourceScan

VERSION = 3
# What the summary counts for each class, besides its jets in each split.
COUNTER_NAMES = (
    "cut",
    "empty",
    "duplicates",
    "constituents",
    "beyond_pt_edges",
    "beyond_angle_edges",
)

type _ChunkBuffers = dict[tuple[str, str], list[tuple[Tokens, Array]]]  # by class name and split


def build_source_key(config: StudyConfig, files: Sequence[SourceFile]) -> Json:
    """Return what the key of each stage that reads the source must contain."""
    return {
        "files": [asdict(file) for file in files],
        "classes": sorted(config.data.classes),
        "not_weights": sorted(config.data.not_weights),
        "read": asdict(config.read),
    }


class Tokenization:
    """The tokens stage. With `is_unbinned`, its shards also have each constituent's coordinates."""

    def __init__(
        self,
        run_directory: Directory,
        config: StudyConfig,
        files: Sequence[SourceFile],
        binning: Binning,
        is_unbinned: bool = False,
    ) -> None:
        self._config = config
        self._binning = binning
        self._is_unbinned = is_unbinned
        self._classes = sorted(config.data.classes)
        source_key = build_source_key(config, files)
        self._duplicates_stage = get_duplicates_stage(run_directory, source_key)
        self.stage = Stage.from_inputs(
            run_directory,
            "unbinned" if is_unbinned else "tokens",
            VERSION,
            source_key | {"binning": binning.to_json()},
        )

    def run(self, session: Session, get_source_scan: Callable[[], SourceScan]) -> None:
        """Tokenise every range, then tokenise those with duplicate jets again without them."""
        title = "Reading unbinned jets" if self._is_unbinned else "Tokenising"
        if session.log_if_finished(self.stage, title):
            return
        scan = get_source_scan()
        duplicates_stage = self._duplicates_stage
        process_range = partial(
            tokenise_range,
            self.stage,
            self._binning,
            self._classes,
            is_unbinned=self._is_unbinned,
            duplicates_stage=duplicates_stage,
        )
        if not duplicates_stage.is_finished:
            first_pass = partial(process_range, partition_count=count_partitions(scan.ranges))
            session.run_ranges(title, duplicates_stage, first_pass, scan.ranges)
            find_duplicates(session, duplicates_stage, self._classes, scan.ranges)
            title = "Removing duplicates"
        check_duplicate_counts(duplicates_stage)
        self._remove_first_pass(list_affected_ranges(duplicates_stage))
        commits = session.run_ranges(title, self.stage, process_range, scan.ranges)
        self._write_manifest(scan, commits)

    def _remove_first_pass(self, range_names: set[str]) -> None:
        """Remove the shards and commits of those of these ranges that still contain duplicates."""
        names = sorted(range_names & self.stage.list_committed_tasks())
        for name, commit in zip(names, self.stage.read_commits(names), strict=True):
            if not commit["is_deduplicated"]:
                for record in commit["files"]:
                    self.stage.directory.remove(record["name"])
                self.stage.directory.remove(get_commit_path(name))

    def _write_manifest(self, scan: SourceScan, commits: Sequence[Json]) -> None:
        zero_counts = dict.fromkeys([*SPLITS, *COUNTER_NAMES], 0)
        counts_by_class = {name: Counter(zero_counts) for name in self._classes}
        pt_histograms = {name: Counter[str]() for name in self._classes}
        test_pt_extrema: dict[str, list[float]] = defaultdict(list)
        for commit in commits:
            for class_name, counts in commit["counts"].items():
                counts_by_class[class_name].update(counts)
            for class_name, histogram in commit["pt_histograms"].items():
                pt_histograms[class_name].update(histogram)
            for class_name, extrema in commit["test_pt_extrema"].items():
                test_pt_extrema[class_name] += extrema
        _require_usable_jets(counts_by_class, self._binning)
        read_options = self._config.read
        reclusters_jets = read_options.jets in ALGORITHMS and not contains_events(
            scan.ranges[0].file, asdict(read_options)
        )
        test_files = {item.file for item in scan.ranges if "test" in item.splits}
        self.stage.write_manifest(
            [record for commit in commits for record in commit["files"]],
            binning=self._binning.to_json(),
            classes=counts_by_class,
            others={name: n for name, n in scan.jet_counts.items() if name not in self._classes},
            hashed=any(len(entry_range.splits) > 1 for entry_range in scan.ranges),
            notes=scan.notes,
            duplicate_files=describe_duplicates(self._duplicates_stage),
            pt_range=compute_pt_range(pt_histograms.values()),
            reclusters=reclusters_jets,
            test_pt_ranges={name: [min(pt), max(pt)] for name, pt in test_pt_extrema.items()},
            data_set=identify_data_set(test_files, read_options)._asdict(),
        )


def tokenise_range(
    stage: Stage,
    binning: Binning,
    classes: Sequence[str],
    entry_range: EntryRange,
    is_unbinned: bool = False,
    duplicates_stage: Stage | None = None,
    partition_count: int | None = None,
) -> None:
    """Write one shard for each class and split in the range, and commit them together.

    With `partition_count`, also commit the jets' signatures to `duplicates_stage`. Without it,
    exclude the jets that the finished `duplicates_stage` lists.
    """
    signature_writer = None
    removed_positions = np.empty(0, int)
    if duplicates_stage and partition_count:
        signature_writer = SignatureWriter(
            duplicates_stage, entry_range.name, classes, partition_count
        )
    elif duplicates_stage:
        removed_positions = load_removed_positions(duplicates_stage, entry_range.name)
    buffers: _ChunkBuffers = defaultdict(list)
    records: list[ArtifactRecord] = []
    position = buffered_count = 0
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    pt_histograms: dict[str, Counter[str]] = defaultdict(Counter)
    test_pt_extrema: dict[str, list[float]] = defaultdict(list)  # of each chunk, before binning
    for jets, masks in entry_range.iterate_chunks(classes):
        tokens = binning.encode(jets, is_unbinned)
        constituent_counts = jets.counts
        is_duplicate = np.isin(position + np.arange(len(jets)), removed_positions)
        for (class_name, split), mask in masks.items():
            # The densities give an empty jet no probability.
            is_selected = mask & (constituent_counts > 0) & ~is_duplicate
            counts[class_name].update(
                {split: int(is_selected.sum())},
                cut=int((constituent_counts[is_selected] > binning.max_constituents).sum()),
                empty=int((constituent_counts[mask] == 0).sum()),
                duplicates=int(is_duplicate[mask].sum()),
            )
            if is_selected.any():
                selected_tokens = tokens[is_selected]
                buffers[class_name, split].append((selected_tokens, jets.id[is_selected]))
                counts[class_name].update(count_overflow(selected_tokens, binning))
                if split == "train":
                    pt_histograms[class_name] += compute_pt_histogram(selected_tokens, binning)
                if split == "test":
                    jet_pt = jets[is_selected].pt
                    test_pt_extrema[class_name] += [float(jet_pt.min()), float(jet_pt.max())]
        if signature_writer:
            signature_writer.add_chunk(jets, masks, position)
        position += len(jets)
        buffered_count += len(jets)
        if buffered_count > 2 * JETS_PER_RANGE:  # a file that could not be divided into ranges
            records += _flush_buffers(stage, f"{entry_range.name}-{len(records):05d}", buffers)
            buffered_count = 0
            if signature_writer:
                signature_writer.flush()
    stage.commit_task(
        entry_range.name,
        records + _flush_buffers(stage, entry_range.name, buffers),
        counts=counts,
        pt_histograms=pt_histograms,
        test_pt_extrema=test_pt_extrema,
        is_deduplicated=signature_writer is None,
    )
    if signature_writer:
        signature_writer.commit()


def _flush_buffers(stage: Stage, stem: str, buffers: _ChunkBuffers) -> list[ArtifactRecord]:
    """Write each buffer as a shard, and remove it from `buffers`."""
    records = []
    for class_name, split in list(buffers):
        token_chunks, id_chunks = zip(*buffers.pop((class_name, split)), strict=True)
        ids = np.concatenate(id_chunks)
        content = encode_shard(ids, Tokens.concatenate(token_chunks))
        path = f"{split}/{class_name}/{stem}.parquet"
        records.append(
            stage.write_artifact(path, content, jet_class=class_name, split=split, jets=len(ids))
        )
    return records


def describe_counts(summary: Json) -> list[str]:
    """Return sentences that account for every input jet, from the summary of a tokens stage."""
    totals = sum(map(Counter, summary["classes"].values()), Counter[str]())
    split_sizes = (
        f"{totals['train']:,} training, {totals['val']:,} validation and "
        f"{totals['test']:,} test jets"
    )
    if "truth" in summary:
        return [f"{split_sizes}, drawn from the truth."]
    method = "a hash" if summary["hashed"] else "file"
    sentences = [
        *summary.get("notes", ()),
        f"{split_sizes}, split by {method}. {describe_overflow(totals)}",
        f"{totals['cut']:,} jets were cut at {summary['binning']['max_constituents']} "
        f"constituents; {totals['empty']:,} were empty and left out.",
    ]
    if totals["duplicates"]:
        sentences.append(
            f"{totals['duplicates']:,} duplicate jets were removed: {summary['duplicate_files']}."
        )
    if other_counts := summary["others"]:
        listing = ", ".join(f"{count:,} {name}" for name, count in other_counts.items())
        sentences.append(f"Not in this study: {listing} jets.")
    return sentences


def _require_usable_jets(counts_by_class: dict[str, Counter[str]], binning: Binning) -> None:
    low, high = np.exp([binning.log_pt.low, binning.log_pt.high])
    overflow_hints = {
        "beyond_pt_edges": f"pT edges, {low:.3g} to {high:.3g} GeV. Momenta must be in GeV",
        "beyond_angle_edges": f"angle edges, ±{binning.deta.high:.2g}. Check jet_eta and jet_phi",
    }
    for class_name, counts in counts_by_class.items():
        for split in SPLITS:
            if counts[split] < 2:
                split_sizes = ", ".join(f"{counts[name]:,} {name}" for name in SPLITS)
                raise JetrayError(
                    f"The class {class_name} has {counts[split]} jets in the {split} split and "
                    f"needs at least 2. It has {split_sizes} and {counts['empty']:,} empty jets, "
                    f"and lost {counts['duplicates']:,} duplicates. Where no name gives the split, "
                    "a hash does, so there must be enough jets with different event numbers."
                )
        for counter_name, hint in overflow_hints.items():
            fraction = counts[counter_name] / counts["constituents"]
            if fraction > 0.5:
                raise JetrayError(
                    f"{fraction:.0%} of the {class_name} jets' constituents lie beyond the {hint}; "
                    "for other kinds of jet, use --set binning.edges=fitted."
                )
