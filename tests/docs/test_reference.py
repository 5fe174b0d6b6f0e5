"""The reference pages list exactly the commands, options and public names that exist."""

import dataclasses
import inspect
import re
import tomllib
from annotationlib import Format

import pytest
import typer
import yaml
from typer.testing import CliRunner

import jetray
from jetray.cli import app
from jetray.storage.directory import FORMAT_VERSION
from tests.docs.pages import ROOT, list_code_spans, list_table_rows, read_page

COMMANDS = typer.main.get_command(app).commands
SECTIONS = dict(re.findall(r"^## jetray (\S+)\n(.*?)(?=^## |\Z)", read_page("cli"), re.S | re.M))


def test_version_option_prints_project_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert CliRunner().invoke(app, ["--version"]).output == f"jetray {version}\n"


def test_cli_page_has_section_for_each_command():
    assert SECTIONS.keys() == COMMANDS.keys()


@pytest.mark.parametrize("name", COMMANDS)
def test_cli_page_lists_each_option_with_default(name):
    documented_defaults = {
        span.split()[0]: default
        for options, default, _ in list_table_rows(SECTIONS[name])
        for span in list_code_spans(options)
    }
    options = [param for param in COMMANDS[name].params if param.param_type_name == "option"]
    assert documented_defaults.keys() == {
        flag for item in options for flag in item.opts + item.secondary_opts
    }
    for option in options:
        cell = documented_defaults[option.opts[0]]
        assert (cell == "required") == option.required, option.name
        has_value = not (option.required or option.is_flag or option.default is None)
        expected = [str(option.default)] if has_value else []
        assert list_code_spans(cell) == expected, option.name


def format_signature(name, function):
    """Return the signature as docs/python.md writes it: without annotations or `self`."""
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
    unannotated = [
        item.replace(annotation=item.empty) for key, item in parameters.items() if key != "self"
    ]
    return name + str(inspect.Signature(unannotated)).replace("'", '"')


def iterate_members(cls):
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    bases = [base for base in cls.__mro__ if base.__module__.startswith("jetray")]
    names = {name for base in bases for name in vars(base)}
    for name in {*names, *(field.name for field in fields)}:
        if not name.startswith("_"):
            title = f"{cls.__name__}.{name}"
            member = getattr(cls, name, None)
            yield format_signature(title, member) if callable(member) else title


def test_python_page_lists_each_public_name_with_signature():
    public = {"__version__"}
    for module in (jetray, jetray.observables):
        for name in set(module.__all__) - {"observables"}:
            value = getattr(module, name)
            if inspect.isclass(value):
                public.update(iterate_members(value))
            if name not in ("Jets", "Model", "Classifier"):  # users get these from functions
                has_signature = callable(value) and value is not jetray.JetrayError
                public.add(format_signature(name, value) if has_signature else name)
    assert {
        span
        for first, *_ in list_table_rows(read_page("python"))
        for span in list_code_spans(first)
    } == public


def test_stored_formats_page_lists_current_format_version():
    _, *format_rows = list_table_rows(read_page("stored-formats").partition("\n## ")[0])
    assert {version for *_, version in format_rows} == {str(FORMAT_VERSION)}


def test_version_matches_across_metadata_files():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text())
    newest = re.search(r"^## (\d\S*)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1]
    assert {project["version"], citation["version"], newest} == {jetray.__version__}
