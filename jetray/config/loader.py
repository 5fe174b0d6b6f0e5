"""Loading of a config: read a preset or a YAML file, merge overrides, then validate the result."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml

from jetray.config.keys import STUDY_SCHEMA
from jetray.config.schema import Schema
from jetray.config.study import BUILT_IN_TRUTHS, StudyConfig
from jetray.config.values import RawValue, error_context, normalise_spelling
from jetray.data.files import make_source_absolute
from jetray.density.config import CAUSAL_TRANSFORMER
from jetray.errors import JetrayError, shorten_text, suggest_name
from jetray.storage.directory import make_absolute

MAX_FILE_BYTES = 2**20
SWEEP_KEY = "sweep"
AUTO_PRESET = "auto"  # it has no file: config/auto.py loads it
_ARCHITECTURE_KEY = "classifier.architecture"
# The keys of the section `classifier` in jetray 0.1.0, whose only architecture was the transformer.
_INITIAL_CLASSIFIER_KEYS = frozenset(
    f"classifier.{prefix}{name}"
    for prefix, names in (
        ("", "mode"),
        ("network.", "width layers heads feedforward kinematics"),
        ("training.", "epochs batch_size optimizer learning_rate final_learning_rate decay"),
        ("training.", "warmup weight_decay clip reflections precision validate_every"),
    )
    for name in names.split()
)


@dataclass(frozen=True)
class Loader:
    """Reads files and overrides into dictionaries from dotted keys to unparsed values."""

    schema: Schema[Any]
    presets: Mapping[str, Path]  # the first has the defaults, which all other configs inherit
    example_override: str  # for error messages

    def read_config(self, config: str) -> dict[str, RawValue]:
        """Return the settings of `config`, which is a preset's name or a path."""
        return self.read_file(find_config(config, self.presets))

    def read_file(self, path: Path, allow_sweep: bool = False) -> dict[str, RawValue]:
        """Return the settings in `path`, merged over those of the preset that it inherits."""
        default_preset = next(iter(self.presets))
        preset, settings = self.read_file_without_preset(path, allow_sweep)
        if path == self.presets[default_preset]:
            return settings
        return self.read_config(self._parse_preset(preset) if preset else default_preset) | settings

    def read_file_without_preset(
        self, path: Path, allow_sweep: bool = False
    ) -> tuple[RawValue | None, dict[str, RawValue]]:
        """Return the key `preset` of the file `path`, and its other settings."""
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        default_preset = next(iter(self.presets))
        source = f"In {path}"
        with error_context(source):
            if len(content) > MAX_FILE_BYTES:
                raise JetrayError(f"a config file may have at most {MAX_FILE_BYTES:,} bytes.")
            settings = RawValue.from_yaml(content, source).to_dict(self.schema.sections)
            if not settings:
                raise JetrayError(
                    f"there are no settings. For the defaults, run the preset {default_preset}."
                )
            if SWEEP_KEY in settings and not allow_sweep:
                raise JetrayError("there is a section 'sweep', so this file is for `jetray sweep`.")
        preset = settings.pop("preset", None)
        self.schema.validate_keys({key: settings[key] for key in settings if key != SWEEP_KEY})
        return preset, _add_implied_architecture(settings)

    def read_overrides(self, overrides: Sequence[str]) -> dict[str, RawValue]:
        """Return the settings of `key=value` texts. The last value of a repeated key applies."""
        settings = {}
        for override in overrides:
            source = f"--set {shorten_text(override)}"
            name, separator, text = override.partition("=")
            if not separator:
                raise JetrayError(f"{source}: write key=value, such as {self.example_override}.")
            is_yaml = text.lstrip().startswith(("[", "'", '"'))
            read_value = RawValue.from_yaml if is_yaml else RawValue.from_text
            settings[normalise_spelling(name)] = read_value(text, source, line=None)
        self.schema.validate_keys(settings)
        return settings

    def _parse_preset(self, value: RawValue) -> str:
        with error_context(value.origin):
            name = normalise_spelling(value.get_text("preset"))
            if name not in self.presets:
                suggestion = _suggest_preset(name, self.presets)
                raise JetrayError(f"there is no preset '{shorten_text(name)}'. {suggestion}")
        return name


def list_preset_paths(subdirectory: str, names: Sequence[str]) -> dict[str, Path]:
    """Return the path of each named preset in `subdirectory` of jetray/presets."""
    directory = Path(__file__).parents[1] / "presets" / subdirectory
    return {name: directory / f"{name}.yaml" for name in names}


PRESETS = list_preset_paths(".", ["demo", "paper", "full", "closure"])
STUDY_LOADER = Loader(STUDY_SCHEMA, PRESETS, "density.training.epochs=3")


