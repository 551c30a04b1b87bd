"""A numbering with a table for each channel, where a channel is an index along any one axis."""

from typing import NamedTuple

import numpy as np

from nextpix.format.fields import Reader, damaged, read_number, varint
from nextpix.format.values.lists import read_list, read_steps, write_list, write_steps
from nextpix.format.values.words import wrapping_sum
from nextpix.runtime.buffers import read_only
from nextpix.runtime.jit import int64, kernel
from nextpix.runtime.simd import get, put


class ChannelTables(NamedTuple):
    stride: int  # samples in a row that belong to one channel
    lengths: np.ndarray  # of each channel's table
    starts: np.ndarray  # the index of its first entry
    entries: np.ndarray  # the tables, one behind the other

    def to_bytes(self) -> bytes:
        """Even steps cost next to nothing, since each is stored as its change from the one before."""
        firsts = self.lengths.cumsum() - self.lengths
        steps = np.diff(self.entries, prepend=0)
        steps[firsts] = 0
        bends = np.delete(np.diff(steps, prepend=0), firsts)
        lists = write_list(self.lengths), write_list(self.starts), write_steps(self.entries[firsts])
        return b"".join([varint(self.stride, len(self.lengths)), *lists, write_list(bends)])

    def keys(self, planes: np.ndarray) -> np.ndarray:
        keys = np.empty(planes.shape, np.int64)
        _look_up(*self, self.lengths.cumsum() - self.lengths, read_only(planes, np.int32), keys.reshape(-1))
        return keys


def read_channel_tables(reader: Reader, size: int) -> ChannelTables:
    stride = read_number(reader, 1, size, "stride of channels")
    count = read_number(reader, 1, size // stride, "count of channels")
    lengths, starts, firsts = read_list(reader, count), read_list(reader, count), read_steps(reader, count)
    if lengths.min() < 1 or starts.min() < 0 or max(lengths.max(), starts.max(), lengths.sum()) > size:
        raise damaged("its channels' tables do not fit its shape")
    entries = np.empty(int(lengths.sum()), np.int64)
    _unbend(lengths, firsts, read_list(reader, len(entries) - count), entries)
    return ChannelTables(stride, lengths, starts, entries)


@kernel
def _unbend(lengths: np.ndarray, firsts: np.ndarray, bends: np.ndarray, entries: np.ndarray) -> None:
    at = 0
    for channel in range(len(lengths)):
        entries[at], step = firsts[channel], 0
        for later in range(at + 1, at + lengths[channel]):
            step = wrapping_sum(step, bends[later - channel - 1], 1)
            entries[later] = wrapping_sum(entries[later - 1], step, 1)
        at += lengths[channel]


@kernel
def _look_up(
    stride: int,
    lengths: np.ndarray,
    starts: np.ndarray,
    entries: np.ndarray,
    firsts: np.ndarray,
    indices: np.ndarray,
    keys: np.ndarray,
) -> None:
    channel = 0
    for start in range(0, len(keys), stride):
        for at in range(start, min(start + stride, len(keys))):
            entry = min(max(int64(get(indices, at)) - get(starts, channel), 0), get(lengths, channel) - 1)
            put(keys, at, get(entries, get(firsts, channel) + entry))
        channel = channel + 1 if channel + 1 < len(lengths) else 0
