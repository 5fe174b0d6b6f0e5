"""The ROC curves of a study's scores on source jets, and the lower bound that the best one sets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jetray.density.tokenizer import Binning
from jetray.ragged import Array
from jetray.runtime.tasks import StageSpec
from jetray.stats import transfer
from jetray.stats.results import SourceBound
from jetray.stats.roc import Roc
from jetray.storage.stage import Stage
from jetray.workflows.study import source_steps, steps
from jetray.workflows.study.analysis import Analysis
from jetray.workflows.study.graph import Step, StudyPlan
from jetray.workflows.study.shards import list_shard_slices, list_source_slices, select_first_jets

type LogitSteps = Mapping[str, Step[StageSpec]]  # by the name of the curve

UNBINNED_CURVE = "unbinned_on_source"
SOURCE_LOGIT_STEPS: LogitSteps = {
    "classifier_on_source": steps.SOURCE_LOGITS,
    UNBINNED_CURVE: steps.UNBINNED_LOGITS,
    "synthetic_classifier_on_source": steps.TRANSFER_LOGITS,
}
_MASS_TRAINING_JET_COUNT = 200_000


class SourceCurves(NamedTuple):
    rocs: dict[str, Roc]  # on the test jets, by the name of the curve
    bound: SourceBound


@dataclass(frozen=True)
class SourceScores:
    """The stages that score the source's validation and test jets. It is sent to the actors."""

    analysis: Analysis
    binning: Binning
    tokens: Stage
    log_probs: Stage
    logits: Mapping[str, Stage]  # by the name of the curve

    @classmethod
    def from_plan(cls, plan: StudyPlan, logit_steps: LogitSteps) -> SourceScores:
        """Return the densities' scores, and those of each enabled step in `logit_steps`."""
        return cls(
            analysis=Analysis(plan.config),
            binning=source_steps.get_binning(plan),
            tokens=plan.get_stage(source_steps.TOKENS),
            log_probs=plan.get_stage(steps.SOURCE_LOG_PROBS),
            logits={
                curve_name: plan.get_stage(step)
                for curve_name, step in logit_steps.items()
                if step.is_enabled(plan.config)
            },
        )

    def load_curves(self, task: tuple[str, str]) -> SourceCurves:
        """Return the curves of the LLR, each classifier and the jet mass, within the cuts."""
        cuts = self.analysis.cuts
        score_mass = transfer.fit_histogram_log_ratio(*map(self._load_training_masses, task))

        def load_rocs(split: str) -> dict[str, Roc]:
            rocs = {"llr_on_source": cuts.load_llr_roc(self.log_probs, task, split)}
            for curve_name, stage in self.logits.items():
                rocs[curve_name] = cuts.load_logit_roc(stage, task, split)
            mass_scores = []
            for class_name in task:
                shard_slices = list_shard_slices(self.log_probs, class_name, split)
                mass_scores.append(score_mass(*cuts.read_columns(shard_slices, "mass")))
            signal_scores, background_scores = mass_scores
            return rocs | {"mass_on_source": Roc(signal_scores, background_scores)}

        validation_rocs, test_rocs = load_rocs("val"), load_rocs("test")
        # Only a score of binned jets is a lower bound on the optimum for binned jets.
        validation_rocs.pop(UNBINNED_CURVE, None)
        points = self.analysis.working_points
        bound = transfer.compute_lower_bound(validation_rocs, test_rocs, points)
        return SourceCurves(test_rocs, bound)

    def _load_training_masses(self, class_name: str) -> Array:
        shard_slices = list_source_slices(self.analysis.config, self.tokens, "train")[class_name]
        shard_slices = select_first_jets(shard_slices, _MASS_TRAINING_JET_COUNT)
        chunks = self.analysis.cuts.iterate_chunks(shard_slices, self.binning)
        return np.concatenate([self.binning.decode(tokens).mass for tokens in chunks])
