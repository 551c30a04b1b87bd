"""`rms_error` and `bottleneck`: the autoencoder, and beside it the samples that must not move."""

import math
from dataclasses import replace

import numpy as np

from nextpix.encoder import autoencoder
from nextpix.encoder.autoencoder.samples import ends_of, rms_of
from nextpix.encoder.bounded import PART_OF_COMPLEX, Rounded, limits_of, round_chunk
from nextpix.encoder.draft import Coded, finish_draft, join
from nextpix.encoder.levels import autoencoder_for
from nextpix.encoder.reductions import crop
from nextpix.encoder.sampling import either
from nextpix.encoder.segments import encode_boxes, segment_shape
from nextpix.encoder.values.exceptions import draft_exceptions
from nextpix.format.body import real_view
from nextpix.format.codes import TRANSFORMED
from nextpix.format.stacking import Stacking
from nextpix.format.values.points import find_no_data
from nextpix.format.values.words import as_words
from nextpix.grid import Region, whole
from nextpix.settings import Settings

_SEARCH_STEPS = 7
_MOST_ZEROS = 0.25  # of the samples


class Transformable:
    """A chunk without its padding, which does not count towards the error."""

    def __init__(self, samples: np.ndarray, settings: Settings) -> None:
        self.samples = samples
        self.flags, self.fields, self.core = crop(samples, 1 if settings.rms_error else samples.size // 8 + 1)
        self.values = real_view(self.core)
        self.box = whole(self.core.shape)
        self.keep = settings.keep
        self.limits = limits_of(self.core, settings)
        self._special = either(None, self._no_data_in(self.values) | self.limits.find_exact(self.values))
        self.exact = self._special
        if settings.rms_error:
            self.exact = either(self.exact, self.values == 0)
            settings = replace(settings, rms_error=settings.rms_error * self._room_from_zeros())
        if samples.dtype.kind == "c":
            settings = replace(
                settings, rms_error=settings.rms_error and settings.rms_error * PART_OF_COMPLEX
            )
        self.settings = settings

    def _room_from_zeros(self) -> float:
        """Zeros count in the mean, with no error. Only so many do, or a sparse signal would bear it all."""
        special, exact = (
            0 if mask is None else np.count_nonzero(mask) for mask in (self._special, self.exact)
        )
        share = min((exact - special) / max(self.values.size - special, 1), _MOST_ZEROS)
        return (1 - 0.999 * share) ** -0.5

    def _no_data_in(self, values: np.ndarray) -> np.ndarray:
        found = find_no_data(values, self.keep)
        return found.any(-1, keepdims=True).repeat(2, -1) if self.samples.dtype.kind == "c" else found

    @property
    def can_move(self) -> bool:
        return self.core.size > 1 and (self.exact is None or not self.exact.all())

    def transform(self) -> tuple[Coded, np.ndarray] | None:
        """The body and the samples that it decodes to. None if the autoencoder cannot meet the target."""
        model = autoencoder_for(self.settings)
        result = autoencoder.encode(self.values, self.settings, self.exact, model)
        if result is None:
            return None
        payload, reconstruction = result
        exact = either(self.exact, self._no_data_in(reconstruction))  # nothing may turn into a kept value
        if exact is not None:
            np.copyto(as_words(reconstruction), as_words(self.values), where=exact)
        exact = either(exact, self.limits.hold(self.values, reconstruction))
        steps = segment_shape(self.core, self.settings)
        cut, exceptions = encode_boxes(
            self.values, steps, lambda box: self._encode_exceptions(reconstruction, exact, box)
        )
        start = bytes([TRANSFORMED | self.flags | cut]) + self.fields
        coded = join([start, Coded([payload], frozenset([model])).as_section(), exceptions])
        return coded, self._padded(reconstruction)

    def _encode_exceptions(self, values: np.ndarray, exact: np.ndarray | None, box: Region) -> Coded:
        if exact is None or not exact[box].any():
            return Coded([])
        draft = draft_exceptions(Stacking().stack(values[box]), Stacking().stack(exact[box]))
        return finish_draft([*draft, b""], self.settings)

    def _padded(self, values: np.ndarray) -> np.ndarray:
        core = values.reshape(-1).view(self.samples.dtype).reshape(self.core.shape)
        if not self.flags:
            return core
        samples = self.samples.copy()
        samples[self.box] = core
        return samples

    def round_evenly(self) -> Rounded | None:
        """The coarsest lattice that meets `rms_error`. It wins on labels, sparse counts and small errors."""
        target = self.settings.rms_error
        if not target:
            return None
        core = np.ascontiguousarray(self.core)
        limits = self.limits.within(*ends_of(self.values, self._special))
        best, fits, fails, bound = None, 0.0, math.inf, math.sqrt(3) * target
        for _ in range(_SEARCH_STEPS):
            rounded = round_chunk(core, Settings(abs_error=min(bound, 1e300), keep=self.keep), limits)
            error = rms_of(self.values, real_view(rounded.samples), self.exact) if rounded else 0
            if error <= target:
                best, fits = rounded, bound
                if error > 0.99 * target:
                    break
            else:
                fails = bound
            bound *= 0.995 * (target / error if 2 * error > target else 2)
            if not fits < bound < fails:
                bound = (fits + fails) / 2
        return best and Rounded(self._padded(real_view(best.samples)), best.scale)
