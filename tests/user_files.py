"""Writing files as a user would, and checking that a command has not changed them."""

from typer.testing import CliRunner

from jetray.cli import app

USER_TEXT = "# written by the user\n"


def write_user_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(USER_TEXT)


def read_tree(directory):
    """Return the content of each file below `directory`, by relative path."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def capture_command_error(*arguments):
    """Run a command that must exit with status 1, and return its standard error."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 1, result.output
    return result.stderr
