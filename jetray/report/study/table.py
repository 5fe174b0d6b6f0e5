"""A study's summary as plain text, for a terminal or a file."""

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from itertools import batched

from jetray.report.study import score_tables
from jetray.report.study.cells import Table
from jetray.report.study.check_summary import CheckGroup, build_check_summary
from jetray.report.study.headline import build_headline
from jetray.stats.results import StudyResults

_MAX_TEXT_WIDTH = 100
_MAX_VALUE_COLUMNS = 3  # a table with more working points is printed in several parts
_MIN_HEADING_WIDTH = 11  # a shorter heading is never wrapped
_COLUMN_SEPARATOR = "  "
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"  # textwrap does not break lines at it


def print_summary(results: StudyResults) -> None:
    """Print the summary at the terminal's width, or at 80 columns if the output is redirected."""
    print(format_summary(results, shutil.get_terminal_size().columns), end="\n\n")


def format_summary(results: StudyResults, width: int) -> str:
    """Return the headline, the failed checks and the tables of scores, in `width` columns."""
    interval_label = f"[{results['confidence']:.0%} interval]"
    headline = build_headline(results)
    checks = build_check_summary(results)
    blocks = [_wrap_text(headline.title, width)]
    for table in headline.tables:
        column_indices = range(len(table.headings))
        blocks.append(_format_table(table, column_indices, interval_label, width))
    blocks += [_wrap_text(paragraph, width) for paragraph in (*headline.notes, checks.advice)]
    if checks.groups:
        entries = (
            _format_check_group(number, group, width)
            for number, group in enumerate(checks.groups, start=1)
        )
        blocks.append("\n".join(["Failed checks", *entries]))
    # The source table is last, so that the limit and not the optimum stays on a terminal's screen.
    for table in (
        score_tables.build_synthetic_table(results),
        *score_tables.build_closure_tables(results),
        score_tables.build_source_table(results, is_brief=True),
    ):
        for indices in batched(range(1, len(table.headings)), _MAX_VALUE_COLUMNS, strict=False):
            blocks.append(_format_table(table, [0, *indices], interval_label, width))
        if table.caption:
            blocks.append(_wrap_text(table.caption, width))
    return "\n\n".join(blocks)


def _wrap_text(text: str, width: int, first_indent: str = "", indent: str = "") -> str:
    wrapped = textwrap.fill(
        text,
        min(width, _MAX_TEXT_WIDTH),
        initial_indent=first_indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return wrapped.replace(_NO_BREAK_SPACE, " ")


def _format_check_group(number: int, group: CheckGroup, width: int) -> str:
    prefix = f"{number}. "
    indent = " " * len(prefix)
    evidence_indent = indent + "  "
    max_item_width = min(width, _MAX_TEXT_WIDTH) - len(evidence_indent) - len(";")
    items = [
        item.replace(" ", _NO_BREAK_SPACE) if len(item) <= max_item_width else item
        for item in group.evidence
    ]
    paragraphs = [
        _wrap_text(group.finding, width, prefix, indent),
        _wrap_text("; ".join(items), width, evidence_indent, evidence_indent),
        _wrap_text(f"Remedy: {group.remedy}", width, indent, indent),
    ]
    return "\n".join(paragraphs)


def _format_table(
    table: Table, column_indices: Sequence[int], interval_label: str, width: int
) -> str:
    """Return the title and the columns at `column_indices`, with one line for each row.

    While the table is wider than `width`, the rightmost column with intervals loses them. The
    first such column keeps them, and no text is truncated.
    """
    interval_indices = [index for index in column_indices if table.has_intervals(index)]
    while True:
        columns = [_format_signal_column(table)]
        for index in column_indices:
            label = interval_label if index in interval_indices else ""
            columns.append(_format_column(table, index, label))
        lines = list(_iterate_lines(columns))
        if max(map(len, lines)) <= width or len(interval_indices) <= 1:
            return "\n".join([table.title, *lines])
        interval_indices.pop()


def _format_signal_column(table: Table) -> tuple[str, list[str]]:
    texts = []
    for title, rows in table.rows_by_signal.items():
        texts += [title] + [""] * (len(rows) - 1)
    return "Signal", texts


def _format_column(table: Table, index: int, interval_label: str) -> tuple[str, list[str]]:
    """Return a column's heading and cells. They have intervals unless `interval_label` is empty."""
    texts = []
    for rows in table.rows_by_signal.values():
        for row in rows:
            cell = row.cells[index]
            text = " ".join(cell).strip() if interval_label else cell.value
            if index == 0 and row.style == "gap":
                text = f"  {text}"  # the label of a row that refers to the tagger above
            texts.append(text)
    heading = f"{table.headings[index]} {interval_label.replace(' ', _NO_BREAK_SPACE)}"
    return heading.strip(), texts


def _iterate_lines(columns: Sequence[tuple[str, list[str]]]) -> Iterator[str]:
    """Yield the headings, wrapped to the widths of their cells, then a rule, then the rows."""
    headings = [
        _wrap_text(heading, max(_MIN_HEADING_WIDTH, *map(len, texts))).splitlines()
        for heading, texts in columns
    ]
    heading_height = max(map(len, headings))
    padded_columns = []
    for heading_lines, (_, texts) in zip(headings, columns, strict=True):
        column_width = max(map(len, [*heading_lines, *texts]))
        blank_lines = [""] * (heading_height - len(heading_lines))
        lines = [*blank_lines, *heading_lines, "-" * column_width, *texts]
        padded_columns.append([line.ljust(column_width) for line in lines])
    for texts_in_line in zip(*padded_columns, strict=True):
        yield _COLUMN_SEPARATOR.join(texts_in_line).rstrip()
