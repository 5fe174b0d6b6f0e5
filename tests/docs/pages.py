"""Helpers that parse the Markdown pages in docs/."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def read_page(name):
    return (ROOT / f"docs/{name}.md").read_text()


def list_code_blocks(name):
    """Return the language and text of each code block in the page `name`."""
    return re.findall(r"^```(\w+)\n(.*?)^```", read_page(name), re.DOTALL | re.MULTILINE)


def list_table_rows(text):
    """Return the cells of each table row in `text`."""
    lines = (line for line in text.splitlines() if line.startswith("| "))
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def list_code_spans(text):
    """Return the content of each inline code span in `text`."""
    return re.findall(r"`([^`]+)`", text)
