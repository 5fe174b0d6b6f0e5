"""`jetray export`: a run's classifier as one ONNX file, which is verified before it is written."""

import json
import os

import torch

from jetray.classifier import Classifier, load_classifier
from jetray.console import get_logger
from jetray.data.model_options import PARTICLE_OPTIONS, Options, format_options
from jetray.data.optional import OptionalFeature, import_optional_module
from jetray.storage.directory import Directory
from jetray.storage.run_index import TrainingJets
from jetray.taggers.onnx.networks import TensorClassifier
from jetray.taggers.onnx.tokenizer import TensorTokenizer
from jetray.version import __version__
from jetray.workflows.study.output_file import OutputFile

logger = get_logger(__name__)

ONNX_EXPORT = OptionalFeature("Exporting to ONNX", ("onnx", "onnxscript", "onnxruntime"))
_INPUT_DESCRIPTIONS = {
    "p4": "(jets, 4, constituents): px, py, pz and E in GeV, in any order of the constituents",
    "mask": "(jets, constituents): true for a constituent, and false for padding",
    "jet_axis": "(jets, 2): eta and phi of the jet, or NaN for those of its summed constituents",
}
_OUTPUT_DESCRIPTIONS = {
    "logits": "(jets, classes): each class's logit minus the first class's; NaN for an empty jet"
}


def export_classifier(
    run_directory: Directory,
    output_path: str,
    trained_on: TrainingJets,
    architecture: str | None,
    dtype: str,
    tolerance: float,
) -> None:
    """Write the result of `load_classifier` to a new file. See `verify_model` for the options."""
    output_file = OutputFile(output_path, [".onnx"])
    classifier = load_classifier(
        run_directory.uri, "cpu", trained_on=trained_on, architecture=architecture
    )
    content = convert_classifier(classifier, dtype, tolerance)
    with output_file.open_writer() as stream:
        stream.write(content)
    logger.info(f"The columns of the output logits are {', '.join(classifier.classes)}.")
    if required_options := _get_required_options(classifier.read_options):
        logger.warning(
            f"The classifier was trained with {format_options(required_options)}. Four-vectors do "
            "not have the information for that, so apply it to the file's inputs yourself."
        )


def convert_classifier(classifier: Classifier, dtype: str, tolerance: float) -> bytes:
    """Return the ONNX model of a classifier on the CPU. Raises unless it reproduces the logits."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would contact Microsoft
    for module_name in ONNX_EXPORT.packages:
        import_optional_module(module_name, ONNX_EXPORT)
    # These import the optional packages.
    from jetray.taggers.onnx.graph import export_networks, export_tokenizer, join_models
    from jetray.workflows.study.onnx_verification import verify_model

    cuts = _get_applied_cuts(classifier.read_options)
    networks = export_networks(TensorClassifier(classifier.networks, classifier.is_unbinned))
    tokenizer = export_tokenizer(TensorTokenizer(classifier.binning, **cuts), getattr(torch, dtype))
    content = join_models(tokenizer, networks, _build_metadata(classifier))
    difference = verify_model(content, classifier, cuts, dtype, tolerance)
    logger.info(f"On random jets, ONNX Runtime reproduces the logits to {difference:.1e}.")
    return content


def _get_applied_cuts(read_options: Options) -> dict[str, float]:
    """Return the read options that the graph applies."""
    names = ["particle_max_eta"]
    if not read_options.get("corrected"):  # the pT cut precedes the correction of the inputs
        names.append("particle_min_pt")
    return {name: read_options[name] for name in names if name in read_options}


def _get_required_options(read_options: Options) -> Options:
    """Return the read options that change a jet's particles, but that the graph cannot apply."""
    applied_cuts = _get_applied_cuts(read_options)
    return {
        name: value
        for name, value in read_options.items()
        if name in PARTICLE_OPTIONS and name not in applied_cuts
    }


def _build_metadata(classifier: Classifier) -> dict[str, str]:
    """Return the model's metadata, in which every value is JSON."""
    read_options = classifier.read_options
    metadata = {
        "classes": classifier.classes,
        "inputs": _INPUT_DESCRIPTIONS,
        "outputs": _OUTPUT_DESCRIPTIONS,
        "read_options": read_options,
        "applied_read_options": _get_applied_cuts(read_options),
        "required_read_options": _get_required_options(read_options),
        "pt_range": classifier.pt_range,
        "binning": classifier.binning.to_json(),
        "trained_on": classifier.trained_on,
        "architecture": classifier.networks[0].config.architecture,
        "jetray_version": __version__,
    }
    return {key: json.dumps(value) for key, value in metadata.items()}
