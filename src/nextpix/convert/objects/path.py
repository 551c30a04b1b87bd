"""A target in an object store, with as much of `pathlib.Path` as the converter uses.

It is no `os.PathLike`, so that nothing can take it for a folder called `s3:`.
"""

from __future__ import annotations

import posixpath
from dataclasses import dataclass
from pathlib import PurePosixPath

from nextpix.convert.objects import listing
from nextpix.convert.objects.urls import bucket_and_key


@dataclass(frozen=True)
class ObjectPath:
    url: str  # without a last slash

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> ObjectPath:
        return self if name in ("", ".") else ObjectPath(f"{self.url}/{name}")

    @property
    def name(self) -> str:
        """A bucket has none, like the root of a disk."""
        return posixpath.basename(bucket_and_key(self.url)[1])

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> ObjectPath:
        return ObjectPath(self.url.rpartition("/")[0]) if self.name else self

    @property
    def parents(self) -> list[ObjectPath]:
        return [self.parent, *self.parent.parents] if self.name else []

    def with_name(self, name: str) -> ObjectPath:
        return self.parent / name

    def exists(self) -> bool:
        return listing.find(self.url) is not None

    def is_dir(self) -> bool:
        return isinstance(listing.find(self.url), dict)

    def is_file(self) -> bool:
        return isinstance(found := listing.find(self.url), listing.StoredObject) and not found.is_odd

    def is_symlink(self) -> bool:
        return False
