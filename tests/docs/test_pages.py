"""Links and examples in the docs. The tutorial runs a study, so it is tested in tests/workflows."""

import re

import numpy as np
import pytest

from tests.docs.pages import ROOT, list_code_blocks

PAGE_PATHS = sorted(ROOT.glob("docs/*.md"))


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_markdown_links_resolve():
    broken_links = []
    for path in (*PAGE_PATHS, *ROOT.glob("*.md")):
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", path.read_text()):
            target = path.parent / file if file else path
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{path.name}: {file}#{anchor}")
    assert not broken_links


def test_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert not [path.name for path in PAGE_PATHS if f"(docs/{path.name})" not in readme]


def test_energyflow_page_examples_run():
    namespace = {}
    for _, code in list_code_blocks("energyflow"):
        exec(code, namespace)
    assert namespace["matrix"][0, 1] == pytest.approx(namespace["distance"])
    assert namespace["flow"].sum() == pytest.approx(namespace["X"][:2, :, 0].sum(axis=1).max())
    assert np.count_nonzero(namespace["dimension"].dimensions > 0) > 3
