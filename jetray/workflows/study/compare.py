"""`jetray compare` and `jetray.compare_tagger`: adding a user's tagger to a finished run."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from numbers import Integral
from pathlib import PurePath
from typing import Literal

import numpy as np

from jetray.console import get_logger
from jetray.data.files import Location, find_files
from jetray.errors import JetrayError, suggest_name
from jetray.stats.results import ExternalTaggerCurve, Origin, StudyResults
from jetray.storage.directory import Directory
from jetray.storage.run_index import load_study_stages
from jetray.storage.stage import Stage
from jetray.workflows.job import open_job
from jetray.workflows.study.external_taggers import list_stored_taggers, store_tagger
from jetray.workflows.study.held_out_jets import HeldOutJets, get_held_out_jets
from jetray.workflows.study.report import publish_study
from jetray.workflows.study.run_directory import RUN_OUTPUT, load_finished_study
from jetray.workflows.study.tagger_calls import Tagger, call_tagger
from jetray.workflows.study.tagger_files import match_score_files
from jetray.workflows.study.tagger_inputs import open_tagger_inputs
from jetray.workflows.study.tagger_scores import ScoreCollector, ScoresByOrigin

logger = get_logger(__name__)

_TAGGER_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_ -]{0,39}")  # valid in MLflow's metrics
_DEFAULT_NAME = "tagger"
_ORIGINS_BY_CHOICE: dict[str, list[Origin]] = {
    "both": ["synthetic", "source"],
    "synthetic": ["synthetic"],
    "source": ["source"],
}


def compare_tagger(
    run: Location,
    tagger: Tagger,
    name: str | None = None,
    *,
    columns: Sequence[str] | None = None,
    origin: Literal["both", "synthetic", "source"] = "both",
    chunk_size: int = 512,
) -> dict[str, ExternalTaggerCurve]:
    """Measure a trained tagger on a finished study's test jets, and add it to the study's report.

    On synthetic jets it is compared with the optimum, and on source jets with the study's
    `classifier_on_source` and its `limit`. Source jets are read again from the study's files,
    unbinned. The tagger runs in this process, without Ray.

    Args:
        run: The directory of a finished study.
        tagger: A function of `Jets`, which have no columns and mix the classes at random. It
            returns one score for each jet, higher for signal, which is used for every signal; or
            a mapping of such scores, whose keys follow the rules for a score file's columns, such
            as `{"top": ..., "qcd": ...}`. Scores may be arrays, lists or torch tensors.
        name: Up to 40 letters, digits, spaces, `_` and `-`. The default is the function's name,
            so a lambda needs one. An earlier tagger with this name is replaced
            for the same tasks and jets.
        columns: The name of each column, if `tagger` returns a (jets, columns) array.
        origin: Which test jets to score.
        chunk_size: The maximum number of jets in one call of `tagger`.

    Returns:
        The content of `tasks.<signal>.taggers.<name>` in results.json, by signal. `auc`, `r50`
        and `gap` are for synthetic jets, and `on_source` has the same keys for source jets.
        `on_source` also has `to_limit`, unless the study is from jetray 0.1.0.

    Raises:
        JetrayError: If `tagger` raises an exception, which is the error's `__cause__`; if its
            scores have the wrong shape, or are NaN, inverted or leak the label; or if a source
            file with test jets is missing or has changed. The run is then unchanged.

    Example:
        >>> tasks = compare_tagger("runs/demo", lambda jets: jets.mass, "mass")  # doctest: +SKIP
        >>> tasks["top"]["gap"]["auc"], tasks["top"]["on_source"]["auc"]  # doctest: +SKIP
    """
    if not callable(tagger):
        raise JetrayError(f"tagger must be a function of Jets, not {type(tagger).__name__}.")
    if origin not in _ORIGINS_BY_CHOICE:
        suggestion = suggest_name(str(origin), _ORIGINS_BY_CHOICE)
        raise JetrayError(f"origin cannot be {origin!r}. {suggestion}")
    if not isinstance(chunk_size, Integral) or chunk_size < 1:
        raise JetrayError(f"chunk_size must be a positive integer, not {chunk_size!r}.")
    if isinstance(columns, str):
        raise JetrayError(f"columns must be a list of names, such as [{columns!r}].")
    column_names = None if columns is None else [str(column) for column in columns]
    if name is None:
        function_name = getattr(tagger, "__name__", type(tagger).__name__)
        if function_name in ("<lambda>", "partial"):  # it would replace any other such tagger
            raise JetrayError("This tagger has no name of its own. Pass one, as in name='mass'.")
        name = _derive_name([function_name]) or _DEFAULT_NAME
    origins = _ORIGINS_BY_CHOICE[origin]
    compute_scores = partial(_score_with_tagger, tagger, name, origins, column_names, chunk_size)
    tasks = _add_tagger(Directory(run), name, compute_scores)["tasks"]
    return {
        signal: task["taggers"][name] for signal, task in tasks.items() if name in task["taggers"]
    }


def compare_score_files(
    run_directory: Directory,
    paths: Sequence[str],
    name: str | None = None,
    column: str | None = None,
) -> StudyResults:
    """Add the tagger whose scores are in these files, directories or globs. Returns the results."""
    uris = [file.uri for file in find_files(paths)]
    if name is None:
        name = _derive_name([PurePath(uri).stem for uri in uris])
        if not name and len(uris) > 1:
            raise JetrayError(
                "The score files' names start differently. Name the tagger with --name."
            )
        name = name or _DEFAULT_NAME
    return _add_tagger(run_directory, name, partial(match_score_files, uris=uris, column=column))


def _add_tagger(
    run_directory: Directory,
    name: str,
    compute_scores: Callable[[Mapping[Origin, HeldOutJets]], ScoresByOrigin],
) -> StudyResults:
    """Store and publish a tagger. Nothing is written until `compute_scores` has returned."""
    if not (isinstance(name, str) and _TAGGER_NAME_PATTERN.fullmatch(name)):
        raise JetrayError(
            f"A tagger's name takes up to 40 letters, digits, spaces, _ and -, not {name!r}."
        )
    load_study_stages(run_directory)  # raises before `open_job` would create the directory
    with open_job(run_directory, RUN_OUTPUT) as job:
        config, stages = load_finished_study(run_directory)
        held_out = get_held_out_jets(config, stages)
        taggers = list_stored_taggers(run_directory)
        for origin, scores in compute_scores(held_out).items():
            if not scores:
                continue
            new_tagger = store_tagger(run_directory, held_out[origin], name, scores)
            taggers = [tagger for tagger in taggers if not _is_replaced_by(tagger, new_tagger)]
            taggers.append(new_tagger)
            logger.info(f"✓ {name}: scores for {', '.join(scores)} on {origin} jets")
            for signal, task_scores in scores.items():
                logger.info(f"  {signal}: {' against '.join(task_scores.column_names)}")
        return publish_study(job, config, stages, taggers)


def _score_with_tagger(
    tagger: Tagger,
    name: str,
    origins: Sequence[Origin],
    column_names: Sequence[str] | None,
    chunk_size: int,
    held_out: Mapping[Origin, HeldOutJets],
) -> ScoresByOrigin:
    scores = {}
    try:
        inputs = {origin: open_tagger_inputs(held_out[origin], chunk_size) for origin in origins}
        for origin in origins:
            table = call_tagger(tagger, held_out[origin], inputs[origin], column_names)
            collector = ScoreCollector(held_out[origin])
            collector.add_table(table, np.arange(len(table.ids)))
            scores[origin] = collector.collect_tasks()
            if not scores[origin]:
                raise JetrayError(
                    f"it returned {', '.join(table.columns)}, but no usable score. Name a discrete "
                    "score score_<signal>, and give log_prob_<class> for the background too"
                )
    except JetrayError as error:
        message = f"Cannot measure the tagger '{name}': {str(error).removesuffix('.')}."
        raise JetrayError(message) from error.__cause__
    return scores


def _derive_name(texts: Sequence[str]) -> str:
    """Return a tagger name of the leading words that all of `texts` have in common, if any.

    >>> _derive_name(["pred_HToGG", "pred_HToBB"]), _derive_name(["my net (2)"])
    ('pred', 'my_net_2')
    """
    word_lists = [re.split(r"[^A-Za-z0-9-]+", text) for text in texts]
    common = takewhile(lambda words: len(set(words)) == 1, zip(*word_lists, strict=False))
    return "_".join(words[0] for words in common).strip("_-")[:40]


def _is_replaced_by(old_tagger: Stage, new_tagger: Stage) -> bool:
    old, new = old_tagger.summary, new_tagger.summary
    is_same_tagger = old["name"] == new["name"] and old["jets"] == new["jets"]
    return is_same_tagger and set(old["signals"]) <= set(new["signals"])
