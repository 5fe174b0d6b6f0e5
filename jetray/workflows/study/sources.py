"""Scanning a study's input files before any task starts, and dividing them into ranges."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from jetray.config import StudyConfig
from jetray.console import get_logger
from jetray.data.files import BUNDLED_SAMPLE, SourceFile, find_files
from jetray.data.options import DEFAULT_READ_OPTIONS, ReadOptions
from jetray.data.read import open_jet_reader
from jetray.data.read_statistics import describe_read_statistics
from jetray.data.reader import JetReader
from jetray.data.splits import HASHED_SPLIT_FRACTION, assign_splits, plan_splits
from jetray.errors import JetrayError, suggest_name
from jetray.jet_classes import CLASSES, SPLITS, get_jet_class, normalise_class_name
from jetray.jets import Jets
from jetray.ragged import Array, find_run_starts
from jetray.storage.directory import compute_digest

logger = get_logger(__name__)

JETS_PER_RANGE = 100_000
_FINGERPRINT_JET_COUNT = 16
_SCAN_THREAD_COUNT = 8

type GroupMasks = dict[tuple[str, str], Array]  # by class name and split
type _Span = tuple[int, int]  # the start and stop of a range


@dataclass(frozen=True)
class EntryRange:
    """Consecutive entries of one file: the input of one task."""

    name: str
    file: SourceFile
    read_options: ReadOptions
    start: int
    stop: int  # if an entry is not exactly one jet, the range is all the jets of the file
    first_id: int
    splits: tuple[str, ...]

    @property
    def size(self) -> int:
        return self.stop - self.start

    def iterate_chunks(self, classes: Sequence[str]) -> Iterator[tuple[Jets, GroupMasks]]:
        """Yield chunks of jets, with a mask for each split and each of `classes` in the chunk."""
        with open_jet_reader(self.file, self.read_options) as reader:
            span = (self.start, self.stop) if reader.is_direct else (0, None)
            for jets in reader.iterate_jets(self.first_id, entry_range=span):
                if "event" not in jets.columns and reader.finds_jets:
                    event_ids = self.first_id + jets.entry
                    jets = replace(jets, columns={**jets.columns, "event": event_ids})
                class_names = _normalise_labels(jets.label)
                split_indices = assign_splits(jets, self.splits) if len(self.splits) > 1 else 0
                masks = {}
                for class_name in classes:
                    class_mask = class_names == class_name
                    if class_mask.any():
                        for index, split in enumerate(self.splits):
                            masks[class_name, split] = class_mask & (split_indices == index)
                yield jets, masks


@dataclass(frozen=True)
class SourceScan:
    ranges: list[EntryRange]  # those that contain one of the study's classes
    jet_counts: Counter[str]  # of every class in the files
    # For each of the study's classes, the jets by split if hashed splits have their mean sizes.
    expected_counts: dict[str, Counter[str]]
    notes: list[str]  # on the jets that reading made from events, and those it excluded


@dataclass(frozen=True)
class _FileScan:
    file: SourceFile
    first_id: int
    fingerprint: str  # a digest of the first jets, the same in any file format
    class_counts_by_span: dict[_Span, Counter[str]]
    weight_values: dict[str, set[float]]  # by column
    labels: set[str]  # as the file spells them
    read_statistics: Counter[str]

    @property
    def class_counts(self) -> Counter[str]:
        return sum(self.class_counts_by_span.values(), Counter[str]())


def find_source_files(config: StudyConfig) -> list[SourceFile]:
    """Return the study's input files, and log what the source is. A closure test has none."""
    data = config.data
    if data.truth:
        logger.info(f"Source: jets from a known truth, {data.truth}")
        return []
    files = find_files(data.files or BUNDLED_SAMPLE)
    logger.info(
        f"Source: {', '.join(data.files[:3]) or 'the bundled sample'} ({len(files):,} files)"
    )
    return files


