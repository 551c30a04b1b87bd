"""`write FOLDER` on one CPU and `read FOLDER` on another, for the methods that have no frozen chunks yet.

Decoding checks each chunk's checksum, so one differing bit raises an error.
"""

import sys
from pathlib import Path

import nextpix


def write(folder):
    from made_arrays import field, image, labels  # these need packages that a reader may lack

    shape = (3, 256, 300)
    holed = field(shape).astype("f4")
    holed[:, 40:90, 100:] = float("nan")
    arrays = [image(shape, "u1"), image(shape), (field(shape) * 2**22).astype("i4"), holed, labels(shape)]
    folder.mkdir()
    for number, array in enumerate(arrays):
        (folder / f"{number}.bin").write_bytes(nextpix.encode(array, level="fast"))


def read(folder):
    blobs = [path.read_bytes() for path in folder.iterdir()]
    assert blobs and all(nextpix.info(blob)["format"] == 2 for blob in blobs)
    for blob in blobs:
        nextpix.decode(blob)


if __name__ == "__main__":
    {"write": write, "read": read}[sys.argv[1]](Path(sys.argv[2]))
