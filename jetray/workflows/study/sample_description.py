"""What a study's stages establish about its test jets: their sample, radius and pT range."""

from os.path import commonprefix
from urllib.parse import urlsplit

from jetray.config import StudyConfig
from jetray.data.options import ALGORITHMS
from jetray.stats.plot_data import SampleDescription, StudyPlotData
from jetray.storage.directory import Directory
from jetray.storage.run_index import StageRole, StagesByRole
from jetray.storage.stage import Stage
from jetray.workflows.study.analysis import Analysis
from jetray.workflows.study.data_sets import SIMULATION, SPLIT_DIRECTORIES, DataSet
from jetray.workflows.study.held_out_jets import HeldOutJets, get_held_out_jets

_MAX_NAME_LENGTH = 32


def add_sample_descriptions(
    plot_data: StudyPlotData, config: StudyConfig, stages: StagesByRole
) -> None:
    """Set `sample` of each task in `plot_data`."""
    name, radius = _get_data_set(config, stages[StageRole.TOKENS][0])
    algorithm = "antikt" if radius else None
    if config.read.jets in ALGORITHMS and not config.data.truth:
        algorithm, radius = config.read.jets, config.read.radius
    # Synthetic jets have stray outliers, so their figure gives the range that they are modelled on.
    pt_ranges, is_binned = _measure_pt_ranges(get_held_out_jets(config, stages)["source"])
    for signal, task in plot_data["tasks"].items():
        ends = [*pt_ranges[signal], *pt_ranges[config.data.background]]
        pt_range = (
            config.analysis.min_pt or _round_pt(min(ends)),
            config.analysis.max_pt or _round_pt(max(ends)),
        )
        task["sample"] = SampleDescription(
            name or "unnamed sample", algorithm, radius, pt_range, is_binned
        )


def _get_data_set(config: StudyConfig, tokens_stage: Stage) -> DataSet:
    """Return the recorded data set. One without a name is named after its files' directory."""
    if config.data.truth:
        return DataSet(f"Closure test: {_shorten_name(Directory(config.data.truth).name)}")
    if not config.data.files:
        return SIMULATION  # the bundled sample
    data_set = DataSet(**tokens_stage.summary.get("data_set", {}))  # jetray 0.1.0 stored none
    if data_set.name:
        return data_set
    uris = [file["uri"] for file in tokens_stage.manifest["recipe"]["settings"]["files"]]
    paths = list(map(_remove_credentials, uris))
    directories = commonprefix(paths).split("/")[:-1]  # noqa: RUF071
    names = [name for name in directories if name not in SPLIT_DIRECTORIES]
    return DataSet(_shorten_name(names[-1]) if names else None, data_set.radius)


def _remove_credentials(uri: str) -> str:
    """Return a local path as it is, and only the host and the path of a URL."""
    if "://" not in uri:
        return uri
    parts = urlsplit(uri)
    return parts.netloc.rpartition("@")[2] + parts.path


def _measure_pt_ranges(jets: HeldOutJets) -> tuple[dict[str, list[float]], bool]:
    """Return each class's lowest and highest pT, and whether they are of the binned jets.

    Only the tokens stage sees the jets before binning, and it does not apply the windows.
    """
    config = jets.config
    unbinned_ranges = jets.tokens_stage.summary.get("test_pt_ranges")
    if unbinned_ranges and "pt" not in config.analysis.windows:
        return unbinned_ranges, False
    cuts = Analysis(config).cuts
    pt_ranges = {}
    for class_name in config.data.classes:
        (pt,) = cuts.read_columns(jets.list_reference_slices(class_name), "pt")
        pt_ranges[class_name] = [float(pt.min()), float(pt.max())]
    return pt_ranges, True


def _round_pt(pt: float) -> float:
    """Round to whole GeV, or to two significant digits below 10 GeV."""
    return round(pt) if pt >= 10 else float(f"{pt:.2g}")


def _shorten_name(name: str) -> str:
    """Return text that fits in a figure, without control characters, which SVG forbids."""
    text = "".join(character if character.isprintable() else " " for character in name)
    return text if len(text) <= _MAX_NAME_LENGTH else f"{text[: _MAX_NAME_LENGTH - 1]}…"
