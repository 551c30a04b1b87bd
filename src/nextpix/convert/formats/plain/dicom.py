"""DICOM. A header holds a patient's data, so no message may quote one, and nor may pydicom's."""

import contextlib
import logging
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue

from nextpix.convert.content.image import Image, Size
from nextpix.convert.formats.format import NoSamplesError, Slot
from nextpix.convert.formats.plain.file import HEADER, PlainFile, abridged
from nextpix.errors import CorruptDataError, NextpixError
from nextpix.stores.conventions import SATURATION

_LONGEST_VALUE = 1 << 16  # bytes; a longer one is not read, and only the recipe has it
_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_UNCOMPRESSED = (None, uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian)
_UNDEFINED_LENGTH = 0xFFFFFFFF
_COMPRESSED = "its samples are compressed already"


def read(file: PlainFile) -> None:
    # pydicom would inflate all of it into memory.
    if uid.DeflatedExplicitVRLittleEndian.encode() in file.bytes_at(0, min(file.size, 1024)):
        raise NoSamplesError(_COMPRESSED)
    with _discreetly():
        file.handle.seek(0)
        dataset = pydicom.dcmread(file.handle, defer_size=_LONGEST_VALUE, force=True)
        keyword = next((one for one in _PIXELS if one in dataset), None)
        if keyword is None:
            is_image = "Image Storage" in uid.UID(dataset.file_meta.get("MediaStorageSOPClassUID") or "").name
            if is_image or any(_ends_beyond(one, file.size) for one in _elements(dataset)):
                raise CorruptDataError("it is cut short, or lacks its pixel data")
            raise NoSamplesError("it holds no pixel data")
        pixels: Any = dataset.get_item(keyword, keep_deferred=True)
        if (
            dataset.file_meta.get("TransferSyntaxUID") not in _UNCOMPRESSED
            or pixels.length == _UNDEFINED_LENGTH
        ):
            raise NoSamplesError(_COMPRESSED)
        _add_image(file, _header(dataset), pixels, is_float=keyword != "PixelData")


@contextlib.contextmanager
def _discreetly() -> Iterator[None]:
    def nothing(record: logging.LogRecord) -> bool:
        return False

    pydicom.config.logger.addFilter(nothing)
    try:
        yield
    except (NextpixError, MemoryError):
        raise
    except Exception as error:
        raise CorruptDataError(f"its header is damaged or cut short ({type(error).__name__})") from None
    finally:
        pydicom.config.logger.removeFilter(nothing)


def _elements(dataset: pydicom.Dataset) -> list[Any]:
    """Unparsed, where pydicom has left them so."""
    return list(dataset.values())


def _ends_beyond(element: Any, size: int) -> bool:
    return (
        isinstance(element, RawDataElement) and size < element.value_tell + element.length < _UNDEFINED_LENGTH
    )


def _header(dataset: pydicom.Dataset) -> dict[str, Any]:
    """Public elements by their keywords, but for binary ones, and any that cannot be parsed."""
    header = {}
    for raw in _elements(dataset):
        is_unread = isinstance(raw, RawDataElement) and raw.length > _LONGEST_VALUE
        if raw.tag.is_private or is_unread:
            continue
        with contextlib.suppress(Exception):
            element = dataset[raw.tag]
            if element.keyword and not element.is_empty and not isinstance(element.value, bytes):
                header[element.keyword] = _plain(element.value)
    return header


def _plain(value: Any) -> Any:
    if isinstance(value, pydicom.Dataset):
        return _header(value)
    if isinstance(value, (list, MultiValue, pydicom.Sequence)):
        return list(map(_plain, value))
    return next((kind(value) for kind in (int, float) if isinstance(value, kind)), str(value))


