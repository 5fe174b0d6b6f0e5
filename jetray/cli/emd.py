"""The command that computes the EMD of all pairs of jets."""

from typing import Annotated, Literal

import typer

from jetray.cli.options import FilesArgument, ReadOption, parse_read_options


def write_distances(
    files: FilesArgument,
    output_path: Annotated[
        str, typer.Option("--out", metavar="PATH", help="The Zarr directory: a path or a URI.")
    ],
    column_files: Annotated[
        list[str] | None,
        typer.Option(
            "--against", metavar="PATH", help="A second set, for the columns. May be repeated."
        ),
    ] = None,
    max_jet_count: Annotated[
        int | None, typer.Option("--jets", min=1, help="Use at most this many jets of each set.")
    ] = None,
    R: Annotated[
        float,
        typer.Option(
            "--R", "-R", help="The angle at which moving pT costs as much as removing it."
        ),
    ] = 1.0,
    beta: Annotated[float, typer.Option(help="The exponent of the angle.")] = 1.0,
    norm: Annotated[bool, typer.Option("--norm", help="Divide each jet by its total.")] = False,
    measure: Annotated[
        Literal["euclidean", "spherical"], typer.Option(case_sensitive=False)
    ] = "euclidean",
    centre: Annotated[
        bool | None,
        typer.Option(help="Move each jet's axis to the origin. Default: for jets in the plane."),
    ] = None,
    rotate: Annotated[bool, typer.Option("--rotate", help="Align the major axis with φ.")] = False,
    reflect: Annotated[bool, typer.Option("--reflect", help="Flip most pT to y, φ > 0.")] = False,
    radius: Annotated[
        float | None, typer.Option(help="Drop constituents beyond this radius.")
    ] = None,
    total: Annotated[float | None, typer.Option(help="Scale each jet's pT to this value.")] = None,
    neighbour_count: Annotated[
        int | None,
        typer.Option(
            "--neighbours", metavar="K", help="Store each jet's K nearest jets, not the matrix."
        ),
    ] = None,
    float32: Annotated[bool, typer.Option("--float32", help="Store single precision.")] = False,
    actor_count: Annotated[
        int | None, typer.Option("--actors", min=1, help="Default: one per CPU.")
    ] = None,
    read_overrides: ReadOption = None,
) -> None:
    """Write the exact Energy Mover's Distance of all pairs of jets. An interrupted job resumes."""
    from jetray.geometry.metric import Metric
    from jetray.storage.directory import Directory
    from jetray.workflows.emd.inputs import PreprocessingSteps
    from jetray.workflows.emd.run import run_emd

    if centre is None and measure == "spherical":
        centre = False
    metric = Metric(R, beta, norm, measure)
    output_directory = Directory(output_path)
    run_emd(
        files,
        column_files or (),
        output_directory,
        metric,
        PreprocessingSteps(centre, rotate, reflect, radius, total),
        max_jet_count,
        neighbour_count,
        "float32" if float32 else "float64",
        actor_count,
        parse_read_options(read_overrides),
    )
    print(f"Open it with jetray.open_matrix({output_directory.uri!r})")
