"""The rule that chooses a study's sizes from its source jets, the hardware and a time budget.

`SIZE_TABLE` has the sizes that suit each number of training jets per class. That number is the
*scale* of a study. The rule takes the scale of the source, or the largest that fits into the time.
"""

import math
from collections.abc import Mapping
from statistics import fmean

import numpy as np

from jetray.config import StudyConfig
from jetray.config.auto import SizeRequest, Sizes, apply_sizes
from jetray.errors import JetrayError
from jetray.jet_classes import SPLITS
from jetray.taggers.user_code import UserCode
from jetray.workflows.study.cost_model import (
    Hardware,
    SourceSize,
    Workload,
    estimate_wall_seconds,
    format_duration,
)
from jetray.workflows.study.shards import get_split_sizes
from jetray.workflows.study.step_list import list_study_steps

# Values are interpolated linearly in log-log space, and are constant beyond the first and last
# scale. A key whose values are integers stays an integer. `feedforward` follows `width`.
# fmt: off
SCALES =                                 (300,  3000,   21_000, 70_000,  10_000_000)
SIZE_TABLE: dict[str, tuple[float, ...]] = {
    "density.network.width":             (64,   64,     64,     96,      256),
    "density.network.layers":            (2,    2,      3,      3,       10),
    "density.network.heads":             (2,    2,      2,      3,       4),
    "density.training.epochs":           (8,    8,      5,      3,       3),
    "density.training.batch_size":       (64,   64,     128,    128,     2048),
    "density.training.learning_rate":    (1e-2, 1e-2,   6e-3,   4e-3,    1.5e-3),
    "density.training.warmup":           (0.05, 0.05,   0.05,   0.05,    0.01),
    "density.training.weight_decay":     (0.1,  0.1,    0.1,    0.1,     0.05),
    "classifier.network.width":          (32,   32,     32,     48,      256),
    "classifier.network.layers":         (2,    2,      2,      3,       10),
    "classifier.network.heads":          (2,    2,      2,      2,       4),
    "classifier.training.epochs":        (16,   16,     6,      4,       6),
    "classifier.training.batch_size":    (128,  128,    128,    256,     2048),
    "classifier.training.learning_rate": (8e-3, 8e-3,   8e-3,   6e-3,    1e-3),
    "classifier.training.warmup":        (0.05, 0.05,   0.05,   0.05,    0.01),
    "classifier.training.weight_decay":  (0.5,  0.5,    0.2,    0.1,     0.05),
    "synthetic.test_jets":               (1000, 4000,   10_000, 20_000,  2_000_000),
    "controls.jets":                     (500,  1500,   3000,   5000,    50_000),
    "controls.checkpoints":              (4,    4,      4,      4,       8),
    "emd.jets":                          (100,  300,    300,    500,     3000),
    # Upper limits on the source jets, which apply only to a class that has more.
    "data.val_jets":                     (1000, 3000,   10_000, 20_000,  100_000),
    "data.test_jets":                    (2000, 10_000, 30_000, 100_000, 10_000_000),
}
# fmt: on

# Without a budget, a study takes at most this much longer than the smallest one.
DEFAULT_CPU_SECONDS = 6 * 3600
DEFAULT_GPU_SECONDS = 24 * 3600
# A long budget raises the scale and the epochs by at most these factors, to limit overfitting.
MAX_SCALE_FACTOR = 8
MAX_EPOCH_FACTOR = 2
_SCALE_RATIO = 2 ** (1 / 4)  # between successive candidates
_DENSITY_EPOCHS = "density.training.epochs"
_CLASSIFIER_EPOCHS = "classifier.training.epochs"
_NO_CONSTRAINTS = SizeRequest()


def choose_sizes(
    base: StudyConfig,
    source_size: SourceSize,
    hardware: Hardware,
    request: SizeRequest = _NO_CONSTRAINTS,
    user_code: UserCode | None = None,
) -> Sizes:
    """Return the sizes of a study by dotted key, for `apply_sizes`.

    Args:
        base: The settings that are not sizes, and the values of `request.explicit_keys`.
        source_size: The source's jets by class and split, and their mean multiplicity.
        hardware: What the study runs on.
        request: The keys that must not change, and the time budget.
        user_code: The code of `base.classifier.architecture`, if that is a user's module.

    Raises:
        JetrayError: If even the smallest study is expected to exceed the time budget.

    >>> from jetray.config import load_study_config
    >>> base = load_study_config("demo")
    >>> counts = dict.fromkeys(base.data.classes, {"train": 70_000, "val": 10_000, "test": 20_000})
    >>> sizes = choose_sizes(base, SourceSize(counts, 40), Hardware(cpu_count=16))
    >>> apply_sizes(base, sizes).density.network.width
    96
    """
    explicit_keys = request.explicit_keys
    if request.time_budget is None:  # then one explicit size does not change the others
        # A user's module may accept no other sizes than those that the user has set.
        prefixes = ("data.", "classifier.network.") if user_code else ("data.",)
        explicit_keys = frozenset(key for key in explicit_keys if key.startswith(prefixes))
    jet_counts = _count_available_jets(base, source_size, explicit_keys)

    def build_candidate(scale: float) -> tuple[Sizes, float]:
        sizes = _compute_sizes(scale, jet_counts, "data.train_jets" not in explicit_keys)
        sizes = _add_jet_counts(sizes, jet_counts, explicit_keys)
        config = apply_sizes(base, sizes, explicit_keys)
        return sizes, estimate_study_seconds(config, source_size, hardware, user_code)

    source_scale = fmean(jet_counts["train"])
    min_scale = min(source_scale, SCALES[0])
    smallest_sizes, min_seconds = build_candidate(min_scale)
    if request.time_budget is None:
        scale = source_scale
        default_seconds = DEFAULT_GPU_SECONDS if hardware.gpu_count else DEFAULT_CPU_SECONDS
        max_seconds = min_seconds + default_seconds
    elif request.time_budget < min_seconds:
        raise JetrayError(
            f"--time-budget is too short: with these jets and settings, the smallest study needs "
            f"about {format_duration(min_seconds)} on {hardware}. Give at least "
            f"{math.ceil(min_seconds / 60)}m, or use fewer files or classes."
        )
    else:
        scale = MAX_SCALE_FACTOR * source_scale
        max_seconds = request.time_budget
    # Rounding makes the time not quite monotonic in the scale, so bisection could miss the best.
    while scale > min_scale:
        sizes, seconds = build_candidate(scale)
        if seconds <= max_seconds:
            return sizes
        scale /= _SCALE_RATIO
    return smallest_sizes


