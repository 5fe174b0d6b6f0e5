"""`jetray score`: log-likelihoods, their ratios and classifier logits for the jets of any files."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from jetray.classifier import Classifier, compute_relative_logits, load_classifier
from jetray.console import get_logger, open_progress_bar
from jetray.data.files import SourceFile, find_files
from jetray.data.model_options import PARTICLE_OPTIONS, Options, format_options
from jetray.data.options import DEFAULT_READ_OPTIONS, ReadOptions
from jetray.data.read import iterate_jets, open_jet_reader
from jetray.data.read_statistics import describe_read_statistics
from jetray.density.inference.scoring import compute_log_probs
from jetray.density.tokenizer import Tokens
from jetray.density.training_range import RangeCheck, count_overflow, describe_overflow
from jetray.errors import JetrayError
from jetray.jets import Jets
from jetray.model import Model, load_model
from jetray.ragged import Array
from jetray.scorer import choose_read_options, encode_selected_jets
from jetray.storage.directory import Directory
from jetray.storage.run_index import TrainingJets
from jetray.workflows.study.output_file import OutputFile

logger = get_logger(__name__)

_WRITERS = {".parquet": pq.ParquetWriter, ".csv": pyarrow.csv.CSVWriter}
# The columns that are copied from the files that have them, and are null for other files.
_OPTIONAL_COLUMN_TYPES = {"event": pa.int64(), "weight": pa.float64()}


def score_files(
    run_directory: Directory,
    sources: Sequence[str],
    output_path: str,
    explicit_options: Options | None = None,
    trained_on: TrainingJets = "source",
    architecture: str | None = None,
) -> None:
    """Write one row for each jet, in the files' order. The output appears only once it is complete.

    `explicit_options` are read options that override those of the run. `trained_on` and
    `architecture` are as for `load_classifier`.
    """
    output_file = OutputFile(output_path, _WRITERS)
    files = find_files(sources)
    model = load_model(run_directory.uri)
    classifier = _load_optional_classifier(run_directory, trained_on, architecture)
    explicit_options = explicit_options or {}
    options_by_file = {file: choose_read_options(model, file, explicit_options) for file in files}
    for line in _describe_options(model.read_options, explicit_options, options_by_file.values()):
        logger.info(line)
    jet_counts, optional_names = _inspect_files(options_by_file)
    total_count = None if None in jet_counts.values() else sum(filter(None, jet_counts.values()))
    read_statistics = Counter[str]()
    overflow_counts = Counter[str]()
    scored_count = impossible_count = 0
    tables = (
        _build_table(file, jets, _compute_scores(model, classifier, jets, tokens), optional_names)
        for file, options in options_by_file.items()
        for jets, tokens in _encode_file(
            model, file, options, jet_counts[file], read_statistics, overflow_counts
        )
    )
    with open_progress_bar("Scoring", total_count) as update_progress:
        update_progress(0)
        first_table = next(tables, None)
        if first_table is None:
            raise JetrayError(f"There are no jets in {', '.join(sources)}.")
        writer_class = _WRITERS[output_file.suffix]
        with (
            output_file.open_writer() as stream,
            writer_class(stream, first_table.schema) as writer,
        ):
            for table in chain([first_table], tables):
                writer.write_table(table)
                log_probs = table[f"log_prob_{model.classes[0]}"].to_numpy()
                impossible_count += int(np.isneginf(log_probs).sum())
                scored_count += len(table)
                update_progress(scored_count)
    for line in [*describe_read_statistics(read_statistics), describe_overflow(overflow_counts)]:
        logger.info(line)
    if outside_count := overflow_counts["outside"]:
        logger.warning(f"Jets outside the training range, scored nonetheless: {outside_count:,}.")
    if impossible_count:
        logger.warning(
            f"{impossible_count:,} jets are empty or out of order: log_prob is −inf, and the LLR "
            "NaN."
        )


def _load_optional_classifier(
    run_directory: Directory, trained_on: TrainingJets, architecture: str | None
) -> Classifier | None:
    """Return the classifier. If the default one is unavailable, log the cause and return None."""
    try:
        return load_classifier(run_directory.uri, trained_on=trained_on, architecture=architecture)
    except JetrayError as error:
        if architecture or trained_on != "source":
            raise
        logger.warning(f"The output has no classifier_logit columns. {error}")
        return None


def _inspect_files(
    options_by_file: Mapping[SourceFile, Options],
) -> tuple[dict[SourceFile, int | None], list[str]]:
    """Return each file's jet count if it states one, and the optional columns that any file has."""
    jet_counts = {}
    roles: set[str] = set()
    for file, options in options_by_file.items():
        with open_jet_reader(file, ReadOptions.from_keywords(**options)) as reader:
            jet_counts[file] = reader.entry_count if reader.is_direct else None
            roles.update(reader.layout.entries)
    return jet_counts, [name for name in _OPTIONAL_COLUMN_TYPES if name in roles]


