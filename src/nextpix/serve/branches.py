"""What clients see: groups, and arrays whose chunks are uncompressed and in C order."""

from __future__ import annotations

import math
import re
from collections.abc import Hashable, Iterable
from typing import Any

import numcodecs
import numpy as np

from nextpix import grid
from nextpix.convert.content.nodes import SideFile
from nextpix.grid import Index, Shape

Documents = dict[str, dict[str, Any]]  # zarr's metadata, by the name of its file


class Branch:
    """A group, an array or a folder."""

    identity: Hashable  # the same by whichever link it was reached
    is_store = True  # a folder of stores is not, and listing it opens none of them

    def documents(self) -> Documents:
        raise NotImplementedError

    def names(self) -> Iterable[str]:
        return ()

    def member(self, name: str) -> Branch | None:
        return None

    def is_branch(self, name: str) -> bool:
        """Of one of its names, without opening the member."""
        return True

    def file(self, name: str) -> SideFile | None:
        """Bytes that are served as they are."""
        return None


class PlainArray(Branch):
    shape: Shape
    chunks: Shape
    dtype: np.dtype  # in the byte order that is served
    fill: Any

    def key_of(self, index: Index) -> str:
        raise NotImplementedError

    def values(self, index: Index) -> np.ndarray | None:
        """Of a chunk, which may stop at the array's edge. None if it was never written."""
        raise NotImplementedError

    @property
    def chunk_bytes(self) -> int:
        """For text, only a guess."""
        return math.prod(self.chunks) * self.dtype.itemsize

    def index_of(self, key: str) -> Index | None:
        index = tuple(map(int, re.findall("[0-9]{1,19}", key))) if self.shape else ()
        counts = grid.counts(self.shape, self.chunks)
        is_inside = len(index) == len(counts) and all(at < n for at, n in zip(index, counts, strict=True))
        return index if is_inside and self.key_of(index) == key else None

    def chunk(self, index: Index) -> memoryview | None:
        values = self.values(index)
        if values is None:
            return None
        if values.shape != self.chunks:
            whole = (
                np.zeros(self.chunks, self.dtype)
                if self.fill is None
                else np.full(self.chunks, self.fill, self.dtype)
            )
            whole[grid.whole(values.shape)] = values
            values = whole
        if self.dtype.kind in "OT":
            codec = numcodecs.VLenUTF8() if self.dtype.kind == "T" else numcodecs.VLenBytes()
            return memoryview(codec.encode(values.astype(object).ravel()))
        return np.ascontiguousarray(values, self.dtype).reshape(-1).view("u1").data


def group_documents(zarr_format: int, attrs: dict[str, Any]) -> Documents:
    if zarr_format == 2:
        return {".zgroup": {"zarr_format": 2}, ".zattrs": attrs}
    return {"zarr.json": {"zarr_format": 3, "node_type": "group", "attributes": attrs}}


def is_group(documents: Documents) -> bool:
    return ".zgroup" in documents or documents.get("zarr.json", {}).get("node_type") == "group"


def attributes_in(documents: Documents) -> dict[str, Any]:
    return documents.get(".zattrs") or documents.get("zarr.json", {}).get("attributes") or {}
