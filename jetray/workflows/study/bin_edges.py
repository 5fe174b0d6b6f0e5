"""Bin edges: the published ones, or fitted to the training jets."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from jetray.config import StudyConfig
from jetray.config.study import BinningConfig
from jetray.density.tokenizer import PUBLISHED_ANGLE, PUBLISHED_LOG_PT, Axis, Binning
from jetray.errors import JetrayError
from jetray.ragged import Array
from jetray.runtime.session import Session
from jetray.storage.arrays import load_array, pack_array
from jetray.storage.directory import Directory, Json
from jetray.storage.stage import COMMITS_DIRECTORY, Artifact, Stage
from jetray.workflows.study.sources import EntryRange, SourceScan

VERSION = 2
OVERFLOW_FRACTION = 0.001  # of constituents below the first pT edge, and beyond the angle edges
_TITLE = "Fitting bin edges"
# Histograms on one fine grid can be summed over any number of tasks.
_GRID = Axis(-16.0, 16.0, 2**15 + 1)


def get_edges_stage(run_directory: Directory, source_key: Json) -> Stage:
    return Stage.from_inputs(run_directory, "edges", VERSION, source_key)


def build_binning(
    config: BinningConfig,
    log_pt: tuple[float, float] = PUBLISHED_LOG_PT,
    angle: tuple[float, float] = PUBLISHED_ANGLE,
) -> Binning:
    """Return evenly spaced edges between the limits `log_pt` and `angle`."""
    return Binning(
        Axis(*log_pt, config.pt_edges),
        Axis(*angle, config.eta_edges),
        Axis(*angle, config.phi_edges),
        config.max_constituents,
    )


def fit_edges(
    session: Session, stage: Stage, config: StudyConfig, get_source_scan: Callable[[], SourceScan]
) -> None:
    """Finish `stage`, with the keyword arguments of `build_binning` as its summary."""
    if session.log_if_finished(stage, _TITLE):
        return
    ranges = [item for item in get_source_scan().ranges if "train" in item.splits]
    process_range = partial(_write_histograms, stage, sorted(config.data.classes))
    histograms = np.zeros((2, _GRID.bin_count), np.int64)
    for commit in session.run_ranges(_TITLE, stage, process_range, ranges):
        histograms += load_array(Artifact.from_record(stage.directory, commit["files"][0]))
    if not histograms.any():
        raise JetrayError("There are no training jets to fit bin edges to.")
    log_pt_counts, angle_counts = histograms
    min_log_pt = _find_quantile(log_pt_counts, OVERFLOW_FRACTION) - _GRID.step
    max_log_pt = _find_quantile(log_pt_counts, 1)
    max_angle = _find_quantile(angle_counts, 1 - OVERFLOW_FRACTION)
    stage.write_manifest([], log_pt=[min_log_pt, max_log_pt], angle=[-max_angle, max_angle])
    stage.directory.remove(COMMITS_DIRECTORY)


def _write_histograms(stage: Stage, classes: Sequence[str], entry_range: EntryRange) -> None:
    """Commit the histograms of ln pT and of max(|Δη|, |Δφ|) for the training jets of a range."""
    counts = np.zeros((2, _GRID.bin_count), np.int64)
    for jets, masks in entry_range.iterate_chunks(classes):
        for (_, split), mask in masks.items():
            if split != "train":
                continue
            pt, deta, dphi = jets[mask].relative()
            for row, values in enumerate((np.log(pt), np.maximum(abs(deta), abs(dphi)))):
                counts[row] += np.bincount(_GRID.find_bins(values), minlength=_GRID.bin_count)
    record = stage.write_artifact(f"{COMMITS_DIRECTORY}/{entry_range.name}.npy", pack_array(counts))
    stage.commit_task(entry_range.name, [record])


def _find_quantile(counts: Array, fraction: float) -> float:
    """Return the upper edge of the grid's bin in which the cumulative count reaches `fraction`."""
    return _GRID.low + _GRID.step * int(np.searchsorted(counts.cumsum(), fraction * counts.sum()))
