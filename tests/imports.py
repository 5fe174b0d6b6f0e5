"""The modules that a command imports, which determine its startup time."""

import subprocess
import sys

_PROGRAM = """
import sys
from jetray.cli import app
assert not app(sys.argv[1:], standalone_mode=False)
print(*sys.modules)
"""


def list_imported_modules(*arguments):
    """Run `jetray` with `arguments` in a new process, and return its imported modules' names."""
    command = [sys.executable, "-c", _PROGRAM, *arguments]
    modules = set(subprocess.check_output(command, text=True).splitlines()[-1].split())
    assert "jetray.cli" in modules
    return modules
