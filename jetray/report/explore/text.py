"""Sentences about an exploration, for the terminal, the report and MLflow."""

from collections.abc import Sequence

import numpy as np

from jetray.report.explore.results import (
    DimensionCurve,
    ExploreResults,
    JetCounts,
    PileupSummary,
    SampleSizes,
    SpaceRecord,
    get_mean_emd_results,
)
from jetray.report.formatting import format_number

_MAX_LISTED_SOURCES = 3
_MAX_RELATIVE_ERROR = 0.1  # of a dimension that the findings quote


def describe_sources(paths: Sequence[str], file_count: int = 0) -> str:
    description = ", ".join(paths[:_MAX_LISTED_SOURCES]) or "the bundled sample"
    if len(paths) > _MAX_LISTED_SOURCES:
        description += " and more"
    if file_count > 1:
        description += f" ({file_count:,} files)"
    return description


def describe_jet_counts(counts: JetCounts) -> list[str]:
    """Return how many jets are included in the results, and why the others are not."""
    sentences = [f"{counts['counted']:,} of {counts['read']:,} jets count in the results."]
    if counts["empty"] or counts["emptied"]:
        sentences.append(
            f"{counts['empty']:,} had no constituents, and preparation left {counts['emptied']:,} "
            "with none; the table lists them without scores."
        )
    if counts["weightless"]:
        sentences.append(f"{counts['weightless']:,} have zero weight, and are only scored.")
    if counts["weighted"]:
        effective_count = format_number(counts["effective"])
        sentences.append(f"With their weights, the effective sample size is {effective_count}.")
    return sentences


def describe_pileup(pileup: PileupSummary) -> list[str]:
    """Return whether pileup was removed and how to change that, if any file has the columns."""
    is_removed, file_count = pileup["removed"], pileup["files"]
    verb = "were" if is_removed else "were not"
    statements = [
        (pileup["puppi_files"], f"PUPPI weights {verb} applied"),
        (pileup["stored_puppi_files"], "PUPPI weights were applied before the jets were stored"),
        (pileup["vertex_files"], f"Particles from pileup vertices {verb} removed"),
    ]
    sentences = []
    for count, statement in statements:
        if 0 < count < file_count:
            sentences.append(f"{statement} (available in {count:,} of {file_count:,} files).")
        elif count:
            sentences.append(f"{statement}.")
    if not (pileup["puppi_files"] or pileup["vertex_files"]):
        return sentences
    if is_removed:
        advice = "To keep pileup, use --read remove_pileup=false."
    elif pileup["supported_files"] == file_count:
        advice = "To remove pileup, use --read remove_pileup=true."
    else:
        advice = "To remove pileup, explore only those files, with --read remove_pileup=true."
    return [" ".join([*sentences, advice])]


def describe_space(space: SpaceRecord) -> str:
    """Return the preprocessing steps and the parameters of the EMD."""
    is_euclidean = space["measure"] == "euclidean"
    steps = []
    if space["centre"]:
        steps.append("centred")
    if space["rotate"]:
        steps.append("rotated")
    if space["reflect"]:
        steps.append("reflected")
    if space["radius"]:
        steps.append(f"cut at a radius of {space['radius']}")
    if space["pt"]:
        quantity = "a pT" if is_euclidean else "an energy"
        steps.append(f"rescaled to {quantity} of {space['pt']:g} GeV")

    *first_steps, description = steps or ["not preprocessed"]
    if first_steps:
        description = f"{', '.join(first_steps)} and {description}"
    noun = "Whole events" if space["are_events"] else "Jets"
    parameters = f"R = {space['R']:g} and β = {space['beta']:g}"
    if not is_euclidean:
        parameters += ", on the sphere"
    return f"{noun} are {description}. The EMD has {parameters}."


def describe_subsamples(counts: JetCounts, sizes: SampleSizes) -> list[str]:
    total_count = counts["counted"]
    if sizes["landmarks"] == total_count:
        return [f"The results use all {total_count:,} jets, and every pair of them."]

    def describe_size(size: int) -> str:
        if size == total_count:
            return f"all {size:,} jets"
        return f"{size:,} jets drawn at random by weight"

    reference = describe_size(sizes["reference"])
    return [
        f"The map shows {describe_size(sizes['map'])}.",
        f"Medoids and the dimension use every pair of the reference: {reference}.",
        f"Every jet's anomaly score compares it with {sizes['landmarks']:,} landmarks of that set.",
    ]


def list_findings(results: ExploreResults) -> list[str]:
    """Return the mean EMD, its range over the jets, and the correlation dimension."""
    noun = "event" if results["space"]["are_events"] else "jet"
    mean_emd = get_mean_emd_results(results)
    average = f"On average, {noun}s are {format_number(mean_emd['mean'])} GeV from each other"
    medoid_cost = results["medoids"]["cost"]
    if medoid_cost > 0:
        average += f", and {format_number(medoid_cost)} GeV from the nearest medoid"
    min_score = format_number(mean_emd["typical"][0]["score"])
    max_score = format_number(mean_emd["anomalous"][0]["score"])
    return [
        f"{average}.",
        f"The mean EMD runs from {min_score} GeV for the most typical {noun} to {max_score} GeV "
        "for the most anomalous.",
        _describe_dimension(results["dimension"]["all"], noun),
    ]


def _describe_dimension(curve: DimensionCurve, noun: str) -> str:
    dimensions, errors = np.array(curve["dimensions"]), np.array(curve["errors"])
    precise_indices = np.flatnonzero(errors < _MAX_RELATIVE_ERROR * dimensions)
    if not len(precise_indices):
        return f"There are too few different {noun}s to know the correlation dimension to 10%."
    index = precise_indices[0]
    scale = format_number(curve["scales"][index])
    return (
        f"The correlation dimension is {dimensions[index]:.1f} ± {max(errors[index], 0.1):.1f} at "
        f"{scale} GeV, the smallest scale where it is known to 10%."
    )
