"""What a recipe makes of the bytes around a file's samples."""

import itertools

from nextpix.convert import places
from nextpix.convert.formats.format import FileSource

_MOST_SPANS = 256
_PROBES, _PROBE_BYTES = 8, 1 << 17


def packed_share(source: FileSource) -> float:
    """Of their size, by a trial on some of those of its first file."""
    from numcodecs import zstd

    _, location, placement = next(source.files())
    spans = list(itertools.islice(placement.spans(), _MOST_SPANS))
    starts = [0, *(span.offset + span.size for span in spans)]
    ends = [*(span.offset for span in spans), places.size_of(location)][:_MOST_SPANS]
    gaps = [range(start, end) for start, end in zip(starts, ends, strict=False)]
    thinning = -(-sum(map(len, gaps)) // (_PROBES * _PROBE_BYTES)) or 1
    parts = []
    with places.open_binary(location) as file:
        for gap in gaps:
            for start in gap[:: _PROBE_BYTES * thinning]:
                file.seek(start)
                parts.append(file.read(min(_PROBE_BYTES, -(-(gap.stop - start) // thinning))))
    content = b"".join(parts)
    return min(len(zstd.compress(content, 9)) / len(content), 1) if content else 1
