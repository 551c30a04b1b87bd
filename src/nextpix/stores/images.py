"""Which arrays are measured images, the only ones that a wildcard may make lossy."""

import re
from collections.abc import Iterable

from nextpix.stores import image_values
from nextpix.stores.conventions import SERIES_FILES, Variable, packing

_NAMING_GEOMETRY = ("coordinates", "bounds", "climatology", "cell_measures")
_DECLARING = {"flag_values", "flag_masks", "flag_meanings", "image-label", "_CoordinateAxisType"}
_STANDARD_NAME = re.compile(
    r"(grid_)?(latitude|longitude)|projection_._.*coordinate|cell_(area|thickness)|region|.*_(mask|flag|type)"
    r"|(land|sea)_area_fraction|land_cover.*"
)
_COORDINATE_UNITS = re.compile(r"degrees?_?(north|east|N|E)$|\w+ since ", re.IGNORECASE)

# These match a name's words, in lower case and with one space between them.
_COORDINATES = (
    r"^((nav|grid|geo|cell|pixel) )?(x|geo|g|t|u|v)?(lat|latitude|lon|long|longitude)s?"
    r"( ?([uvtmc]|d|rho|psi|bnds|bounds|vertices|corners?|cent(er|re)s?|grid))?$"
    r"|^g (lat|lon)$|^(glam|gphi)[tuvf]$"
    r"|\b(coords?|coordinates?|vertices|pixel offsets?|(polar|azimuthal|solid) angle)$"
    r"|^(xx|yy|zz|areacell[ao]|cell area)$"
)
_MAP = r"((field|frame|map|image|img|ref)s?)"
_CALIBRATION = (
    rf"\b((master)?(flat|dark|gain)s?({_MAP}|current)?(?! (matter|corrected|subtracted))"
    r"|calib|calibration|pedestals?|lut|lookup|(bad|hot|dead) ?pixels?|bpm|prnu|dsnu|psf)\b"
    r"|^((data|master|pixel|detector) )?(bias|white|offset|efficiency|correction|distortion|background|bkg"
    rf"|response|sensitivity|shading|vignetting|illum|illumination|(read|readout) ?noise)s? ?{_MAP}?$"
)
_CALIBRATION_DESCRIBED = re.compile(
    r"^((detector|pixel|per pixel|master|mean|average) )?(flat ?field|dark ?(current|frame)|gain|pedestal)"
    r"(?! (corrected|subtracted))|\bcalibration( (map|table|factors?))?$"
)
_IN_AN_INSTRUMENT = re.compile(r"(^|/)instrument/\w+/(?!\w*(data|image|frame|count|raw))", re.I)
_MASKS = r"(label|mask|segmentation)s?$|^(masks?|labels?)\b(?! free)|^(lsm|xland|sftlf|sftof)$"
_POSITIONS = (
    r"\b((sample|stage|scan|motor|pos|position|grid)s? [xyz]|[xyz] (pos|position|grid)|positions)$"
    r"|^(q ?[xyzr]?|two theta|tth) (map|array)$|^(q[xyz]|two theta|tth|(scan|obs) time)$"
)
_NAMED = {
    "coordinates": f"{_COORDINATES}|{_POSITIONS}",
    "a calibration": _CALIBRATION,
    "labels or a mask": _MASKS,
}
# These also occur in the names of measurements, as in air_quality, so they count only for whole numbers.
_CODES = (
    r"label(?!l?ed| free)|mask(?!ed)|segmentation|\b(flags?|categor(y|ies|ical)|class(es|ification)|q[ac]"
    r"|bit ?fields?|land ?(cover|use))\b"
)
_CODES_NAMED = re.compile(
    rf"{_CODES}|(flags?|metadata)$"
    r"|\b(dqf?|scl|[ad]?seg(m|map)?|atlas|(a|wm)parc|parcellations?|annotations?|instances?|lulc)\b"
)
# Files and groups are named after samples, as in wild_type or roi_1, so these count only for the array.
_OWN_CODES = re.compile(r"\b(codes?|ids?|class|types?|quality|rois?|status|detector number)\b")
_DESCRIBING = ("long_name", "description", "units")
_FOLDER = re.compile(r"(label|mask|segmentation|annotation|dark|flat|calibration)s?", re.IGNORECASE)


