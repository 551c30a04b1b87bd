"""Dataclasses from JSON that was stored, and so can be anything."""

import dataclasses
import functools
import types
import typing
from typing import Any, TypeVar

from nextpix.errors import CorruptDataError

Stored = TypeVar("Stored")
_hints = functools.cache(typing.get_type_hints)


def checked(kind: type[Stored], content: Any) -> Stored:
    """Keys that the class lacks are ignored, so that a later release can add some."""
    try:
        return _as(kind, content)
    except TypeError:
        raise CorruptDataError(f"a stored {kind.__name__} is damaged: {content!r:.200}") from None


def _as(kind: Any, value: Any) -> Any:
    outer, inner = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any or type(value) is kind:
        return value
    if outer is types.UnionType:  # only ever with None
        return None if value is None else _as(inner[0], value)
    if outer in (list, tuple) and isinstance(value, list):
        return outer(_as(inner[0], item) for item in value)
    if outer is dict and isinstance(value, dict):
        return {name: _as(inner[1], item) for name, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return kind(**{name: _as(hint, value[name]) for name, hint in _hints(kind).items() if name in value})
    raise TypeError


def without_defaults(instance: Any) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return list(map(plain, value))
        return without_defaults(value) if dataclasses.is_dataclass(value) else value

    values = ((field, getattr(instance, field.name)) for field in dataclasses.fields(instance))
    return {field.name: plain(value) for field, value in values if value != field.default}
