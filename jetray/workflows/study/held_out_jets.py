"""The test jets on which an external tagger is measured: the synthetic ones, or the source's."""

from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from jetray.config import StudyConfig
from jetray.data.model_options import drop_defaults
from jetray.errors import JetrayError
from jetray.ragged import Array, compute_offsets
from jetray.stats.results import Origin
from jetray.storage.directory import compute_digest, compute_key
from jetray.storage.run_index import StageRole, StagesByRole
from jetray.storage.stage import Stage
from jetray.workflows.study.run_directory import get_synthetic_test_stage
from jetray.workflows.study.shards import ShardSlice, count_jets, list_shard_slices

NOT_FOUND = -1  # in an array of indices


class KeyIndex:
    """A lookup of indices into an array of distinct integers.

    >>> KeyIndex(np.array([30, 10, 20])).find_indices(np.array([10, 40, 30])).tolist()
    [1, -1, 0]
    """

    def __init__(self, keys: Array) -> None:
        self._order = np.argsort(keys, kind="stable")
        self._sorted_keys = keys[self._order]

    def find_indices(self, keys: Array) -> Array:
        """Return the index of each of `keys`, or `NOT_FOUND`."""
        positions = self._sorted_keys.searchsorted(keys).clip(max=len(self._order) - 1)
        return np.where(self._sorted_keys[positions] == keys, self._order[positions], NOT_FOUND)

    def find_range(self, low: int, high: int) -> Array:
        """Return the indices of the keys from `low` to `high` inclusive."""
        start = self._sorted_keys.searchsorted(low)
        return self._order[start : self._sorted_keys.searchsorted(high, side="right")]


@dataclass(frozen=True)
class HeldOutJets:
    """All test jets of one origin, before the analysis windows, indexed in class order."""

    origin: Origin
    config: StudyConfig
    tokens_stage: Stage  # the study's binned source jets, with its bin edges and its input files
    # Has exactly these jets, with the scores that a tagger is compared with: the log-likelihoods
    # of synthetic jets, or the logits of `classifier_on_source`.
    reference_stage: Stage

    @property
    def cells_stage(self) -> Stage:
        """The stage with these jets' cells. The source's also has any beyond `data.test_jets`."""
        return self.tokens_stage if self.origin == "source" else self.reference_stage

    def list_reference_slices(self, class_name: str) -> list[ShardSlice]:
        return list_shard_slices(self.reference_stage, class_name, "test")

    def read_column(self, class_name: str, column_name: str) -> Array:
        shard_slices = self.list_reference_slices(class_name)
        return np.concatenate([shard.read_columns(column_name)[0] for shard in shard_slices])

    @cached_property
    def ids(self) -> Array:
        return np.concatenate([self.read_column(name, "id") for name in self.config.data.classes])

    @cached_property
    def id_index(self) -> KeyIndex:
        distinct_ids, counts = np.unique(self.ids, return_counts=True)
        if len(distinct_ids) < len(self.ids):
            raise JetrayError(
                f"different {self.origin} test jets have the same jetray_id, such as "
                f"{distinct_ids[counts.argmax()]}. Remove the column id from modified jets before "
                "`write_jets`, and run the study again"
            )
        return KeyIndex(self.ids)

    @cached_property
    def class_ranges(self) -> dict[str, range]:
        """The indices of each class's jets."""
        classes = self.config.data.classes
        jet_counts = [count_jets(self.list_reference_slices(name)) for name in classes]
        bounds = pairwise(compute_offsets(np.array(jet_counts)).tolist())
        return {name: range(*bound) for name, bound in zip(classes, bounds, strict=True)}

    def is_in_class(self, indices: Array, class_name: str) -> Array:
        class_range = self.class_ranges[class_name]
        return (indices >= class_range.start) & (indices < class_range.stop)

    @cached_property
    def key(self) -> str:
        """A hash that identifies these jets and their order, for which stored scores are valid."""
        if self.origin == "synthetic":
            return compute_key([item.digest for item in self.cells_stage.list_artifacts()])
        # Scores outlast a change of the networks. Ids do not suffice: changed jets keep theirs.
        kinematics = [
            compute_digest(self.read_column(class_name, column_name).astype(np.float32).tobytes())
            for class_name in self.config.data.classes
            for column_name in ("pt", "mass")
        ]
        ranges = {name: [span.start, span.stop] for name, span in self.class_ranges.items()}
        read_options = drop_defaults(asdict(self.config.read))
        return compute_key([compute_digest(self.ids.tobytes()), kinematics, ranges, read_options])


def get_held_out_jets(config: StudyConfig, stages: StagesByRole) -> dict[Origin, HeldOutJets]:
    tokens_stage = stages[StageRole.TOKENS][0]
    synthetic_stage = get_synthetic_test_stage(stages)
    _synthetic_logits, _source_log_probs, source_logits, *_ = stages[StageRole.SCORES]
    return {
        "synthetic": HeldOutJets("synthetic", config, tokens_stage, synthetic_stage),
        "source": HeldOutJets("source", config, tokens_stage, source_logits),
    }
