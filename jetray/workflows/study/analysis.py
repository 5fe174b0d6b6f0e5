"""The `analysis` section of a config, as the cuts and working points that every curve uses."""

from collections.abc import Iterable
from dataclasses import asdict

from jetray.config import StudyConfig
from jetray.stats import information, tagging
from jetray.stats.results import OptimumWithDivergences
from jetray.stats.roc import Roc
from jetray.storage.directory import Directory
from jetray.storage.stage import Stage
from jetray.workflows.study.kinematic_cuts import KinematicCuts


class Analysis:
    def __init__(self, config: StudyConfig) -> None:
        self.config = config
        self.cuts = KinematicCuts(config.analysis.windows)
        self.working_points = tagging.name_working_points(config.analysis.working_points)

    def get_stage(
        self, run_directory: Directory, name: str, version: int, input_stages: Iterable[Stage]
    ) -> Stage:
        """Return the stage that analyses all the artifacts of `input_stages`."""
        settings = {"classes": self.config.data.classes, "analysis": asdict(self.config.analysis)}
        inputs = [artifact for stage in input_stages for artifact in stage.list_artifacts()]
        return Stage.from_inputs(run_directory, name, version, settings, inputs)

    def summarise_optimum(self, llr: Roc) -> OptimumWithDivergences:
        """Return the metrics and divergences of an exact log-likelihood ratio."""
        metrics = tagging.measure_task(llr, llr, {}, self.working_points)["optimum"]
        return {**metrics, **information.compute_divergences(llr)}
