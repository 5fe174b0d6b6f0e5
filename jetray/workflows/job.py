"""The lifecycle of every job: check the output directory, take its lease, run, and publish."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from jetray.config import ResourcesConfig
from jetray.data.files import SourceFile
from jetray.errors import JetrayError
from jetray.runtime.session import Session
from jetray.storage.directory import Directory, Json
from jetray.storage.lease import acquire_lease
from jetray.storage.outputs import OutputDirectory
from jetray.storage.repair import repair_marked_stages
from jetray.storage.stage import Stage
from jetray.tracking.environment import DATABASE_FILE, has_foreign_database
from jetray.tracking.logger import MlflowLogger

RESULTS_FILE = "results.json"
CONFIG_FILE = "config.yaml"
ALL_CPUS = ResourcesConfig("cpu", workers=None, actors=None)


@dataclass(frozen=True)
class OutputSpec:
    """How a command recognises an output directory that it may write to."""

    command: str  # such as "jetray emd", for messages
    record_file: str  # the JSON file that marks a directory as this command's
    # The keys of the record, with their types, that tell it from a user's file of the same name.
    required_keys: Mapping[str, type]
    # Written to a new directory. With None, the job writes the record itself.
    initial_record: Json | None = None
    # A directory without the record must have none of these entries. With None, it must be empty.
    reserved_names: Sequence[str] | None = None
    # Given an existing record, returns why this job cannot continue that output, or None.
    find_conflict: Callable[[Json], str | None] | None = None
    uses_mlflow: bool = False


def check_output_directory(directory: Directory, spec: OutputSpec) -> None:
    """Raise if a job would overwrite the user's files, or the output of a different job."""
    if directory.is_local and Path(directory.uri).is_file():
        raise JetrayError(f"{directory} is a file, not a directory. Choose another --out.")
    if directory.contains(spec.record_file):
        record = directory.read_json(spec.record_file)
        for key, value_type in spec.required_keys.items():
            if not isinstance(record.get(key), value_type):
                raise directory.report_corruption(spec.record_file)
        if spec.find_conflict and (conflict := spec.find_conflict(record)):
            raise JetrayError(f"{directory} {conflict}. Choose another --out, or delete it.")
    elif spec.reserved_names is None:
        if directory.has_visible_content():
            raise JetrayError(
                f"{directory} is not empty, and not from `{spec.command}`. Choose another --out."
            )
    else:
        existing_names = list(filter(directory.contains, spec.reserved_names))
        if spec.uses_mlflow and has_foreign_database(directory):
            existing_names.append(DATABASE_FILE)
        if existing_names:
            raise JetrayError(
                f"{directory} is not from `{spec.command}`, which would overwrite its "
                f"{', '.join(existing_names)}. Choose another --out."
            )


def claim_output_directory(directory: Directory, spec: OutputSpec) -> None:
    """Check `directory`, and write the initial record if it is new. The caller has the lease."""
    check_output_directory(directory, spec)
    if spec.initial_record is not None and not directory.contains(spec.record_file):
        directory.write_json(spec.record_file, spec.initial_record)


class Job:
    """A running command that has the lease on its output directory."""

    def __init__(self, directory: Directory, session: Session, exit_stack: ExitStack) -> None:
        self.directory = directory
        self.session = session
        self._exit_stack = exit_stack

    @cached_property
    def mlflow(self) -> MlflowLogger:
        """The job's logger. Runs that are still open when the job ends are marked as failed."""
        return self._exit_stack.enter_context(MlflowLogger(self.directory))

    def publish_report(
        self,
        report: Stage,
        render_files: Callable[[], Mapping[str, bytes]],
        index_file: str,
        stage_names: Sequence[str] | Mapping[str, Sequence[str]],
        subdirectory: str | None = None,
        streamed_outputs: Mapping[str, Callable[[], None]] | None = None,
    ) -> Json:
        """Stop Ray, finish the stage `report`, and copy its files to where users look for them.

        Args:
            report: The stage of the report's files, which include results.json.
            render_files: Returns those files by name. It is not called if `report` is finished.
            index_file: The record that lists the current stages and outputs. It is written last.
            stage_names: The stages for the index, including `report`.
            subdirectory: Where the copies and the index go, if not in the job's directory.
            streamed_outputs: For each file that is too large for the report stage, a function that
                writes it. It is called if the report is new or the file is missing.

        Returns:
            The content of results.json.
        """
        self.session.close()
        if not report.is_finished:
            files = render_files()
            report.write_manifest([report.write_artifact(name, files[name]) for name in files])
        directory = self.directory / subdirectory if subdirectory else self.directory
        output_directory = OutputDirectory(directory, index_file, self.directory)
        streamed_outputs = streamed_outputs or {}
        for name, write_output in streamed_outputs.items():
            index = directory.read_json(index_file)
            if report.name not in index["stages"] or not directory.contains(name):
                directory.write_json(index_file, index | {"stages": []})  # until all outputs agree
                with output_directory.replace_file(name):
                    write_output()
        output_names = [*output_directory.publish(report), *streamed_outputs]
        directory.write_json(index_file, {"stages": stage_names, "outputs": output_names})
        return directory.read_json(RESULTS_FILE)


@contextmanager
def open_job(
    directory: Directory,
    spec: OutputSpec,
    resources: ResourcesConfig = ALL_CPUS,
    input_files: Sequence[SourceFile] = (),
    trains_networks: bool = False,
) -> Iterator[Job]:
    """Yield a job with exclusive use of `directory`, in which corrupt stages have been reopened.

    Args:
        directory: The output directory. Nothing is written to one that `spec` refuses.
        spec: How to recognise the output of an earlier job that this one continues.
        resources: What the job requests from Ray, which starts only if a task needs it.
        input_files: The files that every node must be able to read.
        trains_networks: Whether the job may use Ray Train.
    """
    check_output_directory(directory, spec)
    with ExitStack() as exit_stack:
        exit_stack.enter_context(acquire_lease(directory))
        claim_output_directory(directory, spec)  # another job may have run since the first check
        repair_marked_stages(directory)
        session = Session(directory, resources, input_files, include_dashboard=trains_networks)
        yield Job(directory, exit_stack.enter_context(session), exit_stack)
