"""The geometry of a chunk: its padding, its segments, and how a segment lies as a stack of images."""

from nextpix.planes.colours import has_colour_axis, looks_drawn, pack_colours, unpack_colours
from nextpix.planes.layout import Layout, choose_layout, read_layout
from nextpix.planes.redundancy import find_core, find_repeats
from nextpix.planes.segments import Box, boxes, choose_segment_shape, count_segments

__all__ = [
    "Box",
    "Layout",
    "boxes",
    "choose_layout",
    "choose_segment_shape",
    "count_segments",
    "find_core",
    "find_repeats",
    "has_colour_axis",
    "looks_drawn",
    "pack_colours",
    "read_layout",
    "unpack_colours",
]