def candidate_images(variables: Iterable[Variable]) -> list[Variable]:
    """Arrays of two or more dimensions that neither their attributes nor their names rule out."""
    variables = list(variables)

    def named_in(*attributes: str) -> set[str]:
        names = (
            name for one in variables for attribute in attributes for name in one.text(attribute).split()
        )
        return {name.rpartition("/")[2] for name in names}

    geometry, ancillary = named_in(*_NAMING_GEOMETRY), named_in("ancillary_variables")
    return [
        variable
        for variable in variables
        if variable.could_be_image
        and not (variable.basename in geometry or _is_declared(variable))
        and not (variable.basename in ancillary and _holds_plain_integers(variable))  # unlike an uncertainty
    ]


def _holds_plain_integers(variable: Variable) -> bool:
    return variable.dtype.kind in "iu" and packing(variable.attributes) == (1, 0)


def _is_declared(variable: Variable) -> bool:
    return bool(
        variable.stay_exact
        or _DECLARING & variable.attributes.keys()
        or "enum" in (variable.dtype.metadata or {})
        or variable.text("CLASS") == "DIMENSION_SCALE"
        or variable.text("axis") in ("X", "Y", "Z", "T")
        or variable.text("long_name").lower() in ("latitude", "longitude")
        or _STANDARD_NAME.fullmatch(variable.text("standard_name"))
        or _COORDINATE_UNITS.match(variable.text("units"))
        or any(re.search(_COORDINATES, _words(path.rpartition("/")[2])) for path in variable.paths)
    )


def doubt_about(image: Variable) -> str | None:
    """Why a candidate may be no measured image after all. This reads a sample of its values."""
    names = [path.rpartition("/")[2] for path in image.paths]
    folders = [folder for path in image.paths for folder in path.split("/")[:-1]]
    if re.match(r"(data|value)s?($|_)|\d+$", image.basename):  # then its group says what it is
        names += image.name.split("/")[-2:-1]
    if image.is_named_by_its_file:
        names.append(image.file_stem)
        folders += image.file.split("/")[-2:-1]
    for what, pattern in _NAMED.items():
        if any(re.search(pattern, _words(name)) for name in names):
            return f"its name suggests {what}"
    if any(map(_FOLDER.fullmatch, folders)):
        return "it lies among labels or calibrations"
    if len(image.shape) == 2 and all(map(_IN_AN_INSTRUMENT.search, image.paths)):
        return "it describes an instrument"
    described = [_words(image.text(attribute)) for attribute in _DESCRIBING]
    if any(map(_CALIBRATION_DESCRIBED.search, described)):
        return "it is described as a calibration"
    if image_values.has_physical_units(image):
        described = []
    if any(re.search(r"\bmasks?$", text) for text in described):
        return "it is described as a mask"
    if image.dtype.kind == "c":
        return None
    sample = image_values.windows_of(image)
    if image_values.could_be_codes(image, sample):
        if any(_CODES_NAMED.search(_words(name)) for name in (*image.paths, *names)):
            return "its name suggests labels or quality bits"
        own = [_words(image.basename), *described]
        if any(re.search(_CODES, text) or _OWN_CODES.search(text) for text in own):
            return "it is described as labels or quality bits"
    if not sample:
        return None
    if (doubt := image_values.doubt_about(image, sample)) or image_values.has_physical_units(image):
        return doubt
    files = image.attributes.get(SERIES_FILES)
    if files and (number := image_values.plane_of_labels(image)) is not None:
        is_known = image.shape[:-2] == (len(files),)
        return f"{files[number] if is_known else 'one of its planes'} looks like labels"
    return "one of its channels looks like labels" if image_values.has_channel_of_labels(image) else None


def _words(name: str) -> str:
    return " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
