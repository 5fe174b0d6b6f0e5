"""Commands that describe, download and simulate input files."""

import shlex
import sys
from typing import Annotated, Literal

import typer

from jetray.cli.options import FilesArgument, ReadOption, parse_read_options

_CONFIRMATION_THRESHOLD_BYTES = 10**9


def inspect_files(
    files: FilesArgument,
    read_overrides: ReadOption = None,
    max_jet_count: Annotated[
        int, typer.Option("--jets", min=1, help="Read about this many jets, over all files.")
    ] = 2_000_000,
) -> None:
    """Show the format, counts, classes and value ranges of input files."""
    from jetray.data.files import find_files
    from jetray.data.summary import summarise_files
    from jetray.report.inspection import print_inspection

    source_files = find_files(files)
    for summary in summarise_files(source_files, parse_read_options(read_overrides), max_jet_count):
        print_inspection(summary.lines, dict(summary.class_counts.most_common()), summary.ranges)


def fetch_dataset(
    name: Annotated[
        str,
        typer.Argument(
            help="jetclass-example, jetclass, jetclass-train, jetclass-val, jetclass-test or mod."
        ),
    ],
    output_path: Annotated[
        str | None, typer.Option("--out", metavar="DIR", help="Default: a directory in data/.")
    ] = None,
    file_count: Annotated[
        int | None, typer.Option("--parts", min=1, help="Download only this many files.")
    ] = None,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="A server that has the same paths.")
    ] = None,
    skip_confirmation: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask for confirmation above 1 GB.")
    ] = False,
) -> None:
    """Download a public data set. Existing files are skipped."""
    from jetray.data.datasets.download import download_dataset

    def confirm_download(byte_count: int) -> None:
        is_large = byte_count > _CONFIRMATION_THRESHOLD_BYTES
        if is_large and sys.stdin.isatty() and not skip_confirmation:
            typer.confirm("Continue?", abort=True)

    output_directory = download_dataset(name, output_path, file_count, mirror, confirm_download)
    print(f"Next: jetray inspect {shlex.quote(str(output_directory))}")


def simulate_jets(
    output_path: Annotated[str, typer.Option("--out", metavar="DIR", help="The output directory.")],
    jet_count: Annotated[
        int, typer.Option("--jets", help="Jets per class, over all splits.")
    ] = 3500,
    classes: Annotated[
        str, typer.Option(help="Any of qcd, top, w, z, hgg, quark and gluon.")
    ] = "qcd,top,w,z,hgg",
    seed: int = 0,
    file_format: Annotated[
        Literal["root", "parquet", "compact"],
        typer.Option("--format", case_sensitive=False, help="compact: rounded kinematics only."),
    ] = "root",
) -> None:
    """Generate JetClass-format files with Pythia 8 and FastJet."""
    from jetray.workflows.simulate import run_simulation

    class_names = classes.replace(",", " ").split()
    run_simulation(class_names, jet_count, output_path, seed, file_format)
