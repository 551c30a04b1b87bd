"""FITS. Each image HDU is an array; tables and tile-compressed images stay among the other bytes."""

import math
import re
from typing import Any

import numpy as np
from astropy.io import fits

from nextpix.convert.content.image import Image, Size
from nextpix.convert.content.json_values import to_json
from nextpix.convert.content.nodes import Group
from nextpix.convert.formats.plain.file import HEADER, LONGEST_HEADER, PlainFile
from nextpix.errors import CorruptDataError
from nextpix.stores.conventions import SATURATION

_BLOCK = 2880
_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
_LAST_BLOCK = re.compile(rb"(?s)(?:.{80})*?END[ \0]")
# Extensions of Hubble's and Webb's files: distortions of the coordinates, and bits that name exposures.
_EXACT_EXTENSIONS = ("WCSDVARR", "D2IMARR", "CTX", "CON")


def read(file: PlainFile) -> None:
    images, primary, end = [], None, 0
    while primary is None or file.bytes_at(end, min(8, file.size - end)) == b"XTENSION":
        header, start = _header_at(file, end)
        primary = header if primary is None else primary
        lengths = [header[f"NAXIS{number}"] for number in range(header["NAXIS"], 0, -1)]
        size = header.data_size
        if is_groups := header is primary and header.get("GROUPS") is True:
            size = fits.GroupsHDU(header=header, data=fits.DELAYED).size
        if size < 0 or header["BITPIX"] not in _TYPES:
            raise CorruptDataError(f"its header at byte {end} is damaged")
        file.must_reach(start + size)
        end = min(start + size + -size % _BLOCK, file.size)
        if size and (is_groups or header.get("XTENSION", "IMAGE").strip() not in ("IMAGE", "IUEIMAGE")):
            file.leave("tile-compressed images" if header.get("ZIMAGE") else "tables")
        elif size:
            images.append((header, lengths, start))
    if images and images[0][0] is not primary:
        file.source.add(Group("", {HEADER: to_json(_cards(primary))}))
    for header, lengths, start in images:
        _add(file, header, lengths, start, "PRIMARY" * (header is primary and len(images) > 1))


def _header_at(file: PlainFile, start: int) -> tuple[fits.Header, int]:
    """With its end. astropy would read all of a file that lacks the last card."""
    for at in range(start, start + LONGEST_HEADER, _BLOCK):
        if _LAST_BLOCK.match(file.bytes_at(at, _BLOCK)):
            file.handle.seek(start)
            return fits.Header.fromfile(file.handle), file.handle.tell()
    raise CorruptDataError(f"its header at byte {start} is damaged, or has over {LONGEST_HEADER >> 20} MiB")


def _add(file: PlainFile, header: fits.Header, lengths: list[int], offset: int, name: str) -> None:
    cards, dtype = _cards(header), np.dtype(_TYPES[header["BITPIX"]])
    numbers = {key: one for key, one in cards.items() if type(one) in (int, float) and math.isfinite(one)}
    scale, zero, half = numbers.get("BSCALE", 1), numbers.get("BZERO", 0), 1 << 8 * dtype.itemsize - 1
    attrs: dict[str, Any] = {HEADER: cards}
    # This is how FITS says that 16 bits and more are unsigned, and that bytes are signed.
    is_biased = scale == 1 and zero == {"i": half, "u": -half}.get(dtype.kind)
    if is_biased:
        dtype = np.dtype(f">{'u' if dtype.kind == 'i' else 'i'}{dtype.itemsize}")
    elif (scale, zero) != (1, 0):
        attrs |= {"scale_factor": float(scale), "add_offset": float(zero)}
    if dtype.kind != "f" and "BLANK" in numbers:
        attrs["_FillValue"] = int(numbers["BLANK"]) + int(zero) * is_biased
    low, high = numbers.get("DATAMIN", -math.inf), numbers.get("DATAMAX", math.inf)
    limits = {"valid_min": low, "valid_max": high} if low < high else {}
    if "SATURATE" in numbers and scale:
        limits["valid_max"] = min(numbers["SATURATE"], limits.get("valid_max", math.inf))
        level = numbers["SATURATE"] if is_biased else (numbers["SATURATE"] - zero) / scale
        attrs[SATURATION] = level if dtype.kind == "f" else round(level)
    attrs |= {key: float(limit) for key, limit in limits.items() if math.isfinite(limit)}
    attrs |= {"units": cards["BUNIT"]} if "BUNIT" in cards else {}
    kind = " ".join(str(cards.get(key, "")) for key in ("IMAGETYP", "OBSTYPE", "FRAMETYP")).lower()
    if found := re.search(r"dark|flat|bias|zero", kind):  # a lossy wildcard spares what is described so
        attrs["long_name"] = f"{found[0]} calibration"
    names = [*"xyz", *(f"axis{number}" for number in range(4, len(lengths) + 1))][: len(lengths)]
    sizes = {
        axis: Size(abs(step), str(cards.get(f"CUNIT{number}", "")))
        for number, axis in enumerate(names, 1)
        if (step := _step(numbers, number))
    }
    image = Image(sizes=sizes, name=str(cards.get("EXTNAME", name)))
    axes = dict(zip(reversed(names), lengths, strict=True))
    array = file.add_image(axes, dtype, offset, image, attrs, is_biased=is_biased)
    array.holds_flags = image.name.upper() in _EXACT_EXTENSIONS


def _step(numbers: dict[str, Any], axis: int) -> float:
    """The length of the axis' column in the linear part of the world coordinates."""

    def column(matrix: str) -> dict[int, float]:
        return {row: numbers[key] for row in range(1, 10) if (key := f"{matrix}{row}_{axis}") in numbers}

    rotated = ({axis: 1} | column("PC")).items()
    scaled = [value * numbers.get(f"CDELT{row}", 0) for row, value in rotated]
    return float(np.linalg.norm(list(column("CD").values()) or scaled))


def _cards(header: fits.Header) -> dict[str, Any]:
    cards: dict[str, Any] = {}
    for card in header.cards:
        try:
            value = None if card.value is fits.card.UNDEFINED else card.value
        except fits.VerifyError:
            continue
        if card.keyword in ("COMMENT", "HISTORY"):
            cards.setdefault(card.keyword, []).append(value)
        elif card.keyword:
            cards.setdefault(card.keyword, value)
    return cards
