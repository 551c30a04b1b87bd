"""Settings for many arrays at once, with lossy ones given by name or pattern."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import chain, product
from typing import Any

from nextpix.errors import SettingsError
from nextpix.format.noise import Noise
from nextpix.settings import BOUNDS, NO_NOISE, WRITE_ONCE, Settings, checked
from nextpix.stores.bounds_file import read_bounds
from nextpix.stores.conventions import PYRAMID_LEVEL, Variable, no_data_values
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
class RuleFromFile(Rule):
    """A bounds file gives whole paths, so that the bound of `temp` is not also that of `raw/temp`."""

    is_literal: bool
    keep: tuple[float, ...]

    @property
    def path(self) -> str | None:
        """None for a pattern."""
        return self._text if self.is_literal or not set("*?[") & set(self._text) else None

    def reaches(self, image: Variable) -> bool:
        if self.path is None:
            return super().reaches(image)
        return self.names(image) or self.names_file_of(image)

    def _spellings(self, variable: Variable, with_its_file: bool) -> list[str]:
        own = _whole_paths(variable, in_its_file="/" in self._text)
        return own + self._file_spellings(variable) * (with_its_file or variable.is_alone)

    def _file_spellings(self, variable: Variable) -> list[str]:
        return [variable.file] if super()._file_spellings(variable) else []


@dataclass(frozen=True)
class Request:
    shared: Settings
    rules: tuple[Rule, ...]
    noises: tuple[Rule, ...] = ()

    @classmethod
    def of(cls, **settings: Any) -> Request:
        """Each lossy setting, and `noise`, is one value or a mapping from names and patterns to values.

        `bounds` is the path of a bounds file, which holds for the arrays that those leave open.
        """
        rules = [
            rule for setting in BOUNDS + WRITE_ONCE for rule in _rules(setting, settings.pop(setting, None))
        ]
        noises = _rules("noise", settings.pop("noise", None))
        has_noise, path = bool(noises), settings.pop("bounds", None)
        for name, given, is_literal in () if path is None else read_bounds(path):
            keep = given.pop("keep", ())
            for setting, value in (given or {"abs_error": None}).items():
                rule = RuleFromFile(name, setting, value, is_literal, keep)
                (noises if setting == "noise" else rules).append(rule)
        of_noise = [rule.value for rule in rules if rule.setting == "noise_error"]
        if any(of_noise) and not noises:
            raise SettingsError(NO_NOISE)
        if has_noise and not of_noise:
            raise SettingsError("noise has no effect by itself; also give noise_error, such as 0.5")
        active = tuple(rule for rule in rules if rule.pattern is not None or rule.value)
        return cls(Settings.of(**settings), active, tuple(noises))

    def check_matches(self, variables: Iterable[Variable]) -> None:
        """Refuse a pattern that would do nothing. For a batch, give the arrays of all its files."""
        numeric = [variable for variable in variables if variable.dtype.kind in "biufc"]
        images = candidate_images(numeric)
        could_be_images = set(map(id, images))
        unused = dict.fromkeys((*self.rules, *(rule for rule in self.noises if rule.pattern)))
        for variable in numeric:
            for rule in chain(*self._ranked(variable)):
                may_reach = id(variable) in could_be_images or not rule.value
                if rule in unused and (rule.names(variable) or (may_reach and rule.reaches(variable))):
                    del unused[rule]
        for rule in unused:
            if isinstance(rule, RuleFromFile):
                raise SettingsError(_not_found(rule, numeric, images))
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
        candidates = candidate_images(variables)
        could_be_images, spared, rules = {image.name for image in candidates}, set(), {}
        for variable in variables:
            rules[variable.name], doubt = self._rules_for(variable, variable.name in could_be_images)
            if doubt:
                (say or _warn)(variable, f"stays exact, as {doubt}; to make it lossy, give its exact name")
                spared.add(variable.name)
        images = [image for image in candidates if image.name not in spared]
        images = [image for image in images if not image.attributes.get(PYRAMID_LEVEL)]
        for rule in self.rules:
            if rule.pattern is None and len(images) > 1:
                raise SettingsError(
                    f"there are {len(images)} images ({_listed(images)}), whose units may differ. "
                    f"Say which of them {rule.setting} is for, by name or with a pattern such as '*'."
                )
        return {variable.name: self._settings(variable, rules[variable.name]) for variable in variables}

    def _ranked(self, variable: Variable) -> tuple[list[Rule], list[RuleFromFile]]:
        """The rules and noises that may concern it: those given directly, and then the bounds file's."""
        direct, by_path = self._index
        paths = dict.fromkeys([*_whole_paths(variable, in_its_file=True), variable.file, None])
        return direct, [rule for path in paths for rule in by_path.get(path, ())]

    @cached_property
    def _index(self) -> tuple[list[Rule], dict[str | None, list[RuleFromFile]]]:
        """A bounds file can name thousands of arrays."""
        direct, by_path = list[Rule](), dict[str | None, list[RuleFromFile]]()
        for rule in self.rules + self.noises:
            if isinstance(rule, RuleFromFile):
                by_path.setdefault(rule.path, []).append(rule)
            else:
                direct.append(rule)
        return direct, by_path

    def _rules_for(self, variable: Variable, is_candidate: bool) -> tuple[list[Rule], str | None]:
        """The rules that decide, or else any doubt that kept a wildcard away."""
        doubt = None
        for ranked in self._ranked(variable):
            rules = [rule for rule in ranked if rule.setting != "noise"]
            if named := [rule for rule in rules if rule.names(variable)]:
                return named, None
            reaching = [rule for rule in rules if rule.names_file_of(variable)] or [
                rule for rule in rules if rule.reaches(variable)
            ]
            if not all(rule.value for rule in reaching):
                return reaching, None
            if reaching and is_candidate and not (doubt := doubt or doubt_about(variable)):
                return reaching, None
        return [], doubt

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
        from_file = (rule for rule in self._ranked(variable)[1] if rule.reaches(variable))
        kept = (value for rule in from_file for value in rule.keep)
        return lossy.keeping(*no_data_values(variable.attributes), *kept)

    def _noise_of(self, variable: Variable) -> Noise:
        direct, from_file = self._ranked(variable)
        for rules, applies in product([direct, list[Rule](from_file)], ("names", "names_file_of", "reaches")):
            found = {
                rule.value for rule in rules if rule.setting == "noise" and getattr(rule, applies)(variable)
            }
            if len(found) > 1:
                raise SettingsError(
                    f"several patterns give {variable.name!r} a noise; give it one by its name"
                )
            if found:
                return found.pop()
        raise SettingsError(f"no noise is given for {variable.name!r}. {NO_NOISE}")


def _whole_paths(variable: Variable, in_its_file: bool) -> list[str]:
    own = [variable.name.strip("/"), *variable.links, *variable.new_paths]
    return own + [f"{variable.file}/{name}" for name in own if in_its_file and variable.file]


def _not_found(rule: Rule, numeric: list[Variable], images: list[Variable]) -> str:
    paths = {one.file if one.is_alone else one.name: None for one in numeric}
    wanted = str(rule.pattern)
    close = [
        path
        for path in paths
        if path.lower().endswith(f"/{wanted.lower()}") or path.lower() == wanted.lower()
    ]
    close = close or difflib.get_close_matches(wanted, paths, 1)
    hint = f"Did you mean {close[0]!r}?" if close else f"The images are: {_listed(images)}."
    return f"{wanted!r} in the bounds file matches no array. {hint}"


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
