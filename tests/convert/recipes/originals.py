"""Files to convert, and their way there and back."""

import io

import tifffile
from convert.samples import image
from PIL import Image

from nextpix.convert import convert, info, restore, verify

TAIL = b"a vendor's calibration table"


def there_and_back(source, store="t.zarr", **settings):
    """The verdict and the restored file, which is made while the source is out of reach."""
    store, back = source.with_name(store), source.with_name("back " + source.name)
    report = convert(source, store, level="fast", **settings).files[0]
    assert verify(source, store).ok
    hidden = source.rename(source.with_name("hidden"))
    assert verify(store).ok and restore(store, back).ok and verify(store, back).ok
    hidden.rename(source)
    assert verify(store).files[0].verdict == info(store)[0].verdict == report.verdict
    return report.verdict, back


def write_tiff(path, array, **writing):
    tifffile.imwrite(path, array, **{"photometric": "minisblack"} | writing)
    with open(path, "ab") as file:
        file.write(TAIL)
    return path


def outside_the_strips(path):
    """The file's bytes up to its tail, with the strips and the two tables of them blanked."""
    content = bytearray(path.read_bytes())
    with tifffile.TiffFile(path) as file:
        for page in file.pages:
            page = page.aspage()
            tables = [
                (tag.valueoffset, tag.valuebytecount) for tag in page.tags if tag.code in (273, 279, 324, 325)
            ]
            for start, size in (*tables, *zip(page.dataoffsets, page.databytecounts, strict=True)):
                content[start : start + size] = bytes(size)
    return content[: content.index(TAIL) + len(TAIL)]


class Unseekable(io.RawIOBase):
    def __init__(self, file):
        self.write = file.write


def picture(mode):
    grey = image((70, 75), "u1")
    if mode == "P":
        indexed = Image.fromarray(grey % 16)
        indexed.putpalette(range(48))
        return indexed
    colour = Image.fromarray(image((70, 75, 3), "u1"))
    return {"1": Image.fromarray(grey > 50), "I;16": Image.fromarray(image((70, 75)))}.get(
        mode
    ) or colour.convert(mode)
