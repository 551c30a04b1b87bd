"""Settings for many arrays at once, with lossy ones given by name or pattern."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from nextpix.errors import SettingsError
from nextpix.format.noise import Noise
from nextpix.settings import BOUNDS, NO_NOISE, WRITE_ONCE, Settings, checked
from nextpix.stores.conventions import Variable, no_data_values
from nextpix.stores.images import candidate_images, doubt_about

Say = Callable[[Variable, str], None]


@dataclass(frozen=True)
class Rule:
    pattern: str | None  # None: the only image
    setting: str
    value: Any  # None: lossless, for an exception to a wildcard

    def names(self, variable: Variable) -> bool:
        return self.pattern is not None and self._text in self._spellings(variable, with_its_file=False)

    def names_file_of(self, variable: Variable) -> bool:
        return self.pattern is not None and self._text in self._file_spellings(variable)

    def reaches(self, image: Variable) -> bool:
        spellings = self._spellings(image, with_its_file=True)
        return any(name == self._text or fnmatchcase(name, self._text) for name in spellings)

    @property
    def _text(self) -> str:
        return "*" if self.pattern is None else self.pattern.removeprefix("./").strip("/")

    def _spellings(self, variable: Variable, with_its_file: bool) -> list[str]:
        files = self._file_spellings(variable)
        # In OME-Zarr 0 is an image's first level, and must not also mean that of its labels.
        is_level_of_labels = variable.stay_exact and variable.basename.isdecimal()
        own = [
            variable.name.strip("/"),
            *[variable.basename] * (not is_level_of_labels),
            *variable.links,
            *variable.new_paths,
        ]
        inside = [f"{file}/{name}" for file in files for name in own if "/" in self._text]
        return own + inside + (files if with_its_file or variable.is_alone else [])

    def _file_spellings(self, variable: Variable) -> list[str]:
        """`temp*` is not meant for the salinity in temp.nc, so to mean that file takes a dot or a slash."""
        means_a_file = variable.is_named_by_its_file or not self.value or {".", "/"} & set(self._text)
        if not (variable.file and means_a_file):
            return []
        name = variable.file.rpartition("/")[2]
        stem, suffix = variable.file_stem, name.removeprefix(variable.file_stem)
        folders = ("", variable.file.removesuffix(name))
        return [folder + stem + end for folder in folders for end in (suffix, suffix.lower(), "")]


@dataclass(frozen=True)
class Request:
    shared: Settings
    rules: tuple[Rule, ...]
    noises: tuple[Rule, ...] = ()

    @classmethod
    def of(cls, **settings: Any) -> Request:
        """Each lossy setting, and `noise`, is one value or a mapping from names and patterns to values."""
        rules = [
            rule for setting in BOUNDS + WRITE_ONCE for rule in _rules(setting, settings.pop(setting, None))
        ]
        noises = _rules("noise", settings.pop("noise", None))
        of_noise = [rule.value for rule in rules if rule.setting == "noise_error"]
        if any(of_noise) and not noises:
            raise SettingsError(NO_NOISE)
        if noises and not of_noise:
            raise SettingsError("noise has no effect by itself; also give noise_error, such as 0.5")
        active = tuple(rule for rule in rules if rule.pattern or rule.value)
        return cls(Settings.of(**settings), active, tuple(noises))

    def check_matches(self, variables: Iterable[Variable]) -> None:
        """Refuse a pattern that would do nothing. For a batch, give the arrays of all its files."""
        numeric = [variable for variable in variables if variable.dtype.kind in "biufc"]
        images = candidate_images(numeric)
        for rule in (*self.rules, *(rule for rule in self.noises if rule.pattern)):
            if not (
                any(map(rule.names, numeric)) or any(map(rule.reaches, images if rule.value else numeric))
            ):
                subject = rule.setting if rule.pattern is None else f"{rule.setting} for {rule.pattern!r}"
                raise SettingsError(
                    f"{subject} matches no array. The images are: {_listed(images)}. "
                    "A wildcard does not reach coordinates, labels or 1-D arrays; give those by name."
                )

    def assign(self, variables: Iterable[Variable], say: Say | None = None) -> dict[str, Settings]:
        """The settings for each array of one source, in the user's units, keeping its no-data values.

        `say` is told of each array that a wildcard spares out of doubt; without it that is a warning.
        """
        variables = list(variables)
        rules = {
            variable.name: [rule for rule in self.rules if rule.names(variable)] for variable in variables
        }
        images = []
        for image in candidate_images(variables):
            reaching = [rule for rule in self.rules if rule.names_file_of(image)] or [
                rule for rule in self.rules if rule.reaches(image)
            ]
            if rules[image.name]:
                images.append(image)
            elif reaching and all(rule.value for rule in reaching) and (doubt := doubt_about(image)):
                (say or _warn)(image, f"stays exact, as {doubt}; to make it lossy, give its exact name")
            else:
                images.append(image)
                rules[image.name] = reaching
        for rule in self.rules:
            if rule.pattern is None and len(images) > 1:
                raise SettingsError(
                    f"there are {len(images)} images ({_listed(images)}), whose units may differ. "
                    f"Say which of them {rule.setting} is for, by name or with a pattern such as '*'."
                )
        return {variable.name: self._settings(variable, rules[variable.name]) for variable in variables}

    def _settings(self, variable: Variable, rules: list[Rule]) -> Settings:
        if not rules or variable.dtype.kind not in "iufc" or not all(rule.value for rule in rules):
            return self.shared.lossless()
        kinds = sorted({rule.setting for rule in rules})
        if len(kinds) > 1:
            raise SettingsError(
                f"give {variable.name!r} at most one lossy setting, not {' and '.join(kinds)}"
            )
        strictest = max if kinds == ["bottleneck"] else min
        lossy = replace(self.shared, **{kinds[0]: strictest(rule.value for rule in rules)})
        if lossy.noise_error:
            lossy = replace(lossy, noise=self._noise_of(variable))
        return lossy.keeping(*no_data_values(variable.attributes))

    def _noise_of(self, variable: Variable) -> Noise:
        for applies in (Rule.names, Rule.names_file_of, Rule.reaches):
            found = {rule.value for rule in self.noises if applies(rule, variable)}
            if len(found) > 1:
                raise SettingsError(
                    f"several patterns give {variable.name!r} a noise; give it one by its name"
                )
            if found:
                return found.pop()
        raise SettingsError(f"no noise is given for {variable.name!r}. {NO_NOISE}")


def _rules(setting: str, given: Any) -> list[Rule]:
    is_one = not isinstance(given, Mapping) or (setting == "noise" and given.keys() == set(Noise._fields))
    return [
        Rule(None if pattern is None else str(pattern), setting, checked(setting, value) or None)
        for pattern, value in ([(None, given)] if is_one else given.items())
        if value is not None
    ]


def _warn(variable: Variable, text: str) -> None:
    warnings.warn(f"{variable.name!r} {text}", stacklevel=4)


def _listed(variables: list[Variable], most: int = 8) -> str:
    names = [repr(variable.name) for variable in variables[:most]]
    return ", ".join(names + ["..."] * (len(variables) > most)) or "none"
