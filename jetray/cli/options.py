"""Options that several commands have, and error reporting without a traceback."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import typer
from typer.core import TyperCommand

from jetray.errors import JetrayError

if TYPE_CHECKING:
    from jetray.data.options import ReadOptions

FilesArgument = Annotated[
    list[str],
    typer.Argument(help="Files, directories, globs or URLs. CLASS=PATH sets their class."),
]
ReadOption = Annotated[
    list[str] | None,
    typer.Option(
        "--read",
        metavar="KEY=VALUE",
        help="How to read the files: jets=antikt, radius=0.4, min_pt=30, unit=MeV, pt=COLUMN and "
        "more. May be repeated.",
    ),
]
RunArgument = Annotated[str, typer.Argument(help="The directory of a finished study.")]
DataOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATH",
        help="A directory, file, glob or URL of labelled jets, or CLASS=PATH. May be repeated. "
        "Default: data.files, else $JETRAY_DATA, else the bundled sample.",
    ),
]
OutputOption = Annotated[
    str | None,
    typer.Option(
        "--out",
        metavar="DIR",
        envvar="JETRAY_OUT",
        help="The run directory. Default: runs/<config name>, or runs/demo without one.",
    ),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting. May be repeated."),
]
DryRunOption = Annotated[
    bool, typer.Option("--dry-run", help="Only list the remaining steps and their estimated cost.")
]


class NumberCheckingCommand(TyperCommand):
    """A command whose numeric options follow the rules for numbers in config files.

    Typer's own conversion reads `--jets 10.000` as 10.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        option_texts, _, _ = self.make_parser(ctx).parse_args(args=list(args))
        annotations = get_type_hints(self.callback)
        for parameter in self.params:
            name = parameter.name or ""
            text = option_texts.get(name)
            if not isinstance(text, str):
                continue
            from jetray.config.numbers import parse_float, parse_integer  # slow to import

            with exit_on_error():
                if annotations.get(name) in (int, int | None):
                    parse_integer(parameter.opts[0], text)
                elif annotations.get(name) in (float, float | None):
                    parse_float(parameter.opts[0], text)
        return super().parse_args(ctx, args)


def make_config_argument(preset_names: str) -> Any:
    """Return the Typer argument that takes one of `preset_names` or a config file."""
    return typer.Argument(
        metavar="[PRESET|FILE.yaml]",
        envvar="JETRAY_CONFIG",
        help=f"{preset_names}, or a config file.",
    )


def get_default_files() -> list[str]:
    """Return the path in $JETRAY_DATA, or an empty list if it is not set."""
    path = os.environ.get("JETRAY_DATA")
    return [path] if path else []


def collect_overrides(overrides: list[str] | None, read_overrides: list[str] | None) -> list[str]:
    """Return the values of `--set`, then each `--read KEY=VALUE` as `read.KEY=VALUE`."""
    return [*(overrides or ()), *(f"read.{text.strip()}" for text in read_overrides or ())]


def parse_read_options(read_overrides: list[str] | None) -> ReadOptions:
    """Return the validated options for the values of `--read`."""
    from jetray.config import load_study_config

    return load_study_config("demo", collect_overrides(None, read_overrides)).read


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Exit with a one-line message on an error that the user can fix, or on Ctrl-C."""
    try:
        yield
    except (JetrayError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted. Run the same command to resume.", err=True)
        raise typer.Exit(130) from None