def estimate_study_seconds(
    config: StudyConfig,
    source_size: SourceSize,
    hardware: Hardware,
    user_code: UserCode | None = None,
) -> float:
    """Return the expected elapsed time of a study in a new run directory."""
    workload = Workload(config, source_size, user_code)
    step_costs = [
        step.estimate_cost(workload)
        for step in list_study_steps()
        if step.estimate_cost and step.is_enabled(config)
    ]
    return estimate_wall_seconds(step_costs, hardware)


def _count_available_jets(
    base: StudyConfig, source_size: SourceSize, explicit_keys: frozenset[str]
) -> dict[str, list[int]]:
    """Return for each split the jets of each class, within the limits that the user has set."""
    jet_counts = {}
    for split, limit in get_split_sizes(base.data).items():
        counts = [max(2, n[split]) for n in source_size.jet_counts.values()]  # a config's minimum
        if limit and f"data.{split}_jets" in explicit_keys:
            counts = [min(count, limit) for count in counts]
        jet_counts[split] = counts
    return jet_counts


def _compute_sizes(
    scale: float, jet_counts: Mapping[str, list[int]], can_limit_training_jets: bool
) -> Sizes:
    """Return the table's sizes at `scale`, with epochs that spread its work over the source.

    A new jet teaches more than a repeated one. So a scale below the source's first reduces the
    epochs, and leaves out training jets only once the densities are at one epoch.
    """
    sizes: Sizes = {key: _round_size(key, _interpolate_size(key, scale)) for key in SIZE_TABLE}
    sizes["data.train_jets"] = None
    used_count = fmean(jet_counts["train"])
    density_example_count = scale * _interpolate_size(_DENSITY_EPOCHS, scale)
    if can_limit_training_jets and density_example_count < used_count:
        limit = sizes["data.train_jets"] = int(_round_to_two_digits(density_example_count))
        used_count = fmean(min(count, limit) for count in jet_counts["train"])
    for key in (_DENSITY_EPOCHS, _CLASSIFIER_EPOCHS):
        epoch_count = scale * _interpolate_size(key, scale) / used_count
        max_epoch_count = MAX_EPOCH_FACTOR * _interpolate_size(key, used_count)
        sizes[key] = max(1, round(min(epoch_count, max_epoch_count)))
    sizes["controls.source_epochs"] = None  # equal to `classifier.training.epochs`
    return sizes


def _add_jet_counts(
    sizes: Sizes, jet_counts: Mapping[str, list[int]], explicit_keys: frozenset[str]
) -> Sizes:
    """Return `sizes` without unused limits, and with as many synthetic as source jets to train on.

    For classes of similar size, the classifier on synthetic jets is then also the matched one.
    """
    sizes = dict(sizes)
    for split in SPLITS:
        key = f"data.{split}_jets"
        counts = jet_counts[split]
        if key in explicit_keys or sizes[key] is None or sizes[key] >= max(counts):
            sizes[key] = None
        else:
            counts = [min(count, sizes[key]) for count in counts]
        if split != "test":
            sizes[f"synthetic.{split}_jets"] = round(fmean(counts))
    return sizes


def _interpolate_size(key: str, scale: float) -> float:
    return math.exp(np.interp(math.log(scale), np.log(SCALES), np.log(SIZE_TABLE[key])))


def _round_size(key: str, value: float) -> float:
    if key.endswith(".width"):  # up to four heads then have a multiple of 8 dimensions
        step = 16 if value < 64 else 32
        return step * round(value / step)
    if key.endswith(".batch_size"):
        return 2 ** round(math.log2(value))
    if isinstance(SIZE_TABLE[key][0], int):
        return int(_round_to_two_digits(round(value)))
    return _round_to_two_digits(value)


def _round_to_two_digits(value: float) -> float:
    return float(f"{value:.2g}")
