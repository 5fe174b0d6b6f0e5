"""Commands that serve MLflow."""

from typing import Annotated

import typer

PortOption = Annotated[int, typer.Option(min=1, max=65535)]


def start_ui(
    run: Annotated[str, typer.Argument(envvar="JETRAY_OUT", help="A run directory.")] = "runs/demo",
    port: PortOption = 5000,
) -> None:
    """Serve a run's MLflow pages on localhost."""
    from jetray.storage.directory import Directory
    from jetray.tracking.ui import serve_ui

    serve_ui(Directory(run), port)


def start_mlflow_server(
    directory: Annotated[str, typer.Argument(help="Where to save records: a path or s3:// URI.")],
    port: PortOption = 5000,
) -> None:
    """Serve MLflow on localhost, and save its records to persistent storage."""
    from jetray.storage.directory import Directory
    from jetray.tracking.server import serve_and_save

    serve_and_save(Directory(directory), port)
