"""`density.init_from`: the trained density from which a study's densities start."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from jetray.config import StudyConfig
from jetray.config.auto import SizeRequest
from jetray.config.keys import STUDY_SCHEMA, flatten_config
from jetray.config.values import error_context
from jetray.density.model_config import ModelConfig
from jetray.errors import JetrayError
from jetray.jet_classes import get_base_class_name
from jetray.storage.directory import Directory
from jetray.storage.run_index import find_density_weights
from jetray.storage.stage import Artifact


def resolve_pretrained_shape(
    run_directory: Directory, config: StudyConfig, size_request: SizeRequest | None
) -> tuple[StudyConfig, SizeRequest | None]:
    """Check `density.init_from`. With automatic sizes, first take its shape as explicit keys."""
    weights = _find_weights(run_directory, config, config.data.background)
    if weights and size_request:
        shape = {
            key: value
            for key, value in _list_shape_settings(weights).items()
            if key not in size_request.explicit_keys
        }
        explicit_keys = size_request.explicit_keys | shape.keys()
        config = STUDY_SCHEMA.validate_config(flatten_config(config) | shape)
        size_request = replace(size_request, explicit_keys=frozenset(explicit_keys))
    find_initial_weights(run_directory, config, config.data.classes)
    return config, size_request


def find_initial_weights(
    run_directory: Directory, config: StudyConfig, classes: Sequence[str]
) -> Artifact | None:
    """Return the weights from which the density of `classes` starts, or None for random ones.

    Raises:
        JetrayError: If `density.init_from` holds no density, or one of another shape.
    """
    weights = _find_weights(run_directory, config, get_base_class_name(classes[0]))
    if weights is None:
        return None
    settings = flatten_config(config)
    options = [
        f"--set {key}={str(value).lower()}"
        for key, value in _list_shape_settings(weights).items()
        if settings[key] != value
    ]
    if options:
        raise JetrayError(
            f"In density.init_from: the density in {config.density.init_from} has another shape "
            f"than this study's. Add {' '.join(options)}"
        )
    return weights


def _find_weights(
    run_directory: Directory, config: StudyConfig, class_name: str
) -> Artifact | None:
    """Return the pretrained density of `class_name`, or else that of the pretrained background."""
    if config.density.init_from is None:
        return None
    directory = Directory(config.density.init_from)
    with error_context("In density.init_from"):
        if directory.uri == run_directory.uri:  # each rerun would start from the previous one
            raise JetrayError(f"{directory} is this study's own directory. Use another --out.")
        densities = find_density_weights(directory)
    return densities.get(class_name, next(iter(densities.values())))


def _list_shape_settings(weights: Artifact) -> dict[str, object]:
    """Return the settings that determine the shapes of `weights`, by dotted key."""
    pretrained = ModelConfig.from_json(weights.stage.summary["network"])
    log_pt, deta, dphi = pretrained.binning.axes
    return {
        "binning.pt_edges": log_pt.edge_count,
        "binning.eta_edges": deta.edge_count,
        "binning.phi_edges": dphi.edge_count,
        "density.head": pretrained.head,
        **{
            f"density.network.{key}": value for key, value in asdict(pretrained.transformer).items()
        },
    }
