"""What a recipe makes of the bytes around a file's samples."""

import io
import itertools

from nextpix.convert import places
from nextpix.convert.formats.format import FileSource
from nextpix.convert.progress import Watch
from nextpix.convert.recipes.making import subtract
from nextpix.convert.recipes.steps import StepWriter

_MOST_SPANS = 256
_PROBES, _PROBE_BYTES = 8, 1 << 17
_TRIAL_FILES, _TRIAL_BYTES = 24, 1 << 26
_MEMBER_BYTES = 70  # the hash, name and status of a file of a series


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


def recipe_of_a_series(series: FileSource) -> int:
    """Headers that are alike cost little, so each further file is taken to add what the first few do."""
    count, paths = len(series.in_series), places.files_of(series.location)
    few = min(count, _TRIAL_FILES, _TRIAL_BYTES // (places.size_of(paths[0]) + 1))

    def packed(files: int) -> int:
        steps = StepWriter(stream := io.BytesIO())
        for _, path, placement in itertools.islice(series.files(), files):
            subtract(path, placement, steps, Watch())
        steps.flush()
        return stream.tell()

    first = packed(min(few, 1))
    return first + (packed(few) - first) * (count - 1) // max(few - 1, 1) + count * _MEMBER_BYTES
