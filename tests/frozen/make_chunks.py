"""Freezes those cases that have no chunk yet: `PYTHONPATH=tests python tests/frozen/make_chunks.py`.

It runs only on release 0.1.0, and never changes a chunk that exists.
"""

import json

from frozen import real_sizes
from frozen.chunk_files import LARGE, expected_in, fingerprint, header_of
from frozen.release import require_release

import nextpix


def freeze(folder, cases):
    for name, array, settings in cases:
        expected = expected_in(folder)
        if name in expected["chunks"]:
            continue
        blob = nextpix.encode(array, **settings)
        is_lossless = settings.keys() <= {"level", "model"}
        expected["chunks"][name] = fingerprint(array if is_lossless else nextpix.decode(blob))
        expected["headers"][name] = header_of(blob)
        with open(folder / f"{name}.bin", "xb") as file:
            file.write(blob)
        (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n", encoding="utf-8")
        print(name, len(blob), header_of(blob), flush=True)


if __name__ == "__main__":
    require_release()
    freeze(LARGE, real_sizes.cases())
