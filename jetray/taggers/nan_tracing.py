"""Finding the line of a user's module at which NaN or infinity arises."""

import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from jetray.taggers.module_errors import find_user_location


class NanTracer(TorchFunctionMode):
    """Within this context, records where each non-finite tensor and gradient originates.

    Attributes:
        gradient_location: The line of the first operation whose backward pass turned finite
            gradients into non-finite ones, or "".
    """

    def __init__(self) -> None:
        super().__init__()
        self.gradient_location = ""
        self._locations = WeakIdKeyDictionary()  # by non-finite tensor

    def get_location(self, value: object) -> str:
        """Return the line that caused the first non-finite tensor in `value`, or ""."""
        return next((self._locations[t] for t in _find_tensors(value) if t in self._locations), "")

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        location = find_user_location(traceback.walk_stack(inspect.currentframe()))
        for tensor in _find_tensors(result):
            if not _is_finite(tensor):
                self._locations[tensor] = self.get_location([args, [*kwargs.values()]]) or location
            if tensor.grad_fn:
                tensor.grad_fn.register_hook(partial(self._record_gradients, location))
        return result

    def _record_gradients(self, location: str, input_grads: Any, output_grads: Any) -> None:
        if not self.gradient_location and _is_finite(output_grads) and not _is_finite(input_grads):
            self.gradient_location = location


def _is_finite(value: object) -> bool:
    return all(tensor.isfinite().all() for tensor in _find_tensors(value))


def _find_tensors(value: object) -> Iterator[Tensor]:
    """Yield the dense tensors in `value`, which may be nested lists and tuples."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _find_tensors(item)
    elif isinstance(value, Tensor) and not (value.is_sparse or value.is_nested):
        yield value
