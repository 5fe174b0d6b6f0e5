"""YAML text to a tree of nodes, in time that is linear in the text's length.

Scalars stay strings, so YAML's implicit types (octal 010, sexagesimal 1:30, boolean no) never
apply: each key's declared type decides how its value is parsed.
"""

import re
from dataclasses import dataclass
from typing import Any

import yaml

from jetray.errors import JetrayError, shorten_text

MAX_DEPTH = 32
# With every alias expanded.
MAX_NODE_COUNT = 250_000
MAX_CHARACTER_COUNT = 2**22

_DEPTH_MESSAGE = f"the YAML is nested too deeply: the limit is {MAX_DEPTH} levels."
_SYNTAX_HINTS = {
    r"^ *\t": "Indent with spaces, not tabs",
    r"\N{NO-BREAK SPACE}": "Replace each no-break space (U+00A0) with a space",
    r"^```": "Remove the Markdown code fence",
}
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


@dataclass
class _Size:
    node_count: int = 0
    character_count: int = 0


def parse_yaml(content: bytes | str) -> yaml.Node | None:
    """Return the root node of `content`, or None if it has no document."""
    try:
        _validate_size(content)
        return yaml.compose(content, _LOADER)
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        reason = shorten_text(str(error.problem), 200)
        if "nesting depth" in reason:  # libyaml's lookahead reached its own limit first
            raise JetrayError(_DEPTH_MESSAGE) from None
        if error.problem_mark:
            reason += _get_syntax_hint(content, error.problem_mark.line)
        if error.context and "single document" in error.context:
            reason = "a config is a single document, but '---' starts another"
        raise JetrayError(f"the YAML is malformed{line}: {reason}.") from None
    except yaml.YAMLError, UnicodeError:
        raise JetrayError("the content is not text in UTF-8 or UTF-16.") from None


def _get_syntax_hint(content: bytes | str, line_index: int) -> str:
    """Return a hint if the line at `line_index`, or the one before, has a common mistake."""
    text = content if isinstance(content, str) else content.decode(errors="replace")
    nearby_text = "\n".join(text.splitlines()[max(0, line_index - 1) : line_index + 1])
    for pattern, hint in _SYNTAX_HINTS.items():
        if re.search(pattern, nearby_text, re.MULTILINE):
            return f". {hint}"
    return ""


def _validate_size(content: bytes | str) -> None:
    """Stream the parser's events, and raise at the first one that exceeds a limit."""
    total = _Size()
    anchor_sizes: dict[str | None, _Size] = {}
    open_collections: list[tuple[str | None, _Size]] = []  # each anchor, and the total before it
    event: Any
    for event in yaml.parse(content, _LOADER):
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            anchor_sizes[anchor] = _Size(
                total.node_count - start.node_count, total.character_count - start.character_count
            )
            continue
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, _Size(total.node_count, total.character_count)))
            size = _Size(1)
        elif isinstance(event, yaml.ScalarEvent):
            size = anchor_sizes[event.anchor] = _Size(1, len(event.value))
        elif isinstance(event, yaml.AliasEvent):
            if any(event.anchor == anchor for anchor, _ in open_collections):
                raise JetrayError(f"the alias *{shorten_text(str(event.anchor))} is recursive.")
            size = anchor_sizes.get(event.anchor, _Size(1))  # `compose` rejects an undefined alias
        else:
            continue
        total.node_count += size.node_count
        total.character_count += size.character_count
        if len(open_collections) > MAX_DEPTH:
            raise JetrayError(_DEPTH_MESSAGE)
        if total.node_count > MAX_NODE_COUNT or total.character_count > MAX_CHARACTER_COUNT:
            raise JetrayError(
                f"the YAML is too large: the limits are {MAX_NODE_COUNT:,} keys and values and "
                f"{MAX_CHARACTER_COUNT:,} characters, with aliases expanded."
            )