def _add_image(file: PlainFile, header: dict[str, Any], pixels: RawDataElement, is_float: bool) -> None:
    bits, colours = header["BitsAllocated"], header.get("PhotometricInterpretation", "")
    frames, steps = _frames(header)
    axes = shown = frames | {"y": header["Rows"], "x": header["Columns"]}
    if colours == "YBR_FULL_422":  # two pixels share their colour
        axes = shown = frames | {"y": axes["y"], "pair": axes["x"] // 2, "part": 4}
    elif (samples := header.get("SamplesPerPixel", 1)) > 1:
        shown = axes | {"s": samples}
        axes = frames | {"s": samples} | axes if header.get("PlanarConfiguration") else shown
    is_swapped = bits < 16 and not pixels.is_little_endian and pixels.VR == "OW"
    if is_swapped or not (bits in (8, 16, 32, 64) or (bits == 1 and "s" not in axes and axes["x"] % 8 == 0)):
        raise NoSamplesError("its samples are packed in a way that nextpix does not code")
    kind = "f" if is_float else "i" if header.get("PixelRepresentation") and bits > 1 else "u"
    dtype = np.dtype(f"{'<' if pixels.is_little_endian else '>'}{kind}{max(bits // 8, 1)}")
    size = math.prod(axes.values()) * bits // 8
    file.must_reach(pixels.value_tell + pixels.length)
    if not size <= pixels.length < max(2 * size, size + 2):
        raise CorruptDataError(f"it has {pixels.length} bytes of pixel data, and its header needs {size}")
    measures = _in_a_group(header, "PixelMeasuresSequence") | header
    spacing = _numbers(measures, "PixelSpacing", 2) or _numbers(measures, "ImagerPixelSpacing", 2)
    image = Image(
        axes=list(shown),
        sizes=steps | {axis: Size(step, "mm") for axis, step in zip("yx", spacing, strict=False)},
        samples="rgb" * (colours == "RGB"),
        is_labels=header.get("Modality") == "SEG" and header.get("SegmentationType") != "FRACTIONAL",
    )
    sequences = {name: one for name, one in header.items() if name.endswith("Sequence")}
    brief = {name: one for name, one in header.items() if name not in sequences} | abridged(sequences, size)
    layout: dict[str, Any] = {"row": axes["x"], "bits": 1, "is_low_first": True} if bits == 1 else {}
    attrs = {HEADER: brief} | _special_values(header, dtype)
    array = file.add_image(axes, dtype, pixels.value_tell, image, attrs, **layout)
    is_shifted = header.get("HighBit", 0) >= header.get("BitsStored", bits)  # other data lies in its low bits
    array.holds_flags = bits == 1 or colours == "PALETTE COLOR" or is_shifted
    file.source.slot = _slot(header)


def _frames(header: dict[str, Any]) -> tuple[dict[str, int], dict[str, Size]]:
    """The axis of its frames, if it has several, and the step along that."""
    if (count := int(next(iter(_numbers(header, "NumberOfFrames", 1)), 1))) <= 1:
        return {}, {}
    if period := _numbers(header, "FrameTime", 1):
        return {"t": count}, {"t": Size(period[0], "ms")}
    steps = {abs(round(float(step), 4)) for step in np.diff(_numbers(header, "GridFrameOffsetVector", count))}
    measures = _in_a_group(header, "PixelMeasuresSequence") | header
    if len(steps := steps or set(_numbers(measures, "SpacingBetweenSlices", 1))) == 1:
        return {"z": count}, {"z": Size(abs(steps.pop()), "mm")}
    return {"frame": count}, {}


def _in_a_group(header: dict[str, Any], name: str) -> dict[str, Any]:
    """What an enhanced image says of all its frames."""
    return header.get("SharedFunctionalGroupsSequence", [{}])[0].get(name, [{}])[0]


def _numbers(header: dict[str, Any], keyword: str, count: int) -> list[float]:
    """None unless it has just that many, all finite."""
    values: Any = value if isinstance(value := header.get(keyword), list) else [value]
    are_sound = all(isinstance(one, (int, float)) and math.isfinite(one) for one in values)
    return values if are_sound and len(values) == count else []


def _special_values(header: dict[str, Any], dtype: np.dtype) -> dict[str, Any]:
    """Attributes by which loss keeps padding and saturation, and stays within the bits in use."""
    prefix = {"f4": "Float", "f8": "DoubleFloat"}.get(dtype.str[1:], "")
    ends = [
        end for name in ("Value", "RangeLimit") for end in _numbers(header, f"{prefix}PixelPadding{name}", 1)
    ]
    low, high = -math.inf, math.inf
    if not prefix:
        ends = np.array(ends, np.int64).astype(dtype).tolist()  # writers mistake its sign
        if 0 < (bits := header.get("BitsStored", 0)) < 8 * dtype.itemsize:
            low, high = (0, 2**bits - 1) if dtype.kind == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    top = {SATURATION: high} if math.isfinite(high) else {}
    if len(set(ends)) > 1:  # a range of padding, which lies at the dark end
        step = 0 if prefix else 1
        if header.get("PhotometricInterpretation") == "MONOCHROME1":
            high = min(high, min(ends) - step)
        else:
            low = max(low, max(ends) + step)
    limits = {name: end for name, end in (("valid_min", low), ("valid_max", high)) if math.isfinite(end)}
    return limits | top | ({"nodata": ends if len(ends) > 1 else ends[0]} if ends else {})


def _slot(header: dict[str, Any]) -> Slot | None:
    if "SeriesInstanceUID" not in header:
        return None
    cosines = _numbers(header, "ImageOrientationPatient", 6) or [1, 0, 0, 0, 1, 0]
    place = _numbers(header, "ImagePositionPatient", 3)
    depths = (
        [float(np.cross(cosines[:3], cosines[3:]) @ place)] if place else _numbers(header, "SliceLocation", 1)
    )
    (depth, *_), (number, *_) = [*depths, 0.0], [*_numbers(header, "InstanceNumber", 1), 0]
    own = {
        name: next(iter(_numbers(header, name, 1)), usual)
        for name, usual in (("RescaleSlope", 1.0), ("RescaleIntercept", 0.0))
    }
    # A localiser shares its series with slices that lie another way.
    series = f"{header['SeriesInstanceUID']} {[round(100 * cosine) for cosine in cosines]}"
    return Slot(series, (round(depth, 4), number), own, place)
