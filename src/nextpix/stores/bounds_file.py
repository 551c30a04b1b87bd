"""The bounds file: TOML that gives each array, by its path or a pattern, a table of lossy settings."""

import difflib
import os
import re
import tomllib
from typing import Any, NamedTuple

from nextpix.errors import SettingsError
from nextpix.settings import BOUNDS, checked

_KEYS = (*BOUNDS, "noise", "keep", "literal")
_MOST_CHARACTERS = 1 << 24
_EXAMPLE = 'as in "group/name" = { abs_error = 0.01 }'


class NamedBound(NamedTuple):
    name: str
    setting: dict[str, Any]  # as `Settings.loss`, and then any `keep`; empty for exact
    is_literal: bool = False  # its *, ? and [ are no wildcards


def read_bounds(path: Any) -> list[NamedBound]:
    if not isinstance(path, (str, os.PathLike)):
        raise SettingsError(f"bounds must be the path of a file such as bounds.toml, not {path!r:.80}")
    try:
        with open(path, encoding="utf-8-sig") as file:
            return parse_bounds(file.read(_MOST_CHARACTERS + 1))
    except OSError as error:
        raise SettingsError(f"cannot read the bounds file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"the bounds file {path} is not UTF-8 text; save it as UTF-8") from None
    except SettingsError as error:
        raise SettingsError(f"in the bounds file {path}: {error}") from None


def parse_bounds(text: str) -> list[NamedBound]:
    if len(text) > _MOST_CHARACTERS:
        raise SettingsError(f"it has over {_MOST_CHARACTERS} characters")
    try:
        tables = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise SettingsError(
            f"{error}: {line.strip()!r:.120}. Give each name once, in straight quotes and with forward "
            f"slashes, and numbers with a decimal point, {_EXAMPLE}"
        ) from None
    bounds = []
    for name, table in tables.items():
        try:
            bounds.append(_bound(name, table))
        except SettingsError as error:
            raise SettingsError(f"{name!r}: {error}") from None
    return bounds


def _bound(name: str, table: Any) -> NamedBound:
    if not isinstance(table, dict):
        raise SettingsError(f"give an array's name and then its setting, {_EXAMPLE}")
    for key in (key for key in table if key not in _KEYS):
        close = difflib.get_close_matches(key.lower(), _KEYS, 1, 0.7)
        if isinstance(table[key], dict) and not close:
            raise SettingsError(f"unknown key {key!r}; a name with dots needs quotes, {_EXAMPLE}")
        hint = f"did you mean {close[0]}?" if close else f"the keys are {', '.join(_KEYS)}"
        raise SettingsError(f"unknown key {key!r}; {hint}")
    if not isinstance(is_literal := table.get("literal", False), bool):
        raise SettingsError(f"literal must be true or false, not {is_literal!r}")
    for key, example in (("keep", "[-1e20]"), ("noise", "[2.2, 100, 3.5]")):
        if not isinstance(table.get(key, []), (list, dict)):
            raise SettingsError(f"{key} must be a list, such as {example}, not {table[key]!r}")
    loss = {key: checked(key, value) for key, value in table.items() if key != "literal"}
    kinds = [key for key in BOUNDS if key in loss]
    if len(kinds) > 1:
        raise SettingsError(f"give at most one lossy setting, not {' and '.join(kinds)}")
    if loss.get("noise_error") and "noise" not in loss:
        raise SettingsError("noise_error needs noise = [GAIN, OFFSET, READ], which `nextpix noise` measures")
    if "noise" in loss and "noise_error" not in loss:
        raise SettingsError("noise has no effect by itself; also give noise_error, such as 0.5")
    return NamedBound(name, loss if kinds and loss[kinds[0]] else {}, is_literal)


def line_of(bound: NamedBound) -> str:
    entries = [f"{key} = {_value(value)}" for key, value in bound.setting.items()]
    entries += ["literal = true"] * bound.is_literal
    return f"{quoted(bound.name)} = {{ {', '.join(entries)} }}"


def _value(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_value, value))}]"
    return repr(value).removesuffix(".0")


def quoted(text: str) -> str:
    """As a TOML string of printable characters, which is also safe in a comment."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(one if one.isprintable() else f"\\U{ord(one):08X}" for one in escaped) + '"'