def scan_sources(
    files: Sequence[SourceFile],
    classes: Sequence[str],
    not_weights: Sequence[str] = (),
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> SourceScan:
    """Open every file and read its labels. Raises for anything that would make the study fail."""
    scan_file = partial(_scan_file, not_weights=not_weights, read_options=read_options)
    with ThreadPoolExecutor(_SCAN_THREAD_COUNT) as executor:
        scans = list(executor.map(scan_file, files))
    jet_counts = sum((scan.class_counts for scan in scans), Counter[str]())
    notes = describe_read_statistics(sum((scan.read_statistics for scan in scans), Counter[str]()))
    _require_classes(files, classes, jet_counts, notes)
    used_scans = [scan for scan in scans if scan.class_counts.keys() & set(classes)]
    _require_distinct_files(used_scans)
    _require_unambiguous_labels({label for scan in used_scans for label in scan.labels}, classes)
    _require_unweighted(used_scans, classes)

    ranges = []
    empty_groups = set(product(classes, SPLITS))
    expected_counts = {name: Counter[str]() for name in classes}
    splits_per_file = plan_splits([scan.file.uri for scan in used_scans])
    for file_index, (scan, splits) in enumerate(zip(used_scans, splits_per_file, strict=True)):
        for (start, stop), class_counts in scan.class_counts_by_span.items():
            present_classes = class_counts.keys() & set(classes)
            empty_groups -= set(product(present_classes, splits))
            for class_name in present_classes:
                expected_counts[class_name].update(_divide_jets(class_counts[class_name], splits))
            if present_classes:
                name = f"{file_index:05d}-{start:09d}"
                ranges.append(
                    EntryRange(name, scan.file, read_options, start, stop, scan.first_id, splits)
                )
    if empty_groups:
        class_name, split = min(empty_groups)
        directory_name, file_numbers = SPLITS[split]
        example = f"{directory_name}/{get_jet_class(class_name).prefix}_{file_numbers[0]:03d}.root"
        raise JetrayError(
            f"There are no {class_name} jets for the {split} split, though other classes have "
            f"files for it. Add a file such as {example}."
        )
    return SourceScan(ranges, jet_counts, expected_counts, notes)


def count_stated_jets(
    files: Sequence[SourceFile], read_options: ReadOptions, limit: int | None = None
) -> int | None:
    """Return the number of jets, up to `limit`, or None if that needs reading all the jets."""
    jet_count = 0
    for file in files:
        with open_jet_reader(file, read_options) as reader:
            if not reader.is_direct:
                return None
            jet_count += reader.entry_count or 0
        if limit and jet_count >= limit:
            return limit
    return jet_count


def _divide_jets(jet_count: int, splits: Sequence[str]) -> dict[str, int]:
    """Return the expected size of each split. The first gets what the hash gives no other."""
    first_split, *hashed_splits = splits
    counts = dict.fromkeys(hashed_splits, round(HASHED_SPLIT_FRACTION * jet_count))
    return counts | {first_split: jet_count - sum(counts.values())}


def _require_classes(
    files: Sequence[SourceFile],
    classes: Sequence[str],
    jet_counts: Counter[str],
    notes: Sequence[str],
) -> None:
    missing_classes = [name for name in classes if not jet_counts[name]]
    if not missing_classes:
        return
    location = files[0].uri
    if len(files) > 1:
        location += f" and the other {len(files) - 1} files"
    sentences = [
        f"There are no {' or '.join(missing_classes)} jets in {location}; the classes there are: "
        f"{', '.join(sorted(jet_counts)[:200]) or 'none'}. Choose classes with "
        "--set data.signals=NAME,NAME and --set data.background=NAME."
    ]
    suggestion = suggest_name(missing_classes[0], [*jet_counts, *CLASSES])
    if suggestion.startswith("Did") and missing_classes[0] not in CLASSES:
        sentences.append(suggestion)
    raise JetrayError(" ".join([*sentences, *notes]))


def _require_distinct_files(scans: Sequence[_FileScan]) -> None:
    uri_by_identity: dict[str | int, str] = {}
    for scan in scans:
        for identity in (scan.fingerprint, scan.first_id):
            first_uri = uri_by_identity.setdefault(identity, scan.file.uri)
            if first_uri != scan.file.uri:
                raise JetrayError(
                    f"{scan.file.uri} holds the same jets as {first_uri}. Give only one."
                )


def _require_unweighted(scans: Sequence[_FileScan], classes: Sequence[str]) -> None:
    """Raise if a weight varies within a class. A positive constant has no effect."""
    weights_by_class_and_column: dict[tuple[str, str], set[float]] = defaultdict(set)
    for scan in scans:
        present_classes = sorted(scan.class_counts.keys() & set(classes))
        for class_name, (column, values) in product(present_classes, scan.weight_values.items()):
            weights = weights_by_class_and_column[class_name, column]
            weights |= values
            if len(weights) > 1 or not all(weight > 0 for weight in weights):
                raise JetrayError(
                    f"The {class_name} jets have event weights: with {scan.file.uri}, '{column}' "
                    f"runs from {min(weights):g} to {max(weights):g}. jetray takes no weights. "
                    "Unweight them, or ignore them with --read unweighted=true. If that is no "
                    f"event weight, add --set data.not_weights={column}."
                )


def _require_unambiguous_labels(labels: set[str], classes: Sequence[str]) -> None:
    label_by_class: dict[str, str] = {}
    for label in sorted(labels):
        class_name = normalise_class_name(label)
        first_label = label_by_class.setdefault(class_name, label)
        if class_name in classes and first_label.lower() != label.lower():
            raise JetrayError(
                f"The labels '{first_label}' and '{label}' both give the class {class_name}. "
                "Rename one."
            )


def _normalise_labels(labels: Array) -> Array:
    """Return the class name of each jet. Equal labels are mostly consecutive, which is used."""
    run_starts = find_run_starts(labels)
    unique_labels, inverse = np.unique(labels[run_starts], return_inverse=True)
    class_names = np.array(list(map(normalise_class_name, unique_labels)))
    return class_names[inverse].repeat(np.diff(run_starts, append=len(labels)))


def _scan_file(
    file: SourceFile, not_weights: Sequence[str], read_options: ReadOptions
) -> _FileScan:
    with open_jet_reader(file, read_options) as reader:
        if not (reader.label_columns or reader.file_class):
            raise JetrayError(
                "it has no labels, and its name gives no single class, as TTBar_000 would. "
                "Give it one with --data CLASS=PATH, or name a column with --read label=NAME"
            )
        stop = min(reader.entry_count or 0, _FINGERPRINT_JET_COUNT) if reader.is_direct else None
        first_jets = next(reader.iterate_jets(entry_range=(0, stop)), None)
        if first_jets is not None and (reader.yields_events or first_jets.are_events):
            raise JetrayError(
                "it holds whole events, and a study takes jets. Cluster them, as with "
                "--read jets=antikt --read radius=0.8 --read min_pt=500"
            )
        read_statistics = Counter[str]()
        label_counts_by_span = dict(_count_labels(reader, read_statistics))
        weight_values = reader.read_weights(not_weights)
    class_counts_by_span = {span: Counter[str]() for span in label_counts_by_span}
    for span, label_counts in label_counts_by_span.items():
        for label, jet_count in label_counts.items():
            class_counts_by_span[span][normalise_class_name(label)] += jet_count
    momenta = b""
    if first_jets is not None:
        momenta = first_jets[:_FINGERPRINT_JET_COUNT].p4.astype(np.float32).tobytes()
    return _FileScan(
        file,
        file.compute_first_id(),
        compute_digest(momenta),
        class_counts_by_span,
        weight_values,
        {label for label_counts in label_counts_by_span.values() for label in label_counts},
        read_statistics,
    )


def _count_labels(
    reader: JetReader, read_statistics: Counter[str]
) -> Iterator[tuple[_Span, Counter[str]]]:
    """Yield the span of each range of the file, with the number of jets of each label in it."""
    if not reader.is_direct:
        chunks = reader.iterate_jets(0, read_statistics)
        label_counts = Counter(label for jets in chunks for label in jets.label.tolist())
        yield (0, label_counts.total()), label_counts
        return
    for start, stop in _group_boundaries(reader.list_boundaries()):
        label_counts = Counter[str]()
        if reader.file_class:
            label_counts[reader.file_class] = stop - start
        else:
            for labels in reader.read_classes(start, stop):
                label_counts.update(labels.tolist())
        yield (start, stop), label_counts


def _group_boundaries(boundaries: Sequence[int]) -> Iterator[_Span]:
    """Yield spans of at least `JETS_PER_RANGE` entries, except the last, that end at boundaries."""
    start = 0
    for stop in map(int, boundaries):
        if stop > start and (stop - start >= JETS_PER_RANGE or stop == boundaries[-1]):
            yield start, stop
            start = stop
