"""The definition of a network, without its weights. Importing this module does not load torch."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass
from typing import Any, Literal

from jetray.density.config import CAUSAL_TRANSFORMER, PAIRWISE_TRANSFORMER, Head, TransformerConfig
from jetray.density.tokenizer import Binning
from jetray.errors import JetrayError, find_closest_name, shorten_text

_BUILT_IN_ARCHITECTURES = (PAIRWISE_TRANSFORMER, CAUSAL_TRANSFORMER)


@dataclass(frozen=True)
class ModelConfig:
    """All arguments that are needed to build a network.

    Attributes:
        classes: The class names, in the order of their labels.
        binning: The token vocabulary.
        transformer: The architecture of the backbone.
        head: The output head of a density, or "classifier".
        architecture: The name of a built-in architecture, or `package.module:ClassName`.
    """

    classes: tuple[str, ...]
    binning: Binning
    transformer: TransformerConfig
    head: Head | Literal["classifier"]
    architecture: str = CAUSAL_TRANSFORMER

    @property
    def network_type(self) -> str:
        return "classifier" if self.head == "classifier" else "density"

    @property
    def is_user_module(self) -> bool:
        return is_user_architecture(self.architecture)

    def to_json(self) -> dict[str, Any]:
        record: dict[str, Any] = {
            "classes": list(self.classes),
            "head": self.head,
            "architecture": asdict(self.transformer),
            "binning": self.binning.to_json(),
        }
        if self.architecture != CAUSAL_TRANSFORMER:  # in stored records, it is the default
            record["tagger"] = self.architecture
        return record

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> ModelConfig:
        return cls(
            classes=tuple(record["classes"]),
            binning=Binning.from_json(record["binning"]),
            transformer=TransformerConfig(**record["architecture"]),
            head=record["head"],
            architecture=record.get("tagger", CAUSAL_TRANSFORMER),
        )


def is_user_architecture(architecture: str) -> bool:
    return architecture not in _BUILT_IN_ARCHITECTURES


def parse_architecture(text: str) -> str:
    """Return a built-in architecture's name in lower case, or a valid `package.module:ClassName`.

    >>> parse_architecture("Pairwise"), parse_architecture("models.deep_sets : DeepSets")
    ('pairwise', 'models.deep_sets:DeepSets')
    """
    architecture = ":".join(part.strip() for part in text.split(":"))
    if not is_user_architecture(architecture.lower()):
        return architecture.lower()
    if _is_import_path(architecture):
        return architecture
    # Users also write a file's path, a dot for the colon, or a call.
    names = re.split(r"[./\\:]+", re.sub(r"\.py\b|\(.*", "", architecture).removeprefix("./"))
    suggestion: str | None = f"{'.'.join(names[:-1])}:{names[-1]}"
    if not _is_import_path(suggestion or ""):
        suggestion = find_closest_name(architecture, _BUILT_IN_ARCHITECTURES)
    hint = f"Did you mean '{shorten_text(suggestion, 200)}'? " if suggestion else ""
    raise JetrayError(
        f"the architecture cannot be '{shorten_text(text)}'. {hint}It is "
        f"{', '.join(_BUILT_IN_ARCHITECTURES)} or package.module:ClassName, such as "
        "my_tagger:Tagger for the class Tagger in the working directory's my_tagger.py."
    )


def _is_import_path(architecture: str) -> bool:
    module_name, _, class_name = architecture.partition(":")
    if module_name == "__main__" or module_name.endswith(".py"):
        return False
    return all(name.isidentifier() for name in (*module_name.split("."), class_name))
