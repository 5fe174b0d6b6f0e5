"""The command line. Each command parses its arguments, calls one function and prints the result."""

from collections.abc import Callable
from typing import Annotated

import typer

import jetray
from jetray.cli import check, data, emd, explore, study, tracking
from jetray.cli.options import NumberCheckingCommand, exit_on_error

_COMMANDS: dict[str, Callable[..., None]] = {
    "run": study.start_study,
    "sweep": study.start_sweep,
    "sample": study.export_samples,
    "compare": study.compare_scores,
    "score": study.score_jets,
    "export": study.export_tagger,
    "explore": explore.explore_jets,
    "emd": emd.write_distances,
    "inspect": data.inspect_files,
    "download": data.fetch_dataset,
    "simulate": data.simulate_jets,
    "check": check.check_installation,
    "ui": tracking.start_ui,
    "mlflow-server": tracking.start_mlflow_server,
}

app = typer.Typer(
    help="How far is a jet tagger from the optimal one, and what does the space of jets look like?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"jetray {jetray.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declare the options that precede the command name."""


for name, function in _COMMANDS.items():
    app.command(name, cls=NumberCheckingCommand)(exit_on_error()(function))
