"""`rms_error` and `bottleneck`: the autoencoder, and beside it the samples that must not move."""

import math
from dataclasses import replace

import numpy as np

from nextpix import autoencoder
from nextpix.chunk import body
from nextpix.chunk.body import real_view
from nextpix.chunk.bounded import PART_OF_COMPLEX, Rounded, limits_of, round_chunk
from nextpix.chunk.header import model_for
from nextpix.chunk.prediction import Coded, Predictors, join, run_plan
from nextpix.planes import Box, Layout
from nextpix.settings import Settings
from nextpix.values import find_no_data
from nextpix.values.exceptions import plan_exceptions, read_exceptions
from nextpix.values.plan import Shape
from nextpix.values.words import as_words, either
from nextpix.varint import Reader

_SEARCH_STEPS = 7


class Transformable:
    """A chunk without its padding, which does not count towards the error."""

    def __init__(self, samples: np.ndarray, settings: Settings) -> None:
        self.samples = samples
        self.flags, self.fields, self.core = body.crop(
            samples, 1 if settings.rms_error else samples.size // 8 + 1
        )
        self.values = real_view(self.core)
        self.box = tuple(map(slice, self.core.shape))
        self.keep = settings.keep
        self.limits = limits_of(self.core, settings)
        self._special = either(None, self._no_data_in(self.values) | self.limits.find_exact(self.values))
        self.exact = self._special
        if (
            settings.rms_error and samples.dtype.kind == "f"
        ):  # dry or empty; among integers it is just a count
            self.exact = either(self.exact, self.values == 0)
        if samples.dtype.kind == "c":
            settings = replace(
                settings, rms_error=settings.rms_error and settings.rms_error * PART_OF_COMPLEX
            )
        self.settings = settings

    def _no_data_in(self, values: np.ndarray) -> np.ndarray:
        found = find_no_data(values, self.keep)
        return found.any(-1, keepdims=True).repeat(2, -1) if self.samples.dtype.kind == "c" else found

    @property
    def can_move(self) -> bool:
        return self.core.size > 1 and (self.exact is None or not self.exact.all())

    def transform(self) -> tuple[Coded, np.ndarray] | None:
        """The body and the samples that it decodes to. None if the autoencoder cannot meet the target."""
        model = model_for("autoencoder", self.settings)
        result = autoencoder.encode(self.values, self.settings, self.exact, model)
        if result is None:
            return None
        payload, reconstruction = result
        exact = either(self.exact, self._no_data_in(reconstruction))  # nothing may turn into a kept value
        if exact is not None:
            np.copyto(as_words(reconstruction), as_words(self.values), where=exact)
        exact = either(exact, self.limits.hold(self.values, reconstruction))
        steps = body.segment_shape(self.core, self.settings)
        cut, exceptions = body.encode_boxes(
            self.values, steps, lambda box: self._encode_exceptions(reconstruction, exact, box)
        )
        start = bytes([body.TRANSFORMED | self.flags | cut]) + self.fields
        coded = join([start, Coded([payload], frozenset([model])).as_section(), exceptions])
        return coded, self._padded(reconstruction)

    def _encode_exceptions(self, values: np.ndarray, exact: np.ndarray | None, box: Box) -> Coded:
        if exact is None or not exact[box].any():
            return Coded([])
        plan = plan_exceptions(Layout().stack(values[box]), Layout().stack(exact[box]))
        return run_plan([*plan, b""], self.settings)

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
        limits = self.limits.within(*autoencoder.ends_of(self.values, self._special))
        best, fits, fails, bound = None, 0.0, math.inf, math.sqrt(3) * target
        for _ in range(_SEARCH_STEPS):
            rounded = round_chunk(core, Settings(abs_error=min(bound, 1e300), keep=self.keep), limits)
            error = autoencoder.rms_of(self.values, real_view(rounded.samples), self.exact) if rounded else 0
            if error <= target:
                best, fits = rounded, bound
                if error > 0.99 * target:
                    break
            else:
                fails = bound
            bound *= 0.995 * target / max(error, target / 2)
            if not fits < bound < fails:
                bound = (fits + fails) / 2
        return best and Rounded(self._padded(real_view(best.samples)), best.scale)


def decode_transformed(
    reader: Reader, flags: int, shape: Shape, dtype: np.dtype, predictors: Predictors
) -> np.ndarray:
    """Of the core."""
    like = real_view(np.empty((), dtype))
    payload = reader.section()
    boxes = body.read_boxes(reader, flags, shape + like.shape)
    values = autoencoder.decode(payload, shape + like.shape, like.dtype, predictors.model("autoencoder"))
    for box, stored in boxes:
        if stored:
            stack = Layout().stack(values[box])
            read_exceptions(Reader(stored), stack.shape, like.dtype, predictors.predict).put_into(stack)
            values[box] = stack.reshape(values[box].shape)
    return values.reshape(-1).view(dtype).reshape(shape)
