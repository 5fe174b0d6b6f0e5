"""Figures of the controls: training convergence, and the LLR's build-up over constituents.

`tasks` is keyed by title. `axes` has one `Axes` for each panel, in row-major order; without it, a
new figure is created.
"""

from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jetray.report.style import BLUE, GREEN, ORANGE, create_panel_grid
from jetray.stats.results import AucEstimate, BuildUpCurve, Origin, TaskResults

_ORIGIN_COLOURS: dict[Origin, str] = {"synthetic": BLUE, "source": GREEN}
_BUILD_UP_LABELS: dict[Literal["divergence", "auc"], str] = {
    "divergence": "divergence of the LLR [nats]",
    "auc": "AUC of the LLR",
}


def plot_convergence(
    tasks: Mapping[str, TaskResults], axes: Sequence[Axes] | None = None
) -> Figure:
    """Plot the LLR's AUC at each checkpoint, one row for each task: synthetic, then source."""
    figure, panels = create_panel_grid(2 * len(tasks), row_height=2.8, axes=axes)
    rows = zip(tasks.items(), panels[::2], panels[1::2], strict=True)
    for (title, task), synthetic_ax, source_ax in rows:
        if axes is None:
            source_ax.sharey(synthetic_ax)
        checkpoints = task["convergence"]["checkpoints"]
        epochs = [checkpoint["epoch"] for checkpoint in checkpoints]
        optima = [checkpoint["optimum"] for checkpoint in checkpoints]
        on_source = [checkpoint["llr_on_source"] for checkpoint in checkpoints]
        _draw_aucs(synthetic_ax, epochs, optima, _ORIGIN_COLOURS["synthetic"])
        _draw_aucs(source_ax, epochs, on_source, _ORIGIN_COLOURS["source"])
        synthetic_ax.set(title=f"{title}, synthetic jets", ylabel="AUC of the optimum")
        source_ax.set(title=f"{title}, source jets", ylabel="AUC of the LLR")
    return figure


def plot_build_up(tasks: Mapping[str, TaskResults], axes: Sequence[Axes] | None = None) -> Figure:
    """Plot the LLR of the leading constituents, with four panels for each task.

    They show the divergence on synthetic and on source jets, then likewise the AUC.
    """
    figure, panels = create_panel_grid(4 * len(tasks), row_height=2.5, axes=axes)
    panel_groups = batched(panels, 4, strict=True)
    for (title, task), task_panels in zip(tasks.items(), panel_groups, strict=True):
        information = task["information"]
        rows = task_panels[:2], task_panels[2:]
        for (key, label), row in zip(_BUILD_UP_LABELS.items(), rows, strict=True):
            if axes is None:
                row[1].sharey(row[0])
            for (origin, colour), ax in zip(_ORIGIN_COLOURS.items(), row, strict=True):
                _draw_build_up(ax, information[origin]["build_up"], key, colour)
                ax.set(title=f"{title}, {origin} jets", ylabel=label)
        synthetic_auc_ax = task_panels[2]
        level = information["synthetic"]["build_up"]["auc"][-1] - task["gap"]["auc"]
        label = "full LLR − classifier's gap"
        synthetic_auc_ax.axhline(level, color=ORANGE, linestyle="--", label=label)
        synthetic_auc_ax.legend()
    return figure


def _draw_aucs(ax: Axes, epochs: list[float], estimates: list[AucEstimate], colour: str) -> None:
    aucs = np.array([estimate["auc"] for estimate in estimates])
    low, high = np.array([estimate["auc_interval"] for estimate in estimates]).T
    # An optimum's interval is clipped at 0.5, so it may exclude the measured AUC.
    errors = np.maximum([aucs - low, high - aucs], 0)
    ax.errorbar(epochs, aucs, errors, fmt="o-", ms=4, color=colour)
    ax.set(xlabel="epoch", xlim=(0, None))


def _draw_build_up(
    ax: Axes, curve: BuildUpCurve, key: Literal["divergence", "auc"], colour: str
) -> None:
    ax.plot(curve["constituents"], curve[key], ".-", color=colour)
    ax.set_xlabel("number of leading constituents")
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter("{x:g}")
