"""The chunk: header, sections, checksums and limits."""

from nextpix.chunk.codec import Buffer, decode, encode, info, predictor_inputs
from nextpix.chunk.header import LARGEST_CHUNK, LARGEST_HEADER, check_array

__all__ = [
    "LARGEST_CHUNK",
    "LARGEST_HEADER",
    "Buffer",
    "check_array",
    "decode",
    "encode",
    "info",
    "predictor_inputs",
]
