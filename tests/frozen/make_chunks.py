"""Adds to the frozen chunks those modes that have none yet. It never changes one that exists.

PYTHONPATH=tests python tests/frozen/make_chunks.py
"""

import hashlib
import json
from pathlib import Path

import chunk_modes

import nextpix
from nextpix.models.shipped_names import INDEX

FOLDER = Path(__file__).parent / "chunks"


def main():
    FOLDER.mkdir(exist_ok=True)
    path = FOLDER / "expected.json"
    expected = json.loads(path.read_bytes()) if path.exists() else {"models": {}, "chunks": {}}
    expected["models"] = INDEX | expected["models"]
    for name, (_, blob) in chunk_modes.chunks().items():
        if name not in expected["chunks"]:
            array = nextpix.decode(blob, model=chunk_modes.own_model())
            with open(FOLDER / f"{name}.bin", "xb") as file:
                file.write(blob)
            digest = hashlib.sha256(array.tobytes()).hexdigest()
            expected["chunks"][name] = f"{array.dtype.str} {array.shape} {digest}"
    path.write_text(json.dumps(expected, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