def _describe_options(
    trained: Options, explicit: Options, used: Iterable[Options]
) -> Iterator[str]:
    """Yield a line for each of the run's options that is used, overridden or not used."""
    inherited = {
        name: options[name] for options in used for name in options if name not in explicit
    }
    if inherited:
        yield f"Reading with the run's options: {format_options(inherited)}."
    for name, value in explicit.items():
        trained_value = trained.get(name, getattr(DEFAULT_READ_OPTIONS, name))
        if value != trained_value and name in (*PARTICLE_OPTIONS, *trained):
            yield f"--read {name}={value} overrides the run's {name}={trained_value}."
    unused = {name: trained[name] for name in trained if name not in (*inherited, *explicit)}
    if unused:
        yield f"The run's options that are not applied: {format_options(unused)}."


def _encode_file(
    model: Model,
    file: SourceFile,
    options: Options,
    jet_count: int | None,
    read_statistics: Counter[str],
    overflow_counts: Counter[str],
) -> Iterator[tuple[Jets, Tokens]]:
    """Yield the chunks of one file, which is one sample for the check of the training range."""
    check = RangeCheck(model.binning, model.pt_range)
    for jets in iterate_jets([file], ReadOptions.from_keywords(**options), read_statistics):
        with _add_file_to_errors(file):
            if len(jets) > 10 and jets.are_events:
                raise JetrayError(
                    "it holds whole events. Cluster them, as with --read jets=antikt "
                    "--read radius=0.8 --read min_pt=500."
                )
            tokens = encode_selected_jets(jets, options, check)
            if jet_count:
                check.raise_if_refused(jet_count)
        overflow_counts.update(count_overflow(tokens, model.binning))
        yield jets, tokens
    with _add_file_to_errors(file):
        check.raise_if_refused()
    overflow_counts["outside"] += check.outlier_count + check.overflow_count


def _compute_scores(
    model: Model, classifier: Classifier | None, jets: Jets, tokens: Tokens
) -> dict[str, Array]:
    """Return the score columns of `jets`, whose binned constituents are `tokens`."""
    background, *signals = model.classes
    log_probs = {
        name: compute_log_probs(model.densities[name], tokens, name) for name in model.classes
    }
    columns = {f"log_prob_{name}": values for name, values in log_probs.items()}
    with np.errstate(invalid="ignore"):
        columns |= {f"llr_{name}": log_probs[name] - log_probs[background] for name in signals}
    if classifier is None:
        return columns
    if classifier.is_unbinned:
        tokens = classifier.binning.encode(jets, keep_unbinned=True)
    _, *signal_logits = compute_relative_logits(classifier, tokens).T
    # `jetray compare` could not choose between `llr_<signal>` and a column `logit_<signal>`.
    for name, logits in zip(classifier.classes[1:], signal_logits, strict=True):
        columns[f"classifier_logit_{name}"] = logits
    return columns


def _build_table(
    file: SourceFile, jets: Jets, scores: dict[str, Array], optional_names: Sequence[str]
) -> pa.Table:
    columns = {"id": jets.id, "label": jets.label, "file": [file.uri] * len(jets)}
    columns |= {"entry": jets.entry, **scores}
    for name in optional_names:
        values = pa.array(jets.columns[name]) if name in jets.columns else pa.nulls(len(jets))
        columns[name] = values.cast(_OPTIONAL_COLUMN_TYPES[name])
    return pa.table(columns)


@contextmanager
def _add_file_to_errors(file: SourceFile) -> Iterator[None]:
    try:
        yield
    except JetrayError as error:
        raise JetrayError(f"In {file.uri}: {error}") from None
