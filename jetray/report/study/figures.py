"""A study's histograms and learning curves.

Each mapping of inputs is keyed by panel title. `axes` has one `Axes` for each panel, in row-major
order; without it, a new figure is created.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from jetray.report.style import BLUE, GREEN, ORANGE, create_panel_grid
from jetray.stats.plot_data import (
    EmdDistribution,
    ObservableHistogram,
    Role,
    TaskPlotData,
    TrainingHistory,
)


class _LineStyle(NamedTuple):
    label: str
    colour: str


_ROLE_COLOURS: dict[Role, str] = {"background": BLUE, "signal": ORANGE}
_PAIR_STYLES = {
    "source": _LineStyle("source–source", BLUE),
    "synthetic": _LineStyle("synthetic–synthetic", ORANGE),
    "between": _LineStyle("source–synthetic", GREEN),
}
_OBSERVABLE_LABELS = {
    "multiplicity": "constituents",
    "jet_pt": "jet pT [GeV]",
    "jet_mass": "jet mass [GeV]",
    "log_pt": "constituent ln(pT / GeV)",
    "deta": "constituent Δη",
    "dphi": "constituent Δφ",
}


def plot_llr_distributions(
    tasks: Mapping[str, TaskPlotData], axes: Sequence[Axes] | None = None
) -> Figure:
    """Plot the log-likelihood ratio in one row for each task: synthetic, then source jets."""
    figure, panels = create_panel_grid(2 * len(tasks), row_height=3, axes=axes)
    rows = zip(tasks.items(), panels[::2], panels[1::2], strict=True)
    for (title, task), synthetic_ax, source_ax in rows:
        llr = task["llr"]
        if axes is None:
            source_ax.sharex(synthetic_ax)
            source_ax.sharey(synthetic_ax)
        for role, colour in _ROLE_COLOURS.items():
            _draw_steps(synthetic_ax, llr["edges"], llr["synthetic"][role], colour, role)
            _draw_points(source_ax, llr["edges"], llr["source"][role], colour, role)
        for origin, ax in (("synthetic", synthetic_ax), ("source", source_ax)):
            ax.set(title=f"{title}, {origin} jets", yscale="log")
            ax.set(xlabel="log-likelihood ratio", ylabel="fraction of jets")
        source_ax.set_ylim(top=4 * source_ax.get_ylim()[1])  # leaves space for the legend
    for ax in panels[:2]:
        ax.legend(ncols=2, loc="upper center")
    return figure


def plot_learning_curves(
    networks: Mapping[str, TrainingHistory], axes: Sequence[Axes] | None = None
) -> Figure:
    """Plot each network's training and validation loss against the epoch."""
    figure, panels = create_panel_grid(len(networks), row_height=3, axes=axes)
    for ax, (title, network) in zip(panels, networks.items(), strict=True):
        history, best = network["history"], network["best"]
        epochs = np.array([point["epoch"] for point in history])
        train_losses = [point["train_loss"] for point in history]
        val_losses = [point["val_loss"] for point in history]
        # A training loss is the mean since the previous validation, so it belongs at the midpoint.
        midpoints = epochs - np.diff(epochs, prepend=0) / 2
        ax.plot(midpoints, train_losses, ".-", color=BLUE, label="training")
        ax.plot(epochs, val_losses, ".-", color=ORANGE, label="validation")
        ax.plot(best["epoch"], best["val_loss"], "o", mfc="none", ms=10, color="k", label="best")
        ax.set(title=title, xlabel="epoch", ylabel="loss [nats per jet]")
    panels[0].legend()
    return figure


