"""`OutputDirectory` replaces or removes only unmodified files that jetray wrote."""

import pytest

from jetray.storage.directory import Directory
from jetray.storage.outputs import OutputDirectory
from jetray.storage.stage import Stage
from tests.user_files import USER_TEXT, read_tree, write_user_files


def publish_report(path, text, names=("config.yaml", "report.html", "figures/roc.pdf")):
    """Publish a report in which each of the files `names` contains `text`."""
    run_directory = Directory(path)
    if not run_directory.contains("run.json"):
        run_directory.write_json("run.json", {"stages": {}})
    report = Stage.from_inputs(run_directory, "report", 1, text)
    report.write_manifest([report.write_artifact(name, text.encode()) for name in names])
    OutputDirectory(run_directory, "run.json").publish(report)
    run_directory.write_json("run.json", {"stages": {"report": [report.name]}})


def read_outputs(directory):
    """Return the text of each file, except for hidden files, stages and the index."""
    return {
        name: content.decode()
        for name, content in read_tree(directory).items()
        if not name.startswith((".", "stages", "run.json"))
    }


@pytest.mark.parametrize("removed_record", ["stages", ".jetray-outputs.json"])
def test_publish_replaces_or_removes_unmodified_outputs(tmp_path, removed_record):
    publish_report(tmp_path, "old")
    Directory(tmp_path).remove(removed_record)
    publish_report(tmp_path, "new", ["config.yaml", "report.html"])
    assert read_outputs(tmp_path) == {"config.yaml": "new", "report.html": "new"}


def test_publish_preserves_edited_and_foreign_files(tmp_path):
    publish_report(tmp_path, "old")
    user_names = ["config.yaml", "figures/roc.pdf", "figures/mine.pdf", "report.backup-1.html"]
    conflicting_names = ["report.html", "figures/added.pdf", "results.json/notes"]
    write_user_files(tmp_path, *user_names, *conflicting_names)
    new_names = ["report.html", "figures/added.pdf", "results.json"]
    for text in ("intermediate", "new"):
        publish_report(tmp_path, text, ["config.yaml", *new_names])
    backups = ["report.backup-2.html", "figures/added.backup-1.pdf", "results.backup-1.json/notes"]
    expected = dict.fromkeys([*user_names, *backups], USER_TEXT) | dict.fromkeys(new_names, "new")
    assert read_outputs(tmp_path) == expected


@pytest.mark.parametrize("is_dangling", [False, True])
def test_publish_preserves_symbolic_link_and_target(tmp_path, is_dangling):
    run_directory = tmp_path / "run"
    publish_report(run_directory, "old")
    target_path = (run_directory / "report.html").rename(tmp_path / "published.html")
    (run_directory / "report.html").symlink_to(target_path)
    if is_dangling:
        target_path.unlink()
    publish_report(run_directory, "new")
    assert (run_directory / "report.backup-1.html").readlink() == target_path
    if is_dangling:
        assert not target_path.exists()
    else:
        assert target_path.read_text() == "old"


def test_replace_file_backs_up_only_modified_output(tmp_path):
    publish_report(tmp_path, "old", [])
    directory = Directory(tmp_path)
    for content in (b"first", b"second", b"third"):
        with OutputDirectory(directory, "run.json").replace_file("jets.parquet"):
            directory.write("jets.parquet", content)
        if content == b"second":
            write_user_files(tmp_path, "jets.parquet")
    assert read_outputs(tmp_path) == {"jets.parquet": "third", "jets.backup-1.parquet": USER_TEXT}
