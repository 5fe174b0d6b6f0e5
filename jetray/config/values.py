"""Unparsed config values, each with its origin: a line of a file, or a command-line option."""

import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import yaml

from jetray.config.yaml_nodes import parse_yaml
from jetray.errors import JetrayError, shorten_text


class ConfigError(JetrayError):
    """An error whose message starts with the origin of the invalid value."""


@contextmanager
def error_context(origin: str | None) -> Iterator[None]:
    """Prefix the message of a `JetrayError` with `origin`, unless it already has an origin."""
    try:
        yield
    except JetrayError as error:
        if origin is None or isinstance(error, ConfigError):
            raise
        raise ConfigError(f"{origin}: {error}") from None


def normalise_spelling(name: str) -> str:
    """Return a key or a choice in lower case, with underscores and British spelling."""
    return re.sub(r"[-\s]+", "_", name.strip().lower()).replace("factorized", "factorised")


@dataclass(frozen=True)
class RawValue:
    """A YAML scalar, sequence or mapping whose scalars are still text."""

    node: yaml.Node
    source: str  # such as "In study.yaml" or "--set seed=1"
    line: int | None = None  # None for a command-line option

    @classmethod
    def from_yaml(cls, content: bytes | str, source: str, line: int | None = 1) -> RawValue:
        with error_context(source):
            return cls(parse_yaml(content) or yaml.ScalarNode("", ""), source, line)

    @classmethod
    def from_text(cls, text: str, source: str, line: int | None = None) -> RawValue:
        """Return `text` as a quoted scalar, in which no character is YAML syntax."""
        return cls(yaml.ScalarNode("", text, style="'"), source, line)

    @property
    def origin(self) -> str:
        return f"{self.source}, line {self.line}" if self.line else self.source

    @property
    def is_scalar(self) -> bool:
        return isinstance(self.node, yaml.ScalarNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_null(self) -> bool:
        """Whether the value is empty or an unquoted YAML null."""
        node = self.node
        if not isinstance(node, yaml.ScalarNode):
            return False
        return not node.value or (not node.style and node.value.lower() in ("~", "null"))

    def to_list(self) -> list[RawValue]:
        """Return the items of a sequence, or any other value as a single item."""
        if not isinstance(self.node, yaml.SequenceNode):
            return [self]
        return [self._wrap_child(item, item) for item in self.node.value]

    def to_dict(self, sections: Container[str] = (), prefix: str = "") -> dict[str, RawValue]:
        """Return a mapping's values by normalised key, with `sections` flattened to dotted keys.

        Raises:
            JetrayError: If the value is not a mapping or null, or sets a key twice.
        """
        if self.is_null:
            return {}
        if not self.is_mapping:
            raise ConfigError(f"{self.origin}: expected 'key: value' pairs.")
        self._reject_split_numbers()
        inherited: dict[str, RawValue] = {}
        values: dict[str, RawValue] = {}
        for key_node, value_node in self.node.value:
            name = key_node.value if isinstance(key_node, yaml.ScalarNode) else "?"
            key = prefix + normalise_spelling(name)
            child = self._wrap_child(value_node, key_node)
            if name == "<<":
                inherited |= child.to_dict(sections, prefix)
                continue
            is_section = key in sections and (child.is_mapping or child.is_null)
            new_values = child.to_dict(sections, f"{key}.") if is_section else {key: child}
            if duplicates := new_values.keys() & values.keys():
                raise ConfigError(f"{child.origin}: {shorten_text(min(duplicates))} is set twice.")
            values |= new_values
        return inherited | values

    def list_texts(self, key: str) -> list[str]:
        """Return the text of a scalar, or of each scalar in a sequence. `key` is for errors."""
        items = self.to_list()
        if not all(item.is_scalar for item in items):
            raise JetrayError(f"{key} takes a plain value, with nothing nested in it.")
        return [item.node.value for item in items]

    def get_text(self, key: str) -> str:
        """Return the text of a scalar. `key` is for errors."""
        texts = self.list_texts(key)
        if not self.is_scalar:
            raise JetrayError(f"{key} takes one value, not a list.")
        return texts[0]

    def join_items(self) -> str:
        """Return a scalar's text, or a sequence's scalars with the separators of the source.

        Scalars that contain a separator are omitted, so every separator in the result is the
        sequence's own: "," where the source has no space, else ", ".
        """
        if self.is_scalar:
            return self.node.value
        scalars = [item.node for item in self.to_list() if item.is_scalar]
        nodes = [node for node in scalars if not re.search(r"[,;\s]", node.value)]
        tokens = [node.value for node in nodes[:1]]
        for previous, node in pairwise(nodes):
            tokens += ["," if _is_adjacent(previous, node) else ", ", node.value]
        return "".join(tokens)

    def _wrap_child(self, node: yaml.Node, first_node: Any) -> RawValue:
        """Return `node` with the line of `first_node`, which is its key or the node itself."""
        return RawValue(node, self.source, first_node.start_mark.line + 1 if self.line else None)

    def _reject_split_numbers(self) -> None:
        """Reject `{key: 10,000}`, which YAML parses as `key: 10` and a second key, `000`."""
        for (_, value), (next_key, _) in pairwise(self.node.value):
            if not (isinstance(value, yaml.ScalarNode) and isinstance(next_key, yaml.ScalarNode)):
                continue
            if next_key.value[:1].isdigit() and _is_adjacent(value, next_key):
                text = shorten_text(f"{value.value},{next_key.value}")
                raise ConfigError(
                    f"{self._wrap_child(value, value).origin}: the comma in '{text}' ends the "
                    "value. Write numbers as 10000 or 0.5, and lists in [brackets]."
                )


def _is_adjacent(first: yaml.Node, second: yaml.Node) -> bool:
    """Return whether exactly one character separates two nodes in the source."""
    end, start = first.end_mark, second.start_mark
    return (end.line, end.column + 1) == (start.line, start.column)
