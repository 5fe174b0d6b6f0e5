"""The public interface to trained densities: `Model` and `load_model`."""

import os
import warnings
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import torch

from jetray.data.model_options import Options
from jetray.density.gpu.accelerated_paths import describe_fallbacks
from jetray.density.inference import sampling, scoring
from jetray.density.nn.transformer import Density
from jetray.density.tokenizer import Tokens
from jetray.density.training_range import PtRange
from jetray.errors import JetrayError
from jetray.jet_classes import normalise_class_name
from jetray.jets import Jets
from jetray.ragged import Array
from jetray.scorer import InputConfig, JetScorer, load_input_config
from jetray.seeds import derive_seed
from jetray.storage.directory import Directory
from jetray.storage.run_index import find_density_weights
from jetray.storage.stage import Stage
from jetray.taggers.loading import load_network


class Model(JetScorer):
    """The densities p(jet | class) of one study, with the options that define their input.

    A jet is a sequence of n cells in (pT, Δη, Δφ), and each density is autoregressive:

        p(jet | class) = ∏ᵢ p(cellᵢ | cell₁ … cellᵢ₋₁, class) · p(stop | cell₁ … cellₙ, class)

    `load_model` returns the model of a study.

    Args:
        densities: The networks, which all have the same binning.
        read_options: See the attribute.
        pt_range: See the attribute.
        reclusters: See the attribute.

    Attributes:
        classes: The class names.
        binning: The bin edges.
        read_options: The study's options of `jetray.read` that differ from the defaults.
        pt_range: The range of the training jets' scalar pT sum in GeV, or None if it is unknown.
        reclusters: Whether the study clustered jets into smaller jets.

    Example:
        With an untrained density:

        >>> from jetray.density.config import TransformerConfig
        >>> from jetray.density.model_config import ModelConfig
        >>> from jetray.density.tokenizer import Binning
        >>> from jetray.taggers.factory import build_network
        >>> transformer = TransformerConfig(8, layers=1, heads=2, feedforward=8, kinematics=False)
        >>> config = ModelConfig(("qcd", "top"), Binning(), transformer, "factorised")
        >>> model = Model([build_network(config)])
        >>> jets = model.sample("top", 5)
        >>> np.allclose(model.log_prob(jets, "top"), jets.log_prob, atol=1e-3)
        True
        >>> model.with_read_options(charged_only=True).read_options
        {'charged_only': True}

    References:
        Finke, Krämer, Mück and Tönshoff, "Learning the language of QCD jets with transformers",
        arXiv:2303.07364.
    """

    def __init__(
        self,
        densities: Iterable[Density],
        read_options: Options | None = None,
        pt_range: PtRange | None = None,
        reclusters: bool = False,
    ) -> None:
        self.densities = {
            class_name: density for density in densities for class_name in density.classes
        }
        classes = tuple(self.densities)
        inputs = InputConfig(read_options, pt_range, reclusters)
        super().__init__(classes, self.densities[classes[0]].binning, inputs)

    def sample(self, name: str, n: int, seed: int = 0) -> Jets:
        """Sample jets from p(jet | class).

        Args:
            name: The class name.
            n: The number of jets.
            seed: The random seed. With the same seed, a smaller sample is a prefix of a larger one.

        Returns:
            The jets, with their log-likelihoods in the column `log_prob`. The constituents are
            massless and at their cell centres, around η = φ = 0, in the order of sampling.

        Raises:
            JetrayError: If the model has no class `name`, `n` is not a non-negative integer, or
                `seed` is not an integer.

        Example:
            >>> len(model.sample("top", 1000, seed=1))  # doctest: +SKIP
            1000
        """
        if not isinstance(n, Integral) or n < 0:
            raise JetrayError(f"n must be a non-negative integer, not {n!r}.")
        if not isinstance(seed, Integral):
            raise JetrayError(f"seed must be an integer, not {seed!r}.")
        class_name = self._resolve_class_name(name)
        density = self.densities[class_name]
        for message in describe_fallbacks(sampling.verify_sampler(density)).values():
            warnings.warn(message, stacklevel=2)
        class_seed = derive_seed(seed, "user", class_name)
        tokens, log_probs = sampling.sample_tokens(density, class_name, n, class_seed)
        return self.binning.decode(tokens, log_prob=log_probs, label=np.full(n, class_name))

    def log_prob(self, jets: Any, name: str) -> Array:
        """Return ln p(jet | class) = Σ ln p(next cell or stop | earlier cells, class).

        The difference between the results for two classes is the optimal test statistic between
        them. The study's `particle_min_pt` and `particle_max_eta` are applied first, except to
        sampled jets. Only the hardest `binning.max_constituents` constituents are used.

        Args:
            jets: Any input of `emds`, with momenta in GeV. Unless it stores the jets' axes, as
                `Jets` do, each axis is the direction of the summed constituents.
            name: The class name.

        Returns:
            The log-likelihoods, as (jets,) float64. A sequence that the model cannot sample, such
            as an empty jet, gets −inf.

        Raises:
            JetrayError: If the model has no class `name`, or `jets` are invalid, are far outside
                the training range, or were read without an option of the study that cannot be
                applied afterwards, such as `charged_only`.

        Example:
            >>> model.log_prob(jets, "top")  # doctest: +SKIP
        """
        class_name = self._resolve_class_name(name)
        return self._compute_log_probs(self._encode_jets(jets), class_name)

    def compute_llr(self, jets: Any, signal: str, background: str | None = None) -> Array:
        """Return the log-likelihood ratio ln p(jet | signal) − ln p(jet | background).

        Args:
            jets: As for `log_prob`.
            signal: The signal's class name.
            background: The background's class name. The default is the study's, `classes[0]`.

        Returns:
            The ratios in the order of `jets`, as (jets,) float64. A sequence that neither class
            can sample, such as an empty jet, gets NaN.

        Raises:
            JetrayError: If `signal` is the background, or for the same causes as `log_prob`.

        Example:
            >>> llr = model.compute_llr(jets, "top")  # doctest: +SKIP
            >>> np.histogram(llr, bins=50)  # doctest: +SKIP
        """
        signal = self._resolve_class_name(signal)
        background = self.classes[0] if background is None else self._resolve_class_name(background)
        if signal == background:
            raise JetrayError(
                f"signal and background are both '{signal}'. This model has the classes "
                f"{', '.join(self.classes)}."
            )
        token_chunks = self._encode_jets(jets)
        signal_log_probs = self._compute_log_probs(token_chunks, signal)
        background_log_probs = self._compute_log_probs(token_chunks, background)
        with np.errstate(invalid="ignore"):  # both may be −inf
            return signal_log_probs - background_log_probs

    def _compute_log_probs(self, token_chunks: Iterable[Tokens], class_name: str) -> Array:
        density = self.densities[class_name]
        scores = (scoring.compute_log_probs(density, tokens, class_name) for tokens in token_chunks)
        return np.concatenate([np.empty(0), *scores])

    def _resolve_class_name(self, name: str) -> str:
        """Return the entry of `classes` that `name` or its alias refers to."""
        class_name = normalise_class_name(name)
        if class_name not in self.densities:
            classes = ", ".join(self.classes)
            raise JetrayError(f"This model has no class '{class_name}', only {classes}.")
        return class_name

    def __repr__(self) -> str:
        return f"<Model of {', '.join(self.classes)}>"


def load_model(path: str | os.PathLike[str], device: str | torch.device | None = None) -> Model:
    """Load the densities of a study.

    Args:
        path: A run directory, or one of its `stages/density-…` directories.
        device: The torch device. The default is the GPU if torch can use one, and else the CPU.

    Returns:
        The model, with the study's read options and training range.

    Raises:
        JetrayError: If `path` has no finished study or density, or a stored file is corrupt.

    Example:
        >>> load_model("runs/demo", device="cpu")  # doctest: +SKIP
        <Model of qcd, top, w, z, hgg>
    """
    directory = Directory(path)
    # Classes that have a shared density refer to the same file, which is loaded once.
    weights_by_uri = {file.directory.uri: file for file in find_density_weights(directory).values()}
    weight_files = list(weights_by_uri.values())
    networks = [load_network(file, device) for file in weight_files]
    inputs = load_input_config(directory, Stage(weight_files[0].directory), networks[0].binning)
    return Model((network for network in networks if isinstance(network, Density)), *inputs)
