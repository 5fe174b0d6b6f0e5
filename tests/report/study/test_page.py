"""The text and the tables of report.html, for a released run."""

import re
from collections import defaultdict
from html.parser import HTMLParser

import pytest

from jetray.report.html import render_template
from jetray.report.study import page
from jetray.storage.directory import Directory
from jetray.workflows.study.results import gather_results
from jetray.workflows.study.run_directory import load_finished_study
from tests.compatibility.archive import FIXTURE_DIRECTORY
from tests.compatibility.helpers import install_archive
from tests.report.browser import UNSAFE_LABELS
from tests.stats.simulated_results import add_limits, add_source_tagger

# A number that is not part of a name such as τ21.
NUMBER_PATTERN = re.compile(r"(?<![\w.])\d[\d,]*(?:\.\d+)?(?:e[+-]\d+)?")


class TableParser(HTMLParser):
    """Collects each table as a list of rows, with each row's cell texts. Row 0 has the headings."""

    def __init__(self):
        super().__init__()
        self.tables = []
        self.is_in_cell = False

    def handle_starttag(self, tag, attributes):
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1] += [""] * int(dict(attributes).get("colspan", 1))
            self.is_in_cell = True

    def handle_endtag(self, tag):
        if tag == "table":
            self.is_in_cell = False

    def handle_data(self, data):
        if self.is_in_cell and self.tables[-1][-1]:
            self.tables[-1][-1][-1] += data


def parse_tables(text):
    parser = TableParser()
    parser.feed(text)
    return [[[" ".join(cell.split()) for cell in row] for row in rows] for rows in parser.tables]


@pytest.fixture
def study(tmp_path, monkeypatch):
    """The results and plot data of a run of jetray 0.1.0. Its figures are not drawn."""

    def render_without_images(template_name, _figures, **variables):
        text = render_template(template_name, images=defaultdict(str), **variables)
        return {"report.html": text.encode()}

    monkeypatch.setattr(page, "render_page", render_without_images)
    monkeypatch.setattr(page, "plot_study_figures", lambda *_: {})
    install_archive(FIXTURE_DIRECTORY / "jetray-0.1.0.tar.xz", tmp_path, monkeypatch)
    return gather_results(*load_finished_study(Directory(str(tmp_path / "run"))))


def render_text(results, plot_data):
    return page.render_study_report(results, plot_data, "", [])["report.html"].decode()


def test_render_study_report_gives_lower_bound_without_limit(study):
    text = render_text(*study)
    headings, row = parse_tables(text)[0][:2]
    assert headings == ["Signal", "Limit", "Best tagger", "Its AUC"]
    assert row[1].startswith("at least 0.")
    assert "jetray run RUN/config.yaml --out RUN" in text


def test_render_study_report_starts_with_limit_and_labels_every_number(study):
    results, plot_data = study
    add_limits(results)
    add_source_tagger(results["tasks"]["top"], UNSAFE_LABELS[0], auc=1.001)
    text = render_text(results, plot_data)
    tables = parse_tables(text)

    assert tables[0][1][:3] == ["top", "0.941 [0.933, 0.949]", UNSAFE_LABELS[0]]
    assert "<script" not in text
    titles = ["Quote the limit", "<h2>Failed checks", "<h2>On source", "<img", "<h2>On synthetic"]
    assert sorted(titles, key=text.index) == titles
    assert text.count('<tr class="limit">') == len(results["tasks"])
    assert len(tables) > 10
    for headings, *rows in tables:
        for row in rows:
            # Only leading cells span rows, so a shorter row aligns with the last headings.
            for heading, cell in zip(reversed(headings), reversed(row), strict=False):
                allowed_count = 1
                if heading.endswith("[95% interval]"):
                    allowed_count = 3
                elif heading.endswith("± standard error"):
                    allowed_count = 2
                assert len(NUMBER_PATTERN.findall(cell)) <= allowed_count, (heading, cell)
