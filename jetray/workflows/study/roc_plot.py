"""`plot_roc`: a finished study's ROC figure, from its run directory."""

import math
from numbers import Real
from typing import Literal

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jetray.data.files import Location
from jetray.errors import JetrayError, suggest_name
from jetray.jet_classes import normalise_class_name
from jetray.report.axes import validate_axes
from jetray.report.study.roc_figure import plot_task_roc
from jetray.storage.directory import Directory
from jetray.workflows.study.results import gather_results
from jetray.workflows.study.run_directory import load_finished_study
from jetray.workflows.study.sample_description import add_sample_descriptions

_ORIGINS = "source", "synthetic"


def plot_roc(
    run_directory: Location,
    signal: str,
    *,
    origin: Literal["source", "synthetic"] = "source",
    sample: str | None = None,
    radius: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Plot one task's background rejection against signal efficiency, as in the study's report.

    Bands and error bars are 95% intervals, and an arrow marks a lower bound. The figure names the
    sample and its pT range, and the jet radius if that is known. The run is only read.

    Args:
        run_directory: The directory of a finished study.
        signal: The task's signal class, such as "top".
        origin: The test jets. On "source" jets, the figure has the limit and the taggers. On
            "synthetic" jets, it has the optimum and the taggers.
        sample: The name of the sample, as plain text. By default, the name of the recognised data
            set, or else of the source files' directory.
        radius: The jet radius. By default, that of the study's clustering or of the data set.
        ax: The axes to draw in, with the current style. By default, a new figure in mplhep's
            style, 3.4 inches wide.

    Returns:
        The figure.

    Raises:
        JetrayError: If `run_directory` has no finished study, the study has no task `signal`, or
            another argument is invalid.

    Example:
        >>> plot_roc("runs/demo", "top").savefig("roc.pdf")  # doctest: +SKIP
        >>> figure, (left, right) = plt.subplots(1, 2, figsize=(10, 5))  # doctest: +SKIP
        >>> plot_roc("runs/demo", "top", sample="My jets", radius=0.8, ax=left)  # doctest: +SKIP
    """
    validate_axes(ax)
    _validate_labels(sample, radius)
    if origin not in _ORIGINS:
        raise JetrayError(f"origin cannot be {origin!r}. {suggest_name(str(origin), _ORIGINS)}")
    directory = Directory(run_directory)
    config, stages = load_finished_study(directory)
    class_name = normalise_class_name(signal)
    if class_name not in config.data.signals:
        suggestion = suggest_name(class_name, config.data.signals)
        raise JetrayError(f"The study in {directory} has no signal {signal!r}. {suggestion}")

    results, plot_data = gather_results(config, stages)
    add_sample_descriptions(plot_data, config, stages)
    task = plot_data["tasks"][class_name]
    if sample is not None:
        task["sample"] = task["sample"]._replace(name=sample)
    if radius is not None and radius != task["sample"].radius:
        # With another radius, the recognised jet definition is not these jets'.
        task["sample"] = task["sample"]._replace(algorithm=None, radius=float(radius))
    return plot_task_roc(results, plot_data, class_name, origin, ax)


def _validate_labels(sample: object, radius: object) -> None:
    if sample is not None and not (isinstance(sample, str) and sample.isprintable()):
        raise JetrayError(f"sample must be one line of text, not {sample!r}.")
    if radius is not None and not (isinstance(radius, Real) and 0 < float(radius) < math.inf):
        raise JetrayError(f"radius must be a positive number, not {radius!r}.")
