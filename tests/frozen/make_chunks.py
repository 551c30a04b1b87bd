"""Freezes those cases that have no chunk yet: `PYTHONPATH=tests python tests/frozen/make_chunks.py`.

It runs only on release 0.1.0, and never changes a chunk that exists.
"""

import json

from frozen.chunk_files import LARGE, SMALL, expected_in, fingerprint, header_of
from frozen.release import require_release

import nextpix

LARGEST_SMALL = 2500  # samples; the reference decoder reads all the small chunks


def write_new(path, content):
    with open(path, "xb") as file:
        file.write(content)


def freeze(folder, name, array, settings):
    expected, blob = expected_in(folder), nextpix.encode(array, **settings)
    is_lossless, model = settings.keys() <= {"level", "model"}, settings.get("model")
    expected["chunks"][name] = fingerprint(array if is_lossless else nextpix.decode(blob, model=model))
    expected["headers"][name] = header_of(blob)
    write_new(folder / f"{name}.bin", blob)
    if model and not isinstance(model, str):
        write_new(folder / f"{name}.onnx", nextpix.models.to_onnx(model))
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n", encoding="utf-8")
    print(name, len(blob), header_of(blob), flush=True)


def main():
    require_release()
    from frozen import corners, odd_models, real_sizes  # which use the release's own modules

    for name, array, settings in (*real_sizes.cases(), *corners.cases(), *odd_models.cases()):
        if not any(name in expected_in(folder)["chunks"] for folder in (SMALL, LARGE)):
            freeze(SMALL if array.size <= LARGEST_SMALL else LARGE, name, array, settings)


if __name__ == "__main__":
    main()
