"""Frozen files stand for what users have stored, so only the release itself may write them.

`python tests/frozen/release.py` prints the hash of the installed sources.
"""

import hashlib
import sys
from pathlib import Path
from typing import NamedTuple

import nextpix

HERE = Path(__file__).parent


class Release(NamedTuple):
    version: str
    small: Path  # chunks that the reference decoder reads
    large: Path
    stores: Path
    # Later code carries the same version number until the next release, so the sources tell them apart.
    sources: str  # empty until it is released, and until then any code may add to its files

    def __str__(self):
        return self.version


FIRST = Release(
    "0.1.0",
    HERE / "chunks",
    HERE / "large-chunks",
    HERE / "stores-1",
    "afc9efafa3aa23652719fd673459b7518b8c71478781b6478f98c3c3d4e3ba17",
)
SECOND = Release("0.2.0", HERE / "chunks-2", HERE / "large-chunks-2", HERE / "stores-2", "")
RELEASES = FIRST, SECOND


def installed_sources():
    paths = sorted(Path(nextpix.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def installed_release():
    sources = installed_sources()
    for release in RELEASES:
        if release.sources in (sources, ""):
            return release
    sys.exit(f"{Path(nextpix.__file__).parent} is no release; install the one whose files you want to make")


if __name__ == "__main__":
    print(installed_sources())
