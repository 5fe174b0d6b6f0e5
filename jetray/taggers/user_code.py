"""Importing the class of a user's architecture, and describing the errors of its code."""

import importlib
import os
import sys

from jetray.errors import JetrayError, format_error


def import_architecture(architecture: str) -> type:
    """Return the class `package.module:ClassName`. The working directory is searched first."""
    module_name, _, class_name = architecture.partition(":")
    working_directory = os.getcwd()
    sys.path.insert(0, working_directory)
    try:
        importlib.invalidate_caches()
        return getattr(importlib.import_module(module_name), class_name)
    except Exception as error:
        raise JetrayError(f"Cannot import {architecture}: {format_error(error)}") from error
    finally:
        sys.path.remove(working_directory)
