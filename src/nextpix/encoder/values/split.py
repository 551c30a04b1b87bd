"""Where to split keys: the knee and the number of raw bits that make a sample cheapest."""

import numpy as np

from nextpix.encoder.sampling import scattered
from nextpix.format.codes import LARGEST_TOP
from nextpix.format.values.split import Split

_SAMPLE = 1024
_BITS_OF_NOISE = 5  # kept in the coarse part, in the quietest places


def choose_split(keys: np.ndarray, gaps: np.ndarray | None, per_binade: int | None, linear: bool) -> Split:
    """`keys` hold a regular sample's key under the gaps. The coarse part spans at most `LARGEST_TOP`."""
    ends = np.array([keys.min(), keys.max()])
    patches = _patches(keys, gaps)
    if per_binade is None:
        return _priced(Split(1, 0, 0), patches, ends, 62)[1]
    most_dropped = (per_binade & -per_binade).bit_length() - 1
    binades = np.sort((patches[0] ^ patches[0] >> 63) // per_binade)
    highest = min(int((ends ^ ends >> 63).max()) // per_binade, 2047)
    knees = {highest}
    if not linear:
        knees |= {min(int(binades[len(binades) * share // 100]), highest) for share in (1, 30, 70, 98)}
    return min(_priced(Split(per_binade, knee, 0), patches, ends, most_dropped) for knee in knees)[1]


def _patches(keys: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
    """(4, n): samples, and their neighbours to the west, north and north-west."""
    width = keys.shape[-1] if keys.shape[-2] > 1 else 2
    places = (scattered(keys.size, _SAMPLE) - np.array([[0], [1], [width], [width + 1]])) % keys.size
    if gaps is not None:
        clear = ~gaps.reshape(-1)[places].any(0)
        places = places[:, clear] if clear.any() else places
    return np.ascontiguousarray(keys.reshape(-1)[places])


def _priced(split: Split, patches: np.ndarray, ends: np.ndarray, most_dropped: int) -> tuple[float, Split]:
    """Bits a sample, roughly, and the split with its raw bits settled."""
    here, west, north, corner = split.coarse(patches).astype(np.float64)
    surprises = np.log2(
        1 + np.minimum(np.abs(here - west - north + corner), np.abs(here - (west + north) / 2))
    )
    below_knee = np.maximum(split.knee - (patches[0] ^ patches[0] >> 63) // split.per_binade, 0)
    quiet = np.partition(surprises, len(surprises) // 8)[len(surprises) // 8]
    wanted = dropped = min(max(int(quiet) - _BITS_OF_NOISE, 0), most_dropped)
    while True:
        lowest, highest = split._replace(dropped=dropped).coarse(ends).tolist()
        excess = (highest - lowest).bit_length() - LARGEST_TOP.bit_length()
        if excess <= 0:
            break
        if dropped == most_dropped:
            return np.inf, split
        dropped = min(dropped + excess, most_dropped)
    bits = np.maximum(surprises, dropped if dropped > wanted else 0) + np.minimum(below_knee, 64)
    return float(bits.mean()), split._replace(dropped=dropped)
