"""`jetray sample`: a run's synthetic jets as JetClass-format files."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import awkward as ak
import numpy as np

from jetray.config import StudyConfig
from jetray.console import get_logger, show_progress
from jetray.data.schema.layouts import EXPORTED_ID
from jetray.data.writers import FileFormat, build_branches, get_file_suffix, write_branches
from jetray.density.tokenizer import Binning, Tokens
from jetray.errors import JetrayError
from jetray.jet_classes import SPLITS, get_jet_class
from jetray.jet_files import build_substructure_branches
from jetray.storage.arrays import pack_arrays
from jetray.storage.directory import Directory, Json
from jetray.storage.run_index import StageRole, find_density_weights
from jetray.storage.stage import Stage
from jetray.workflows.job import OutputSpec, check_output_directory, open_job
from jetray.workflows.study.export_upgrade import is_subset_of_table, lacks_substructure
from jetray.workflows.study.run_directory import RUN_OUTPUT, load_finished_study
from jetray.workflows.study.sampling import Sampler
from jetray.workflows.study.shards import ShardSlice, count_jets, list_shard_slices, load_binning

logger = get_logger(__name__)

RECORD_FILE = "export.json"
JETS_PER_FILE = 100_000  # the minimum, except for a split's last file; as in JetClass
_SAMPLE_DIRECTORY = ".jetray-samples"  # in the export, if the run is read-only
_THREAD_COUNT = 4  # each holds one file's jets, about 1 GB


class _ExportFile(NamedTuple):
    stem: str  # its path without the suffix
    class_name: str
    shard_slices: Sequence[ShardSlice]


def export_jets(
    run_directory: Directory,
    output_directory: Directory,
    file_format: FileFormat = "root",
    train_jet_count: int | None = None,
) -> None:
    """Write all three splits. If the run has fewer than `train_jet_count`, more are sampled first.

    The run may be read-only. Files that an earlier call has exported are not rewritten,
    except to add the substructure branches to one that is otherwise unmodified.
    """
    config, stages = load_finished_study(run_directory)
    stages_by_split = dict(zip(SPLITS, stages[StageRole.SYNTHETIC], strict=True))
    train_jet_count = train_jet_count or config.synthetic.train_jets
    binning = load_binning(stages[StageRole.TOKENS][0])
    settings = {
        "jets": [stage.name for stage in stages_by_split.values()],
        "train": train_jet_count,
        "format": file_format,
    }
    output_spec = OutputSpec(
        "jetray sample",
        RECORD_FILE,
        required_keys={"export": dict},
        find_conflict=partial(_find_conflict, settings),
    )
    if train_jet_count > config.synthetic.train_jets:
        check_output_directory(output_directory, output_spec)  # before the slow sampling
        stages_by_split["train"] = _sample_training_jets(
            run_directory, output_directory, config, binning, train_jet_count
        )

    files = list(_plan_files(config.data.classes, stages_by_split, train_jet_count))
    write_file = partial(_write_file, output_directory, file_format, binning, config.data.classes)
    with open_job(output_directory, output_spec), ThreadPoolExecutor(_THREAD_COUNT) as executor:
        suffix = get_file_suffix(file_format)
        if existing_count := sum(output_directory.contains(file.stem + suffix) for file in files):
            logger.info(f"Keeping {existing_count} existing files of {len(files)}")
        output_directory.update_json(RECORD_FILE, {"export": settings, "finished": False})
        total_jet_count = sum(count_jets(file.shard_slices) for file in files)
        show_progress("Exporting", total_jet_count, executor.map(write_file, files))
        output_directory.update_json(RECORD_FILE, {"finished": True})
        output_directory.remove(_SAMPLE_DIRECTORY)


def _find_conflict(settings: Json, record: Json) -> str | None:
    if record["export"] != settings:
        return "holds an export of another run, or with other --jets or --format"
    return None


def _sample_training_jets(
    run_directory: Directory,
    output_directory: Directory,
    config: StudyConfig,
    binning: Binning,
    jet_count: int,
) -> Stage:
    """Return a stage with `jet_count` jets of each class, in the run if it is writable."""
    weights_by_class = find_density_weights(run_directory)
    densities = {name: weights_by_class[name] for name in config.data.classes}
    sampler = Sampler.from_densities(binning, config.data.tasks, densities, config.seed)
    job_directory = run_directory
    if not run_directory.is_writable():
        stage = sampler.build_stage(run_directory, "train", jet_count).stage
        if stage.is_finished:
            return stage
        job_directory = output_directory / _SAMPLE_DIRECTORY
    with open_job(job_directory, RUN_OUTPUT, config.resources) as job:
        spec = sampler.build_stage(job_directory, "train", jet_count)
        job.session.run_stages("Sampling", spec)
    return spec.stage


def _plan_files(
    classes: Sequence[str], stages_by_split: dict[str, Stage], train_jet_count: int
) -> Iterator[_ExportFile]:
    for split, (directory_name, file_numbers) in SPLITS.items():
        limit = train_jet_count if split == "train" else None
        for class_name in classes:
            shard_slices = list_shard_slices(stages_by_split[split], class_name, split, limit)
            prefix = get_jet_class(class_name).prefix
            for file_number, group in enumerate(_group_slices(shard_slices), file_numbers[0]):
                yield _ExportFile(f"{directory_name}/{prefix}_{file_number:03d}", class_name, group)


def _group_slices(shard_slices: Sequence[ShardSlice]) -> Iterator[list[ShardSlice]]:
    """Yield consecutive slices with at least `JETS_PER_FILE` jets, except in the last group."""
    group: list[ShardSlice] = []
    for shard_slice in shard_slices:
        group.append(shard_slice)
        if count_jets(group) >= JETS_PER_FILE:
            yield group
            group = []
    if group:
        yield group


def _write_file(
    output_directory: Directory,
    file_format: FileFormat,
    binning: Binning,
    classes: Sequence[str],
    file: _ExportFile,
) -> int:
    """Write the file's jets and their likelihoods, where missing. Returns the number of jets."""
    jets_path = file.stem + get_file_suffix(file_format)
    # The likelihoods reveal the label, so they go where no training script would read them.
    likelihoods_path = f"likelihoods/{file.stem}.npz"
    jets_uri = f"{output_directory}/{jets_path}"
    is_missing = not output_directory.contains(jets_path)
    needs_branches = is_missing or lacks_substructure(jets_uri)
    if not needs_branches and output_directory.contains(likelihoods_path):
        return count_jets(file.shard_slices)
    token_chunks, id_chunks = zip(*(shard.load() for shard in file.shard_slices), strict=True)
    tokens = Tokens.concatenate(token_chunks)
    jets = binning.decode_preserving_order(tokens, id=np.concatenate(id_chunks))
    if not np.array_equal(binning.encode(jets).cells, tokens.cells):
        raise JetrayError(
            "These bins extend beyond Δφ = ±π, so momenta cannot represent the cells."
        )
    if needs_branches:
        table = build_branches(jets, file.class_name, classes)
        for name, values in build_substructure_branches(jets).items():
            table = ak.with_field(table, values, name)
        if is_missing or is_subset_of_table(jets_uri, table):
            write_branches(table, output_directory, jets_path, file_format)
        else:
            logger.warning(
                f"Keeping {jets_uri}, which has been modified and lacks jet_sdmass or jet_tau*. "
                "To export it again, delete it and repeat the command."
            )
    if not output_directory.contains(likelihoods_path):
        column_names = file.shard_slices[0].list_column_names()
        names = [name for name in column_names if name.startswith("log_prob_")]
        chunks = zip(*(shard.read_columns(*names) for shard in file.shard_slices), strict=True)
        likelihoods = dict(zip(names, map(np.concatenate, chunks), strict=True))
        output_directory.write(
            likelihoods_path, pack_arrays(**{EXPORTED_ID: jets.id}, **likelihoods)
        )
    return len(jets)
