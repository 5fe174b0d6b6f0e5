"""Translating Ray's exceptions into errors that users can read."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jetray.errors import JetrayError, format_error
from jetray.runtime.ray_compat import list_wrapped_errors

_RAY_ERROR_CLASSES = (("ray.exceptions", "RayError"), ("ray.train", "TrainingFailedError"))


@contextmanager
def translate_ray_errors(log_path: Path) -> Iterator[None]:
    """Raise the result of `unwrap_ray_error` in place of any of Ray's exceptions."""
    try:
        yield
    except Exception as error:  # Ray's wrapper of a JetrayError is a JetrayError too
        if _is_ray_error(error):
            raise unwrap_ray_error(error, log_path) from error
        raise


def unwrap_ray_error(error: BaseException, log_path: Path) -> JetrayError:
    """Return the error that a worker raised, without the layers that Ray wraps around it."""
    root_cause = _find_root_cause(error)
    if isinstance(root_cause, JetrayError):
        return JetrayError(str(root_cause))
    return JetrayError(
        f"A Ray worker failed with {format_error(root_cause)}. Details are in {log_path}."
    )


def _is_ray_error(error: Exception) -> bool:
    """Check without importing Ray, which is slow. A module that is not loaded raises nothing."""
    return any(
        isinstance(error, getattr(sys.modules.get(module_name), class_name, ()))
        for module_name, class_name in _RAY_ERROR_CLASSES
    )


def _find_root_cause(error: BaseException) -> BaseException:
    """Prefer a `JetrayError`: if one rank fails, the others in its process group fail too."""
    causes = map(_find_root_cause, list_wrapped_errors(error))
    return max(causes, key=lambda cause: isinstance(cause, JetrayError), default=error)
