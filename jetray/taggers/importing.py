"""Importing the class of a user's architecture from a snapshot of its source code."""

import importlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from typing import TypeGuard

from torch import nn

from jetray.errors import shorten_text, suggest_name
from jetray.taggers.module_errors import translate_module_errors
from jetray.taggers.user_code import SourceModule, UserCode, UserModuleError


class _SnapshotImporter(MetaPathFinder, SourceLoader):  # type: ignore[misc]  # in typeshed
    """Imports modules from memory. Their `__file__` is the path on the driver."""

    def __init__(self, modules: Iterable[SourceModule]) -> None:
        self.modules = {module.name: module for module in modules}
        self._contents = {str(module.path): module.content for module in self.modules.values()}

    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        if fullname not in self.modules:
            return None
        path = self.get_filename(fullname)
        return importlib.util.spec_from_file_location(fullname, path, loader=self)

    def get_filename(self, fullname: str) -> str:
        return str(self.modules[fullname].path)

    def get_data(self, path: str) -> bytes:
        return self._contents[path]


@cache
def import_module_class(code: UserCode) -> type[nn.Module]:
    """Return the class that `code.architecture` names.

    Raises:
        UserModuleError: If the import fails, or the name is not a subclass of `torch.nn.Module`.
    """
    module_name, _, class_name = code.architecture.partition(":")
    code.require_installed_packages()
    with translate_module_errors(code.architecture, "cannot be imported"), _use_snapshot(code):
        module = importlib.import_module(module_name)
        module_class = getattr(module, class_name, None)
    if is_module_class(module_class):
        return module_class
    prefix = f"The module {code.architecture} cannot be imported: {module.__file__}"
    if module_class is not None:
        raise UserModuleError(
            f"{prefix} defines {class_name} as {shorten_text(repr(module_class))}, which is not a "
            "subclass of torch.nn.Module."
        )
    class_names = [name for name, value in vars(module).items() if is_module_class(value)]
    hint = suggest_name(class_name, class_names) if class_names else "It has no torch.nn.Module."
    raise UserModuleError(f"{prefix} has no class '{class_name}'. {hint}")


def is_module_class(value: object) -> TypeGuard[type[nn.Module]]:
    return isinstance(value, type) and issubclass(value, nn.Module)


@contextmanager
def _use_snapshot(code: UserCode) -> Iterator[None]:
    """Import the modules of `code` from the snapshot, even if this process has other versions.

    The versions that the caller imported are restored afterwards. For import statements inside
    functions, the importer stays in `sys.meta_path`, after `PathFinder` and before older ones.
    """
    importer = _SnapshotImporter(code.modules)
    loaded_modules = {name: sys.modules.pop(name) for name in importer.modules.keys() & sys.modules}
    sys.meta_path.insert(0, importer)
    try:
        yield
    finally:
        sys.meta_path.remove(importer)
        sys.meta_path.insert(sys.meta_path.index(PathFinder) + 1, importer)
        for name, module in loaded_modules.items():
            if not isinstance(getattr(module, "__loader__", None), _SnapshotImporter):
                sys.modules[name] = module
