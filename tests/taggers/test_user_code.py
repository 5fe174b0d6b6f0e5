"""Reading a snapshot of a user's code, and importing from it."""

import pickle
import shutil
import sys
from types import ModuleType

import pytest

from jetray.errors import JetrayError
from jetray.taggers.importing import import_module_class
from jetray.taggers.user_code import read_user_code
from tests.taggers.modules import write_tagger

CLASS_SOURCE = "from torch import nn\nclass Net(nn.Module):\n    value = {}\n"


def write_files(directory, sources_by_path):
    for name, source in sources_by_path.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(source)


def test_read_user_code_imports_nothing(working_directory):
    code = read_user_code(write_tagger(working_directory))
    assert [module.name for module in code.modules] == ["my_layers", "my_tagger"]
    assert code.requirements == ("torch",)
    assert not (working_directory / "imports").exists()
    assert read_user_code("pairwise") is None


@pytest.mark.parametrize("file_name", ["my_tagger.py", "my_layers.py"])
def test_digest_depends_on_imported_sources_only(working_directory, monkeypatch, file_name):
    architecture = write_tagger(working_directory)
    digest = read_user_code(architecture).digest
    copy_directory = shutil.copytree(working_directory, working_directory / "copy")
    monkeypatch.chdir(copy_directory)
    (copy_directory / "my_plots.py").write_text("")
    assert read_user_code(architecture).digest == digest
    with (copy_directory / file_name).open("a") as file:
        file.write("SCALE = 2\n")
    assert read_user_code(architecture).digest != digest


def test_snapshot_imports_packages_without_their_files(working_directory):
    write_files(
        working_directory,
        {
            "my_project/models/__init__.py": "",  # my_project is a namespace package
            "my_project/models/net.py": (
                "from . import sizes\nfrom ..constants import OFFSET\n"
                + CLASS_SOURCE.format("sizes.WIDTH + OFFSET")
                + "    def get_depth():\n        import my_depth\n        return my_depth.DEPTH\n"
            ),
            "my_project/models/sizes.py": "WIDTH = 5",
            "my_project/constants.py": "OFFSET = 2",
            "my_depth.py": "DEPTH = 3",
        },
    )
    code = pickle.loads(pickle.dumps(read_user_code("my_project.models.net:Net")))
    shutil.rmtree(working_directory / "my_project")
    (working_directory / "my_depth.py").unlink()
    module_class = import_module_class(code)
    assert (module_class.value, module_class.get_depth()) == (7, 3)


def test_import_uses_edited_source_and_keeps_callers_module(working_directory):
    callers_module = sys.modules["my_net"] = ModuleType("my_net")
    for value in (1, 2):
        write_files(working_directory, {"my_net.py": CLASS_SOURCE.format(value)})
        assert import_module_class(read_user_code("my_net:Net")).value == value
    assert sys.modules["my_net"] is callers_module


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_import_decodes_source_as_python_does(working_directory, encoding):
    header = "# coding: latin-1\n" if encoding == "latin-1" else ""
    source = header + CLASS_SOURCE.format("'µ'")
    (working_directory / "my_net.py").write_text(source, encoding, newline="\r\n")
    assert import_module_class(read_user_code("my_net:Net")).value == "µ"


def test_node_check_rejects_missing_or_different_package(working_directory):
    site_directory = working_directory / "site-packages"
    write_files(site_directory, {"my_library/__init__.py": "", "my_library/nets.py": ""})
    optional_import = "try:\n    import my_library\nexcept ImportError:\n    pass\n"
    write_files(working_directory, {"my_a.py": "import my_library", "my_b.py": optional_import})
    sys.path.append(str(site_directory))
    installed, dependent, optional = map(read_user_code, ["my_library.nets:A", "my_a:A", "my_b:A"])
    assert not installed.modules
    installed.require_installed_packages()

    write_files(site_directory, {"my_library/nets.py": "VERSION = 2"})
    assert read_user_code(installed.architecture).digest != installed.digest
    with pytest.raises(JetrayError, match=r"The node .* 'my_library' differs from the driver's"):
        installed.require_installed_packages()
    sys.path.pop()
    optional.require_installed_packages()
    with pytest.raises(JetrayError, match=r"The node .* my_a:A: .* 'my_library' is missing"):
        dependent.require_installed_packages()


@pytest.mark.parametrize(
    ("source", "expected_pattern"),
    [
        (None, r"there is no my_net.py or my_net/ in .*, and no installed package"),
        ("\nimport my_absent", r"my_net.py, line 2\): ModuleNotFoundError: .* 'my_absent'"),
        ("\n\nclass Net(:", r"my_net.py, line 3\): SyntaxError"),
        ("import sys\nsys.exit(2)", r"my_net.py, line 2\): SystemExit: 2"),
        ("from torch.nn import Linear as Nett", r"has no class 'Net'. Did you mean 'Nett'\?"),
        ("def Net(): pass", r"my_net.py defines Net as .* not a subclass of torch.nn.Module"),
    ],
)
def test_import_reports_cause_and_line(working_directory, source, expected_pattern):
    if source:
        write_files(working_directory, {"my_net.py": source})
    with pytest.raises(JetrayError, match=f"my_net:Net.*{expected_pattern}"):
        import_module_class(read_user_code("my_net:Net"))
