"""Folders of planes to convert, and checks of their archives."""

import os
import shutil

import tifffile
import zarr
from convert.samples import image
from convert.trees import description

from nextpix.convert import restore, verify

STACK = image((12, 64, 72))
FAST = {"level": "fast", "jobs": 1}
STORE = "img_1-12.zarr"


def planes(folder, numbers=range(1, 13), name="img_{}.tif", stack=STACK, **writing):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        path = folder / name.format(number)
        plane = stack[(number - 1) % len(stack)]
        tifffile.imwrite(path, plane, datetime=f"2020:01:01 00:00:{number % 60:02}", **writing)
        path.chmod(0o644 if number % 5 else 0o640)
        os.utime(path, ns=(0, 10**18 + number))
    return folder


def stores_in(folder):
    return {path.name: zarr.open(path, mode="r").shape for path in folder.glob("*.zarr")}


def comes_back(tree, archive):
    """Also checks the archive in each way."""
    back = archive.with_name("back")
    shutil.rmtree(back, ignore_errors=True)
    assert verify(tree, archive, jobs=1).ok and verify(archive, jobs=1).ok
    assert restore(archive, back, jobs=1).ok and verify(archive, back, jobs=1).ok
    return description(back) == description(tree)


def ome_set(folder, layout):
    """Two channels of three planes. Each file holds one plane of both."""
    folder.mkdir()
    data = "".join(
        f'<TiffData FirstZ="{z}" FirstC="{c}" IFD="{c}" PlaneCount="1">'
        f'<UUID FileName="{name}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z, name in enumerate(("top", "a&amp;b", "bottom"))
        for c in range(2)
    )
    whole = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="72" '
        'SizeY="64" SizeZ="3" SizeC="2" SizeT="1" PhysicalSizeX="0.5"><Channel ID="Channel:0" Name="DAPI"/>'
        f'<Channel ID="Channel:1" Name="GFP"/>{data}</Pixels></Image>'
    )
    start = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:'
    )
    master = {"master": "top.ome.tif", "companion": "x.companion.ome"}.get(layout)
    if layout == "companion":
        (folder / master).write_text(f'{start}9">{whole}</OME>')
    for z, name in enumerate(("top.ome.tif", "a&b.ome.tif", "bottom.ome.tif")):
        xml = whole if master in (None, name) else f'<BinaryOnly MetadataFile="{master}" UUID="urn:uuid:9"/>'
        writing = {"description": f'{start}{z}">{xml}</OME>', "metadata": None, "byteorder": "<><"[z]}
        tifffile.imwrite(folder / name, STACK[z:6:3], photometric="minisblack", **writing)
    return folder
