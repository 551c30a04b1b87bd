"""Settings for many arrays at once, with lossy ones given by name or pattern."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from nextpix.errors import SettingsError
from nextpix.settings import BOUNDS, WRITE_ONCE, Settings
from nextpix.stores.conventions import Variable, measured_images, no_data_values


@dataclass(frozen=True)
class Rule:
    pattern: str | None  # None: the only image
    setting: str
    value: Any  # None: lossless, for an exception to a wildcard

    def names(self, variable: Variable) -> bool:
        return self.pattern is not None and self.pattern.strip("/") in _spellings(variable)

    def reaches(self, image: Variable) -> bool:
        pattern = "*" if self.pattern is None else self.pattern.strip("/")
        return any(fnmatchcase(name, pattern) for name in _spellings(image))


def _spellings(variable: Variable) -> tuple[str, ...]:
    return variable.name.strip("/"), variable.basename, *variable.links


@dataclass(frozen=True)
class Request:
    shared: Settings
    rules: tuple[Rule, ...]

    @classmethod
    def of(cls, **settings: Any) -> Request:
        """Each lossy setting is a number, or a mapping from names and wildcard patterns to numbers."""
        rules = []
        for setting in BOUNDS + WRITE_ONCE:
            given = settings.pop(setting, None)
            for pattern, value in given.items() if isinstance(given, Mapping) else [(None, given)]:
                if value is not None:
                    checked = getattr(Settings.of(**{setting: value}), setting)
                    rules.append(Rule(None if pattern is None else str(pattern), setting, checked))
        return cls(Settings.of(**settings), tuple(rule for rule in rules if rule.pattern or rule.value))

    def check_matches(self, variables: Iterable[Variable]) -> None:
        """Refuse a pattern that would do nothing. For a batch, give the arrays of all its files."""
        numeric = [variable for variable in variables if variable.dtype.kind in "biufc"]
        images = measured_images(numeric)
        for rule in self.rules:
            if not (any(map(rule.names, numeric)) or any(map(rule.reaches, images))):
                subject = rule.setting if rule.pattern is None else f"{rule.setting} for {rule.pattern!r}"
                raise SettingsError(
                    f"{subject} matches no array. The images are: {_listed(images)}. "
                    "A wildcard does not reach coordinates, labels or 1-D arrays; give those by name."
                )

    def assign(self, variables: Iterable[Variable]) -> dict[str, Settings]:
        """The settings for each array of one source, in the user's units, keeping its no-data values."""
        variables = list(variables)
        images = measured_images(variables)
        for rule in self.rules:
            if rule.pattern is None and len(images) > 1:
                raise SettingsError(
                    f"there are {len(images)} images ({_listed(images)}), whose units may differ. "
                    f"Say which of them {rule.setting} is for, by name or with a pattern such as '*'."
                )
        image_names = {image.name for image in images}
        return {
            variable.name: self._settings(variable, variable.name in image_names) for variable in variables
        }

    def _settings(self, variable: Variable, is_image: bool) -> Settings:
        rules = [rule for rule in self.rules if rule.names(variable)] or [
            rule for rule in self.rules if is_image and rule.reaches(variable)
        ]
        if not rules or variable.dtype.kind not in "iufc" or not all(rule.value for rule in rules):
            return self.shared.lossless()
        kinds = sorted({rule.setting for rule in rules})
        if len(kinds) > 1:
            raise SettingsError(
                f"give {variable.name!r} at most one lossy setting, not {' and '.join(kinds)}"
            )
        strictest = max if kinds == ["bottleneck"] else min
        lossy = replace(self.shared, **{kinds[0]: strictest(rule.value for rule in rules)})
        return lossy.keeping(*no_data_values(variable.attributes))


def _listed(variables: list[Variable], most: int = 8) -> str:
    names = [repr(variable.name) for variable in variables[:most]]
    return ", ".join(names + ["..."] * (len(variables) > most)) or "none"
