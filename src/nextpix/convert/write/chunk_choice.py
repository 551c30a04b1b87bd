"""The chunks and shards that an array gets."""

import math

from nextpix import grid
from nextpix.convert.content.arrangement import arrangements
from nextpix.convert.content.blocks import block_shape
from nextpix.convert.content.nodes import Array
from nextpix.convert.content.view import View
from nextpix.convert.formats.format import FileSource, StoreFormat
from nextpix.convert.formats.plain import PLAIN_FORMATS
from nextpix.convert.options import Options
from nextpix.errors import SettingsError
from nextpix.grid import Shape
from nextpix.stores.chunk_shape import choose_chunks, image_axes

_USUAL_SHARD_BYTES = 128 << 20
# In samples. A chunk of the least size is about 5% larger than its share of a frame, and 4 times as slow.
_LEAST_KEPT, _MOST_KEPT = 1 << 12, 1 << 23
_SERIES_CHUNK, _FEWEST_PLANES, _ENOUGH_PLANES = 1 << 22, 8, 64


def chunks_and_shards(array: Array, view: View, options: Options) -> tuple[Shape, Shape | None]:
    shape = array.shape
    asked = _asked(options.shards, array)
    chunks = _chunks(array, view, options, asked)
    if asked:
        if not _divides(chunks, asked):
            raise SettingsError(f"shards {asked} must be whole multiples of the chunks {chunks}")
        return chunks, asked
    if chunks != array.chunks or view.zarr_format is None:  # HDF5 allows none longer than a fixed axis
        limits = array.maxshape or shape
        chunks = tuple(min(length, limit or length) for length, limit in zip(chunks, limits, strict=True))
    if view.zarr_format != 3 or not (options.shards or array.shards):
        return chunks, None
    if array.shards and chunks == array.chunks:
        is_usual = math.prod(array.shards) * array.dtype.itemsize <= _USUAL_SHARD_BYTES
        if is_usual or options.keep_chunks:
            return chunks, array.shards
    whole = tuple(count * length for count, length in zip(grid.counts(shape, chunks), chunks, strict=True))
    # Not by --max-memory: the bytes written must not depend on the machine.
    return chunks, block_shape(whole, chunks, chunks, array.dtype.itemsize, _USUAL_SHARD_BYTES, 1 << 30)


def _asked(lengths: Shape | bool | None, array: Array) -> Shape | None:
    """They are for its own axes, or else for those that it had before a layout."""
    if not isinstance(lengths, tuple):
        return None
    before = (how.of_part(lengths) for how in arrangements(array)[-1:] if len(how.shape) == len(lengths))
    return lengths if len(lengths) == len(array.shape) else next(before, None)


def _chunks(array: Array, view: View, options: Options, shards: Shape | None) -> Shape:
    if asked := _asked(options.chunks, array):
        return asked
    if array.chunks and (options.keep_chunks or (options.restoring and not options.access)):
        return array.chunks
    level = options.request.shared.level
    is_series = isinstance(view.source, FileSource) and view.source.is_a_series(
        view.origins.get(array.path, "")
    )

    def choose(shape: Shape) -> Shape:
        frames = choose_chunks(shape, options.access or "frames", level)
        is_shallow = math.prod(frames[: image_axes(shape).start]) < _FEWEST_PLANES // 2
        wants_depth = is_series or (is_shallow and view.source.format in PLAIN_FORMATS)
        return _across_planes(shape, frames, level) if wants_depth and not options.access else frames

    chunks = choose(shards or array.shape)
    for how in () if shards else arrangements(array)[:1]:
        # A pixel's colours predict each other well, so they stay in one chunk when they become channels.
        if image_axes(how.shape).stop < len(how.shape) and how.of_part(how.shape) == array.shape:
            chunks = how.of_part(choose(how.shape))
    if not options.access and array.chunks:
        if not shards and _fills_gaps(array, chunks):
            return array.grain
        if isinstance(view.source.format, StoreFormat) and _serves_another_access(array, view, chunks):
            chunks = _of_a_size_to_code(array, level)
    return tuple(map(_largest_divisor, shards, chunks)) if shards else chunks


def _across_planes(shape: Shape, frames: Shape, level: str) -> Shape:
    """A chunk's first plane gains nothing from those before it, so a stack gets several in each."""
    first = image_axes(shape).start
    axis = max((axis for axis in range(first) if shape[axis] > 1), default=0)
    most = min(max(_SERIES_CHUNK // math.prod(shape[first:]), _FEWEST_PLANES), _ENOUGH_PLANES)
    depth = -(-shape[axis] // -(-shape[axis] // most))  # in parts of equal length
    if not first or frames[axis] >= depth:
        return frames
    slab = (*(depth if other == axis else 1 for other in range(first)), *shape[first:])
    return choose_chunks(slab, "volume", level, usual=_SERIES_CHUNK // 2)


def _serves_another_access(array: Array, view: View, frames: Shape) -> bool:
    """Whether someone chose tiles, cubes or series in time, which would be slow to read from `frames`."""
    own, image = tuple(map(min, array.grain, array.shape)), image_axes(array.shape)
    if len(own) < 2 or (not view.source.zarr_format and _was_guessed(array)):
        return False
    is_cut = [own[axis] < array.shape[axis] for axis in image]
    is_deep = math.prod(own[: image.start]) > 1
    touched = math.prod(grid.counts(own, frames)) * math.prod(frames)
    return is_cut[-1] or (is_cut[0] and is_deep) or touched > max(4 * math.prod(own), 2 * math.prod(frames))


def _was_guessed(array: Array) -> bool:
    """h5py makes up chunks for a compressed dataset that is given none. A cube is taken to be meant."""
    import h5py

    is_cube = len(array.shape) > 2 and len(set(array.grain[-3:])) == 1
    return not is_cube and array.chunks == h5py.filters.guess_chunk(
        array.shape, array.maxshape, array.dtype.itemsize
    )


def _of_a_size_to_code(array: Array, level: str) -> Shape:
    """Its own chunks, or else parts or whole multiples of them."""
    if math.prod(array.grain) > _MOST_KEPT:
        return choose_chunks(tuple(map(min, array.grain, array.shape)), "volume", level)
    chunks, image = list(array.grain), image_axes(array.shape)
    while math.prod(chunks) < _LEAST_KEPT:
        short = [axis for axis, length in enumerate(array.shape) if chunks[axis] < length]
        if not short:
            break
        chunks[min(reversed(short), key=lambda axis: (axis < image.start, chunks[axis]))] *= 2
    return tuple(chunks)


def _fills_gaps(array: Array, chunks: Shape) -> bool:
    """Whether these chunks would cover much that the source leaves unwritten."""
    stored = array.list_chunks()
    if not stored or array.shards:
        return False
    before = grid.volume(stored, array.grain, array.shape)
    return 8 * grid.volume(array.written(chunks) or (), chunks, array.shape) > 9 * before


def _divides(inner: Shape, outer: Shape) -> bool:
    return not any(length % part for length, part in zip(outer, inner, strict=True))


def _largest_divisor(length: int, most: int) -> int:
    return next(part for part in range(min(most, length), 0, -1) if length % part == 0)