def load_study_config(
    config: str = "demo",
    overrides: Sequence[str] = (),
    files: Sequence[str] = (),
    default_files: Sequence[str] = (),
) -> StudyConfig:
    """Return the validated config of a study, with absolute paths.

    Args:
        config: The name of a preset, or the path of a YAML file.
        overrides: `key=value` texts, which take precedence over `config`.
        files: Replaces `data.files`.
        default_files: Used if neither `files`, `data.files` nor `data.truth` is set.

    >>> load_study_config("paper", ["density.training.epochs=2"]).density.training.epochs
    2
    """
    settings = STUDY_LOADER.read_config(config) | STUDY_LOADER.read_overrides(overrides)
    with error_context(describe_config(config, overrides)):
        return build_study(settings, files, default_files)


def build_study(
    settings: Mapping[str, Any],
    files: Sequence[str] = (),
    default_files: Sequence[str] = (),
    resolve_paths: Callable[[tuple[str, ...]], tuple[str, ...]] | None = None,
) -> StudyConfig:
    """Return the validated study, with absolute paths, for `settings` by dotted key.

    `resolve_paths` replaces `resolve_sources`, so that a sweep can cache it across trials.
    """
    paths = STUDY_SCHEMA.validate_values(
        settings, ["data.files", "data.truth", "density.init_from"]
    )
    if pretrained_directory := paths["density.init_from"]:
        paths["density.init_from"] = resolve_path(pretrained_directory)
    if truth := paths["data.truth"]:
        name = normalise_spelling(truth)
        paths["data.truth"] = name if name in BUILT_IN_TRUTHS else resolve_path(truth)
    sources = files or paths["data.files"] or (() if truth else default_files)
    paths["data.files"] = (resolve_paths or resolve_sources)(tuple(sources))
    return STUDY_SCHEMA.validate_config({**settings, **paths})


def to_yaml(config: Any) -> str:
    """Return every setting of `config` as YAML that its loader can read."""
    return yaml.safe_dump(asdict(config), sort_keys=False, allow_unicode=True)


def from_yaml(content: bytes) -> StudyConfig:
    """Return the study that `to_yaml` wrote. A missing key takes its value from the demo preset."""
    settings = RawValue.from_yaml(content, "In config.yaml").to_dict(STUDY_SCHEMA.sections)
    STUDY_SCHEMA.validate_keys(settings)
    settings = _add_implied_architecture(settings)
    return STUDY_SCHEMA.validate_config(STUDY_LOADER.read_config("demo") | settings)


def _add_implied_architecture(settings: dict[str, RawValue]) -> dict[str, RawValue]:
    """Return `settings` with the transformer, if they are a config that jetray 0.1.0 saved."""
    if _ARCHITECTURE_KEY in settings or not settings.keys() >= _INITIAL_CLASSIFIER_KEYS:
        return settings
    source = settings["classifier.mode"].source
    return settings | {_ARCHITECTURE_KEY: RawValue.from_text(CAUSAL_TRANSFORMER, source)}


def find_config(config: str, presets: Mapping[str, Path]) -> Path:
    """Return the path of the preset named `config`, or else of the file at `config`."""
    path = presets.get(normalise_spelling(config)) or Path(os.path.expanduser(config))  # noqa: PTH111
    if not path.exists() or path.is_dir():
        hint = "" if path.suffix else f" {_suggest_preset(config, presets)}"
        raise JetrayError(f"There is no preset or config file '{shorten_text(config, 300)}'.{hint}")
    return path


def _suggest_preset(name: str, presets: Mapping[str, Path]) -> str:
    if normalise_spelling(name) == AUTO_PRESET:
        return "Only `jetray run` chooses sizes, and it saves them in the run's config.yaml."
    return suggest_name(name, [*presets, AUTO_PRESET] if presets == PRESETS else presets)


def describe_config(config: str, overrides: Sequence[str]) -> str:
    """Return the origin of an error that involves several settings, and so has no single line."""
    return f"In {config} with --set" if overrides else f"In {config}"


def resolve_sources(sources: Sequence[str]) -> tuple[str, ...]:
    """Return each path or CLASS=PATH in `sources` with its path made absolute."""
    if not all(source.strip() for source in sources):
        raise JetrayError("a data path is empty.")
    return tuple(resolve_path(source, make_source_absolute) for source in sources)


def resolve_path(path: str, make_absolute: Callable[[str], str] = make_absolute) -> str:
    """Return `make_absolute(path)`, raising `JetrayError` if `~user` names no home directory."""
    try:
        return make_absolute(path)
    except RuntimeError:
        raise JetrayError(
            f"the path '{shorten_text(path)}' starts with an unknown home directory."
        ) from None
