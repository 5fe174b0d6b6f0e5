"""All figures of a study's report."""

import matplotlib
from matplotlib.figure import Figure

from jetray.jet_classes import get_base_class_name, get_class_title
from jetray.report.study import control_figures, figures
from jetray.report.study.roc_figure import plot_task_roc
from jetray.report.study.roc_labels import format_task_title
from jetray.report.style import STYLE
from jetray.stats.plot_data import StudyPlotData
from jetray.stats.results import NetworkSummary, StudyResults


def plot_study_figures(results: StudyResults, plot_data: StudyPlotData) -> dict[str, Figure]:
    """Return the figures by name. Each task has `roc-<signal>` and `roc-synthetic-<signal>`."""
    figures_by_name = {}
    for signal in plot_data["tasks"]:
        figures_by_name[f"roc-{signal}"] = plot_task_roc(results, plot_data, signal, "source")
        figures_by_name[f"roc-synthetic-{signal}"] = plot_task_roc(
            results, plot_data, signal, "synthetic"
        )
    tasks = {
        format_task_title(signal, results["background"]): task
        for signal, task in plot_data["tasks"].items()
    }
    task_results = {title: task["results"] for title, task in tasks.items()}
    network_titles = map(format_network_title, results["networks"])
    histories = dict(zip(network_titles, plot_data["histories"], strict=True))
    emds = {get_class_title(name): pairs for name, pairs in plot_data["emd"].items()}
    with matplotlib.rc_context(STYLE):
        return figures_by_name | {
            "llr": figures.plot_llr_distributions(tasks),
            "convergence": control_figures.plot_convergence(task_results),
            "build-up": control_figures.plot_build_up(task_results),
            "history": figures.plot_learning_curves(histories),
            "emd": figures.plot_emd_distributions(emds),
            **{
                f"shapes-{name}": figures.plot_observables(get_class_title(name), histograms)
                for name, histograms in plot_data["shapes"].items()
            },
        }


def format_network_title(network: NetworkSummary) -> str:
    """Return the network's role and classes. Only a network of a single half names the half."""
    class_names = network["classes"]
    base_names = [get_base_class_name(name) for name in class_names]
    classes = ", ".join(dict.fromkeys(map(get_class_title, base_names)))
    if len(class_names) == 1:
        classes += class_names[0].removeprefix(base_names[0])
    return f"{network['kind']}: {classes}"
