import pkgutil
import re

from tests.docs.pages import read_page


def test_architecture_walkthrough_names_existing_functions():
    page = read_page("architecture")
    names = re.findall(r"`(\w+\.[\w.]+)`", page.split("\n## ")[1])
    assert len(names) > 10
    assert all(callable(pkgutil.resolve_name(f"jetray.{name}")) for name in names)
