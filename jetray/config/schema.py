"""Validation of dotted keys and their values against nested dataclasses, with pydantic."""

from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from functools import cache, cached_property, partial
from typing import Annotated, Any, TypedDict, get_args, get_type_hints

from pydantic import AfterValidator, BeforeValidator, PlainValidator, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from jetray.config.parsers import parse_value
from jetray.config.values import RawValue, error_context
from jetray.errors import JetrayError, find_closest_name, shorten_text


class Schema[Config]:
    """The validator of one root dataclass. Its inputs may be `RawValue`s or already parsed.

    Attributes:
        field_types: The type of each dotted key, without its constraints.
        sections: The dotted name of each nested dataclass, parents first.
    """

    def __init__(self, root: type[Config]) -> None:
        self.field_types: dict[str, Any] = {}
        self.sections: list[str] = []
        self._annotations: dict[str, Any] = {}
        self._root_annotation = self._register_section(root, "")
        self._get_key_adapter = cache(lambda key: TypeAdapter(self._annotations[key]))

    def validate_config(self, settings: Mapping[str, Any]) -> Config:
        """Return the root dataclass for `settings`, which maps dotted keys to values."""
        sections: dict[str, dict[str, Any]] = {name: {} for name in ("", *self.sections)}
        for key, value in (*settings.items(), *((name, sections[name]) for name in self.sections)):
            section, _, name = key.rpartition(".")
            sections[section][name] = value
        try:
            return self._root_adapter.validate_python(sections[""])
        except ValidationError as error:
            details = error.errors()[0]
        key = ".".join(name for name in details["loc"] if isinstance(name, str))
        with error_context(_get_origin(settings.get(key))):
            raise JetrayError(self._format_error(key, details))

    def validate_values(
        self, settings: Mapping[str, Any], keys: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """Return the parsed values of `keys` (default: all), without checks between fields."""
        values = {}
        for key in settings if keys is None else keys:
            try:
                values[key] = self._get_key_adapter(key).validate_python(settings[key])
            except ValidationError as error:
                with error_context(_get_origin(settings[key])):
                    raise JetrayError(self._format_error(key, error.errors()[0])) from None
        return values

    def validate_keys(self, settings: Mapping[str, RawValue]) -> None:
        """Raise `JetrayError`, with a suggestion, for the first key that is not a field."""
        for key, value in settings.items():
            if key not in self.field_types:
                with error_context(value.origin):
                    raise JetrayError(self._format_unknown_key(key))

    @cached_property
    def _root_adapter(self) -> TypeAdapter[Config]:
        return TypeAdapter(self._root_annotation)

    def _register_section(self, section: Any, prefix: str) -> Any:
        """Record the keys of the dataclass `section`, and return the annotation that validates it.

        The text parsers are attached here because some sections are defined in packages that
        cannot import pydantic. A field with a `PlainValidator` parses its own `RawValue`.
        """
        field_types = get_type_hints(section)
        annotations = get_type_hints(section, include_extras=True)
        for name, field_type in field_types.items():
            key = prefix + name
            if is_dataclass(field_type):
                self.sections.append(key)
                annotations[name] = self._register_section(field_type, f"{key}.")
                continue
            if not any(isinstance(item, PlainValidator) for item in get_args(annotations[name])):
                parser = BeforeValidator(partial(parse_value, key, field_type))
                annotations[name] = Annotated[annotations[name], parser]
            self.field_types[key] = field_type
            self._annotations[key] = annotations[name]
        fields = TypedDict(section.__name__, annotations, total=False)  # type: ignore[misc]
        return Annotated[fields, AfterValidator(lambda values: section(**values))]

    def _format_error(self, key: str, details: ErrorDetails) -> str:
        """Return the message for pydantic's error at `key`, which is a field or a section."""
        value = details["input"]
        match details["type"]:
            case "value_error" if key in self.field_types:
                return str(details["ctx"]["error"])
            case "value_error":  # from a `__post_init__`, whose message starts with a field name
                return f"{key}.{details['ctx']['error']}.".removeprefix(".")
            case "greater_than_equal" | "less_than_equal":
                minimum, maximum = _list_bounds(self._annotations[key])
                return f"{key} must be between {minimum:,} and {maximum:,}, not {value}."
            case "too_long":
                limit = details["ctx"]["max_length"]
                return f"{key} has {len(value):,} values, and the limit is {limit:,}."
            case "bool_parsing":
                return f"{key} must be true or false, not '{shorten_text(value)}'."
        return f"{key} is invalid: {details['msg']}."

    def _format_unknown_key(self, key: str) -> str:
        if key in self.sections:
            example = next(name for name in self.field_types if name.startswith(f"{key}."))
            return f"'{key}' is a section; set a key in it, such as {example}."
        valid_keys = [*self.field_types, *sorted(self.sections)]
        field_name = key.rpartition(".")[2]
        same_name_keys = [name for name in valid_keys if name.rpartition(".")[2] == field_name]
        closest_key = find_closest_name(key, same_name_keys or valid_keys, cutoff=0)
        return f"there is no key '{shorten_text(key)}'. Did you mean '{closest_key}'?"


def _get_origin(value: object) -> str | None:
    return value.origin if isinstance(value, RawValue) else None


def _list_bounds(annotation: Any) -> list[float]:
    """Return the `ge` and `le` in `annotation`. Pydantic's error has only the violated one."""
    if isinstance(annotation, FieldInfo):
        constraints = annotation.metadata
        return [getattr(c, name) for name in ("ge", "le") for c in constraints if hasattr(c, name)]
    return [bound for argument in get_args(annotation) for bound in _list_bounds(argument)]
