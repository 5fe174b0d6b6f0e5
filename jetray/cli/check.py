"""The command that checks a machine or a cluster."""

from typing import Annotated

import typer

from jetray.cli.options import SetOption, make_config_argument


def check_installation(
    config: Annotated[str, make_config_argument("demo, paper, full, closure")] = "demo",
    overrides: SetOption = None,
) -> None:
    """Show the available resources, verify the GPU code paths, and time the density model."""
    from jetray.config.auto import load_study_request
    from jetray.workflows.check import check_resources

    study, _ = load_study_request(config, overrides or ())
    result = check_resources(study)
    typer.echo("\nFor a bug report:", err=True)
    print(result.bug_report)
    if not result.succeeded:
        raise typer.Exit(1)
