"""The inputs of a ROC figure, from Gaussian scores whose curves have a closed form."""

from functools import partial

import numpy as np

from jetray.stats import tagging
from jetray.stats.plot_data import SampleDescription
from jetray.stats.reweighting import compute_reweighted_rejection
from jetray.stats.roc import Roc

WORKING_POINTS = tagging.name_working_points([0.125])
SAMPLE = SampleDescription("My jets", "antikt", 0.8, (500, 1000), is_pt_binned=False)
# The distance between the classes' means in standard deviations, by curve name.
SEPARATIONS = {
    "optimum": 2.5,
    "classifier": 2.2,
    "matched_classifier": 2.1,
    "truth": 2.4,
    "llr_on_source": 1.7,
    "classifier_on_source": 2.0,
    "mass_on_source": 1.0,
}
TAGGER_SEPARATIONS = {"ParT": 1.9, "ParT.on_source": 2.3, "limit.on_source": 0.5}
LIMIT = {
    "auc": 0.955,
    "auc_interval": [0.941, 0.968],
    "auc_is_bound": False,
    "r50": 120.0,
    "r50_interval": [80.0, 190.0],
    "r50_is_bound": False,
    "r30": 560.0,
    "r30_interval": [300.0, 1100.0],
    "r30_is_bound": False,
    "r12p5": 1500.0,
    "r12p5_interval": [1500.0, None],
    "r12p5_is_bound": True,
}


def sample_roc(separation, jet_count):
    """Return the curve of the exact log-likelihood ratio of two unit Gaussians."""
    signal, background = np.random.default_rng(0).normal(size=(2, jet_count))
    offset = separation**2 / 2
    return Roc(separation * signal + offset, separation * background - offset)


def build_study(jet_count=5000):
    """Return the results and the plot data of the task `top`."""
    rocs = {name: sample_roc(separation, jet_count) for name, separation in SEPARATIONS.items()}
    curves = {
        name: tagging.compute_rejection_curve(roc.compute_rejection) for name, roc in rocs.items()
    }
    curves["reweighted"] = tagging.compute_rejection_curve(
        partial(compute_reweighted_rejection, rocs["optimum"])
    )
    optimum, classifier = rocs.pop("optimum"), rocs.pop("classifier")
    task = tagging.measure_task(optimum, classifier, rocs, WORKING_POINTS)
    task |= {"limit": dict(LIMIT), "taggers": {}}
    tagger_curves = {}
    for key, separation in TAGGER_SEPARATIONS.items():
        roc = sample_roc(separation, jet_count)
        tagger_curves[key] = tagging.compute_rejection_curve(roc.compute_rejection)
        summary = tagging.summarise_roc(roc, WORKING_POINTS)
        name, _, origin_key = key.partition(".")
        task["taggers"].setdefault(name, {}).update(
            {origin_key: summary} if origin_key else summary
        )
    analysis = dict.fromkeys(["min_pt", "max_pt", "min_mass", "max_mass"])
    analysis["working_points"] = WORKING_POINTS
    task_data = {
        "results": task,
        "curves": curves,
        "tagger_curves": tagger_curves,
        "sample": SAMPLE,
    }
    results = {"background": "qcd", "analysis": analysis, "tasks": {"top": task}}
    return results, {"tasks": {"top": task_data}}
