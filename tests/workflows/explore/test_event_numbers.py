import pyarrow.parquet as pq

import jetray
from tests.report.browser import open_page
from tests.workflows.explore.helpers import make_jets, read_columns, write_jets


def test_event_numbers_are_exact_when_only_some_files_have_them(
    in_process, output_directory, tmp_path
):
    event_numbers = [0, 2**53 + 1, 2**63 - 1]
    paths = [
        write_jets(tmp_path / "a.parquet", make_jets(3)),
        write_jets(tmp_path / "b.parquet", make_jets(3, seed=1), event=event_numbers),
    ]
    results = jetray.explore(paths, output_directory, changes=["map.colours=pt"])

    jet_table = pq.read_table(output_directory / "jets.parquet").to_pydict()
    assert jet_table["event"] == [None] * 3 + event_numbers
    expected = dict(zip(jet_table["id"], jet_table["event"], strict=True))
    map_table = pq.read_table(output_directory / "map.parquet").to_pydict()
    assert dict(zip(map_table["id"], map_table["event"], strict=True)) == expected
    records = [*results["anomaly"][1]["typical"], *results["anomaly"][1]["anomalous"]]
    assert {record["id"]: record["event"] for record in records} == expected
    expected_texts = {"–", *map(str, event_numbers)}
    with open_page(output_directory / "report.html") as page:
        listed_texts = page.locator("details tbody td:nth-child(5)").all_text_contents()
        assert {text.strip() for text in listed_texts} == expected_texts
        actual_texts = set()
        for _ in expected:
            page.locator("#map-plane").press("ArrowRight")
            actual_texts.add(page.locator("#map-details th:text-is('event') + td").text_content())
        assert actual_texts == expected_texts


def test_event_column_is_not_replaced_by_its_colour(without_figures, output_directory, tmp_path):
    event_numbers = [2**60 + offset for offset in range(3)]
    path = write_jets(tmp_path / "jets.parquet", make_jets(3), event=event_numbers)
    jetray.explore(path, output_directory, changes=["map.colours=event"])
    assert sorted(read_columns(output_directory, "map.parquet")["event"].tolist()) == event_numbers
