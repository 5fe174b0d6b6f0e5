import pytest

from tests.report.browser import UNSAFE_LABELS, open_page


@pytest.mark.ray
def test_report_escapes_labels_and_file_names(exploration_directory, source_path):
    with open_page(exploration_directory / "report.html") as page:
        text = page.locator("body").text_content()
        assert all(expected in text for expected in (*UNSAFE_LABELS, source_path.name))
        assert page.locator("b").count() == 0
        assert page.locator("#map-legend button").all_text_contents()[0] in UNSAFE_LABELS
        assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 6
