"""MRC, MRCS and CCP4 maps."""

import struct
from typing import Any

import numpy as np
from mrcfile import utils
from mrcfile.dtypes import HEADER_DTYPE

from nextpix.convert.content.image import Image, Size
from nextpix.convert.formats.plain.file import HEADER, PlainFile, significant
from nextpix.convert.formats.plain.mrc_header import byte_order

_COMPLEX_INTEGERS, _RGB, _NIBBLES = 3, 16, 101  # modes that mrcfile lacks
_IMOD_STAMP = 1146047817


def read(file: PlainFile) -> None:
    start = file.bytes_at(0, HEADER_DTYPE.itemsize)
    order: Any = byte_order(start) or "<"
    header: Any = np.frombuffer(start, HEADER_DTYPE.newbyteorder(order)).reshape(()).view(np.recarray)
    mode, numbers = int(header.mode), [int(header[name]) for name in ("maps", "mapr", "mapc")]
    names = ["xyz"[number - 1] for number in numbers] if sorted(numbers) == [1, 2, 3] else list("zyx")
    shape = tuple(int(header[name]) for name in ("nz", "ny", "nx"))
    if header.mz > 0 and header.nz % header.mz == 0:  # or else it is no stack of whole volumes
        shape = utils.data_shape_from_header(header)
    axes = dict(zip(["volume", *names][-len(shape) :], shape, strict=True))
    axes |= {_COMPLEX_INTEGERS: {"part": 2}, _RGB: {"s": 3}}.get(mode, {})
    sizes = {
        axis: Size(float(str(header.cella[axis] / np.float32(header["m" + axis]))), "Å")
        for axis in axes.keys() & {*"xyz"}
        if header["m" + axis] > 0
    }
    stamp, flags = struct.unpack_from(order + "2i", start, 152)
    is_unsigned = not flags & 1 if stamp == _IMOD_STAMP else header.dmax > 127 >= header.dmin >= 0
    own = {_COMPLEX_INTEGERS: "i2", _RGB: "u1", _NIBBLES: "u1"} | ({0: "u1"} if is_unsigned else {})
    dtype = np.dtype(own.get(mode) or utils.dtype_from_mode(mode)).newbyteorder(order)
    layout = {"row": shape[-1], "bits": 4, "is_low_first": True} if mode == _NIBBLES else {}
    offset = len(start) + max(int(header.nsymbt), 0)
    image = Image(sizes=sizes, samples="rgb" * (mode == _RGB))
    attrs = {HEADER: _fields(header)} | significant(layout.get("bits"), dtype)
    array = file.add_image(axes, dtype, offset, image, attrs, **layout)
    size = array.nbytes // 2 if mode == _NIBBLES else array.nbytes
    file.must_end_near(offset + size, size)
    # Before 2014 bytes were signed or not as the writer liked, so rounding might cross the wrong end.
    is_settled = stamp == _IMOD_STAMP or header.nversion >= 20140 or header.dmax > header.dmin
    array.holds_flags = mode == 0 and not is_settled


def _fields(header: Any) -> dict[str, Any]:
    fields = {name: header[name] for name in HEADER_DTYPE.names if not name.startswith("extra")}
    return fields | {"label": [label.decode("latin-1").rstrip() for label in header.label if label.strip()]}
