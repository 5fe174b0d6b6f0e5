import sys

import pytest


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """An empty working directory that is not in `sys.path`, as for the console script."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]
