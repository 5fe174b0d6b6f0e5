"""Messages that attribute an error to a line of a user's module."""

import inspect
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FrameType

from torch.distributed import DistError

from jetray.errors import JetrayError, format_error
from jetray.taggers.user_code import FRAMEWORK_PACKAGES, UserModuleError


@contextmanager
def translate_module_errors(
    architecture: str, failure: str, default_location: str = "", hint: str = ""
) -> Iterator[None]:
    """Raise `UserModuleError` in place of any exception of the user's code in this context.

    Args:
        architecture: The name of the module.
        failure: The predicate of the message, such as "cannot be imported".
        default_location: Reported if the traceback has no frame of the user's code.
        hint: A sentence that ends the message.
    """
    try:
        yield
    except (Exception, SystemExit) as error:  # a script may parse its arguments when imported
        if isinstance(error, JetrayError) or _is_communication_error(error):
            raise
        if isinstance(error, SyntaxError) and error.filename:
            location = f"{error.filename}, line {error.lineno}"
        else:
            frames = reversed(list(traceback.walk_tb(error.__traceback__)))
            location = find_user_location(frames) or default_location
        cause = format_error(error).rstrip(".: ")
        raise create_module_error(architecture, failure, location, f"{cause}. {hint}") from error


def create_module_error(
    architecture: str, failure: str, location: str, cause: str
) -> UserModuleError:
    """Return the error "The module `architecture` `failure` (`location`): `cause`"."""
    suffix = f" ({location})" if location else ""
    return UserModuleError(f"The module {architecture} {failure}{suffix}: {cause}".rstrip())


def find_user_location(frames: Iterable[tuple[FrameType, int]]) -> str:
    """Return the file and line of the user's first frame, else of a library's, else ""."""
    locations = []
    for frame, line_number in frames:
        package_name = frame.f_globals.get("__name__", "").partition(".")[0]
        if package_name not in FRAMEWORK_PACKAGES | sys.stdlib_module_names:
            locations.append(f"{frame.f_code.co_filename}, line {line_number}")
    return min(locations, key=lambda location: "-packages/" in location, default="")


def find_method_location(module_class: type, method_name: str) -> str:
    """Return the file and line at which a method is defined, or "" if it is not Python code."""
    code = getattr(inspect.unwrap(getattr(module_class, method_name)), "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else ""


def _is_communication_error(error: BaseException) -> bool:
    """Return whether another rank has failed, in which case Ray Train must restart the workers."""
    is_gloo_error = isinstance(error, RuntimeError) and "gloo" in str(error).lower()
    return is_gloo_error or isinstance(error, DistError)
