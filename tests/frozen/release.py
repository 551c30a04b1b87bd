"""Frozen files stand for what users have stored, so only the release itself may write them."""

import hashlib
import sys
from pathlib import Path

import nextpix

# Later code carries the same version number until the next release, so the sources tell them apart.
SOURCES_OF_0_1_0 = "afc9efafa3aa23652719fd673459b7518b8c71478781b6478f98c3c3d4e3ba17"


def require_release():
    package = Path(nextpix.__file__).parent
    sources = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(package.rglob("*.py"))))
    if sources.hexdigest() != SOURCES_OF_0_1_0:
        sys.exit(f"{package} is not release 0.1.0; run this with a Python that has commit 52269b3 installed")
