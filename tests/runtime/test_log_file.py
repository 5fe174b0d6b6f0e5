"""ray.log receives a session's output, unless a user's file has that name."""

import os
from contextlib import nullcontext

from jetray.runtime import cluster
from jetray.storage.directory import Directory
from tests.user_files import read_tree, write_user_files


def test_open_ray_session_appends_only_to_jetray_log(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "connect_to_ray", lambda _: nullcontext(False))
    write_user_files(tmp_path, "user/ray.log")
    for directory_name in ("user", "new", "new"):
        with cluster.open_ray_session(Directory(tmp_path / directory_name)):
            os.write(1, b"message\n")
    actual = {name: content.count(b"message") for name, content in read_tree(tmp_path).items()}
    assert actual == {"user/ray.log": 0, "user/jetray-ray.log": 1, "new/ray.log": 2}
