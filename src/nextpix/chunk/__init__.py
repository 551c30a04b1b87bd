"""The chunk: header, sections, checksums and limits."""

from nextpix.chunk.codec import Buffer, check_array, decode, encode, info

__all__ = ["Buffer", "check_array", "decode", "encode", "info"]
