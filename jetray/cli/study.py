"""Commands that run a study, or use a finished one."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from jetray.cli.options import (
    DataOption,
    DryRunOption,
    FilesArgument,
    OutputOption,
    ReadOption,
    RunArgument,
    SetOption,
    collect_overrides,
    get_default_files,
    make_config_argument,
)


def start_study(
    config: Annotated[
        str | None,
        make_config_argument("auto (default with data), demo (default), paper, full, closure"),
    ] = None,
    data: DataOption = None,
    output_path: OutputOption = None,
    overrides: SetOption = None,
    read_overrides: ReadOption = None,
    time_budget: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="Scale the automatic sizes to this expected time, such as 30m, 2h or 1:30:00.",
        ),
    ] = None,
    dry_run: DryRunOption = False,
) -> None:
    """Run the tagging-limit study. Finished stages are skipped."""
    from jetray.config.auto import load_study_request
    from jetray.config.durations import parse_duration
    from jetray.report.study.table import print_summary
    from jetray.storage.directory import Directory
    from jetray.workflows.dry_run import preview_study
    from jetray.workflows.study.default_config import load_default_study
    from jetray.workflows.study.run import run_study

    overrides = collect_overrides(overrides, read_overrides)
    budget_seconds = None if time_budget is None else parse_duration("--time-budget", time_budget)
    run_directory = Directory(output_path or f"runs/{Path(config or 'demo').stem}")
    arguments = (overrides, data or (), get_default_files(), budget_seconds)
    if config is None:
        study, size_request = load_default_study(run_directory, *arguments)
    else:
        study, size_request = load_study_request(config, *arguments)
    if dry_run:
        preview_study(study, run_directory, size_request)
        return
    print_summary(run_study(study, run_directory, size_request))
    print(f"Report: {run_directory}/report.html")


def start_sweep(
    config: Annotated[str, make_config_argument("demo, laptop, full, gap, learning_rate")] = "demo",
    data: DataOption = None,
    output_path: OutputOption = None,
    overrides: SetOption = None,
    read_overrides: ReadOption = None,
    axes: Annotated[
        list[str] | None,
        typer.Option("--axis", metavar="KEY=A,B", help="Add or replace an axis. May be repeated."),
    ] = None,
    measures: Annotated[
        list[str] | None,
        typer.Option(
            "--measure",
            metavar="NAMES",
            help="Any of loss, optimum, null, gap, source, limit and verdict.",
        ),
    ] = None,
    dry_run: DryRunOption = False,
) -> None:
    """Run the study over a grid of settings, and fit scaling laws. Finished stages are skipped."""
    from jetray.report.sweep.table import print_sweep
    from jetray.storage.directory import Directory
    from jetray.workflows.dry_run import preview_sweep
    from jetray.workflows.sweep.loader import load_sweep
    from jetray.workflows.sweep.run import require_complete, run_sweep

    overrides = collect_overrides(overrides, read_overrides)
    sweep = load_sweep(
        config, overrides, axes or (), measures or (), data or (), get_default_files()
    )
    run_directory = Directory(output_path or f"runs/{sweep.name}")
    if dry_run:
        preview_sweep(sweep, run_directory)
        return
    results = run_sweep(sweep, run_directory)
    print_sweep(results)
    print(f"Report: {run_directory}/sweeps/{sweep.name}/report.html")
    require_complete(results)


def export_samples(
    run: RunArgument,
    output_path: Annotated[str, typer.Option("--out", metavar="DIR", help="The output directory.")],
    file_format: Annotated[
        Literal["root", "parquet"], typer.Option("--format", case_sensitive=False)
    ] = "root",
    jet_count: Annotated[
        int | None,
        typer.Option(
            "--jets", min=1, max=10**9, help="Training jets per class. Default: as in the run."
        ),
    ] = None,
) -> None:
    """Export a run's synthetic jets as JetClass-format files, to train your own tagger on."""
    from jetray.storage.directory import Directory
    from jetray.workflows.study.export import export_jets

    export_jets(Directory(run), Directory(output_path), file_format, jet_count)
    print(
        f"Score the jets in {output_path}/test_20M by jetray_id, then: jetray compare {run} SCORES"
    )


def compare_scores(
    run: RunArgument,
    scores: Annotated[
        list[str],
        typer.Argument(
            help="Files or globs of scores (CSV, Parquet, npz or ROOT), with each jet's id, or its "
            "file and entry."
        ),
    ],
    tagger_name: Annotated[
        str | None, typer.Option("--name", help="The tagger's name. Default: from the file names.")
    ] = None,
    column: Annotated[
        str | None, typer.Option(help="The score column, if it is not detected by its name.")
    ] = None,
) -> None:
    """Measure your tagger from its scores for the synthetic test jets, the source's, or both."""
    from jetray.report.study.table import print_summary
    from jetray.storage.directory import Directory
    from jetray.workflows.study.compare import compare_score_files

    run_directory = Directory(run)
    print_summary(compare_score_files(run_directory, scores, tagger_name, column))
    print(f"Report: {run_directory}/report.html")


TrainedOnOption = Annotated[
    Literal["source", "synthetic", "unbinned"],
    typer.Option(case_sensitive=False, help="The jets on which the classifier was trained."),
]
ArchitectureOption = Annotated[
    str | None,
    typer.Option(
        metavar="MODULE:CLASS", help="The classifier's class, if the run trained your own module."
    ),
]


def score_jets(
    run: RunArgument,
    files: FilesArgument,
    output_path: Annotated[
        str, typer.Option("--out", metavar="FILE", help="A .parquet or .csv file.")
    ] = "scores.parquet",
    read_overrides: ReadOption = None,
    trained_on: TrainedOnOption = "source",
    architecture: ArchitectureOption = None,
) -> None:
    """Write each jet's log-likelihoods, and each signal's LLR and classifier logit."""
    from jetray.config.keys import STUDY_SCHEMA
    from jetray.config.loader import STUDY_LOADER
    from jetray.storage.directory import Directory
    from jetray.workflows.study.score_files import score_files

    # Constraints between options are checked after they are merged with the run's read options.
    settings = STUDY_LOADER.read_overrides(collect_overrides(None, read_overrides))
    values = STUDY_SCHEMA.validate_values(settings)
    explicit_options = {key.removeprefix("read."): value for key, value in values.items()}
    score_files(Directory(run), files, output_path, explicit_options, trained_on, architecture)
    print(f"Scores: {output_path}")


def export_tagger(
    run: RunArgument,
    output_path: Annotated[
        str, typer.Option("--out", metavar="FILE", help="An .onnx file.")
    ] = "tagger.onnx",
    trained_on: TrainedOnOption = "source",
    architecture: ArchitectureOption = None,
    dtype: Annotated[
        Literal["float32", "float64"],
        typer.Option(case_sensitive=False, help="The type of the input four-vectors and axes."),
    ] = "float32",
    tolerance: Annotated[
        float, typer.Option(min=0, help="The largest accepted difference from torch's logits.")
    ] = 1e-4,
) -> None:
    """Export a run's classifier as one ONNX file that includes the preprocessing."""
    from jetray.storage.directory import Directory
    from jetray.workflows.study.onnx_export import export_classifier

    export_classifier(Directory(run), output_path, trained_on, architecture, dtype, tolerance)
    print(f"Tagger: {output_path}")