def plot_observables(
    class_title: str,
    histograms: Mapping[str, ObservableHistogram],
    axes: Sequence[Axes] | None = None,
) -> Figure:
    """Plot one class's source and synthetic jets. `histograms` is keyed by observable."""
    column_count = 3
    figure, panels = create_panel_grid(
        len(_OBSERVABLE_LABELS), column_count, row_height=2.6, axes=axes
    )
    for ax, (name, label) in zip(panels, _OBSERVABLE_LABELS.items(), strict=True):
        histogram = histograms[name]
        edges = histogram["edges"]
        _draw_steps(ax, edges, histogram["synthetic"], BLUE, f"{class_title}, synthetic")
        _draw_points(ax, edges, histogram["source"], BLUE, f"{class_title}, source")
        ax.set(xlabel=label, yscale="log" if name in ("deta", "dphi") else "linear")
    for ax in panels[::column_count]:
        ax.set_ylabel("fraction")
    _add_shared_legend(panels[0], is_own_figure=axes is None)
    return figure


def plot_emd_distributions(
    classes: Mapping[str, Mapping[str, EmdDistribution]], axes: Sequence[Axes] | None = None
) -> Figure:
    """Plot the distribution of EMDs and the correlation dimension, in one row for each class."""
    figure, panels = create_panel_grid(2 * len(classes), row_height=2.8, axes=axes)
    rows = zip(classes.items(), panels[::2], panels[1::2], strict=True)
    for (title, distributions), histogram_ax, dimension_ax in rows:
        for pair_type, style in _PAIR_STYLES.items():
            distribution = distributions[pair_type]
            fractions = np.divide(distribution["counts"], sum(distribution["counts"]))
            edges = distribution["edges"]
            histogram_ax.stairs(fractions, edges, color=style.colour, label=style.label)
            _draw_correlation_dimension(dimension_ax, distribution, style.colour)
        limits = _find_filled_range(list(distributions.values()))
        histogram_ax.set(ylabel=f"fraction of {title} pairs")
        dimension_ax.set(ylabel="correlation dimension", ylim=(0, None))
        for ax in (histogram_ax, dimension_ax):
            ax.set(xlabel="EMD", xscale="log", xlim=limits)
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.xaxis.set_major_formatter("{x:g}")
            ax.xaxis.set_minor_formatter("")
    _add_shared_legend(panels[0], is_own_figure=axes is None)
    return figure


def _add_shared_legend(ax: Axes, is_own_figure: bool) -> None:
    """Add the legend of `ax` above all panels or, in a caller's figure, inside `ax`."""
    handles, labels = ax.get_legend_handles_labels()
    if is_own_figure:
        ax.figure.legend(handles, labels, ncols=len(labels), loc="upper center")
    else:
        ax.legend(handles, labels)


def _draw_steps(ax: Axes, edges: list[float], counts: list[int], colour: str, label: str) -> None:
    ax.stairs(np.divide(counts, sum(counts)), edges, color=colour, label=label)


def _draw_points(
    ax: Axes, edges: list[float], bin_counts: list[int], colour: str, label: str
) -> None:
    """Draw each bin's fraction of the counts, with its Poisson error."""
    counts = np.array(bin_counts)
    centres = np.convolve(edges, [0.5, 0.5], "valid")
    is_filled = counts > 0
    ax.errorbar(
        centres[is_filled],
        counts[is_filled] / counts.sum(),
        np.sqrt(counts[is_filled]) / counts.sum(),
        fmt="o",
        ms=2.5,
        lw=0.8,
        color=colour,
        label=label,
    )


def _draw_correlation_dimension(ax: Axes, distribution: EmdDistribution, colour: str) -> None:
    scales = distribution["scales"]
    dimensions = np.array(distribution["dimensions"])
    errors = np.array(distribution["errors"])
    ax.plot(scales, dimensions, color=colour)
    low, high = dimensions - errors, dimensions + errors
    ax.fill_between(scales, low, high, color=colour, alpha=0.2, linewidth=0)


def _find_filled_range(distributions: Sequence[EmdDistribution]) -> tuple[float, float]:
    """Return the outer edges of the non-empty bins of `distributions`, which share their edges."""
    total_counts = np.sum([distribution["counts"] for distribution in distributions], axis=0)
    filled_indices = np.flatnonzero(total_counts)
    edges = distributions[0]["edges"]
    return edges[filled_indices[0]], edges[filled_indices[-1] + 1]
