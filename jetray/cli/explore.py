"""The command that maps the space of jets."""

from typing import Annotated

import typer

from jetray.cli.options import ReadOption, SetOption, collect_overrides, get_default_files


def explore_jets(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            help="Files, directories, globs or URLs, where CLASS=PATH sets their class; or the "
            "directory of a finished study. Default: data.files, else $JETRAY_DATA, else the "
            "bundled sample."
        ),
    ] = None,
    output_path: Annotated[
        str, typer.Option("--out", metavar="DIR", envvar="JETRAY_OUT", help="The output directory.")
    ] = "runs/explore",
    config: Annotated[
        str,
        typer.Option(
            "--preset",
            "--config",
            metavar="PRESET|FILE.yaml",
            help="default, cms, cms_tracks, or a config file.",
        ),
    ] = "default",
    run_path: Annotated[
        str | None,
        typer.Option("--run", metavar="DIR", help="A finished study, whose scores colour the map."),
    ] = None,
    overrides: SetOption = None,
    read_overrides: ReadOption = None,
) -> None:
    """Map the space of jets: medoids, anomalies and dimension. An interrupted job resumes."""
    from jetray.config import load_explore_config
    from jetray.report.explore.text import list_findings
    from jetray.storage.directory import Directory
    from jetray.workflows.explore.run import run_exploration

    overrides = collect_overrides(overrides, read_overrides)
    output_directory = Directory(output_path)
    exploration = load_explore_config(config, overrides, files or (), get_default_files(), run_path)
    for sentence in list_findings(run_exploration(exploration, output_directory, overrides)):
        print(sentence)
    print(f"Report: {output_directory}/report.html")
