"""Chooses the intensity predictor's strips and weights, and drives its walk."""

import numpy as np

from nextpix.encoder.intensity.direct_fit import fit_direct_path
from nextpix.format.entropy import coder as rans
from nextpix.format.entropy import mixture
from nextpix.format.models import Model
from nextpix.format.predictors.intensity import bytes_of_gaps, walk_blocks
from nextpix.format.predictors.intensity.fronts import TALLEST_STRIP
from nextpix.format.predictors.intensity.preamble import Preamble
from nextpix.runtime.buffers import for_kernels
from nextpix.runtime.simd import LANES


def encode(planes: np.ndarray, top: int, model: Model, gaps: np.ndarray | None = None) -> bytes:
    """Samples under `gaps` are not coded."""
    planes, gap_bytes, preamble = prepare(planes, model, gaps)
    coder = rans.new_encoder(planes.size + LANES, 64 * planes.size)
    walk_blocks(coder, planes, gap_bytes, top, model, preamble)
    return preamble.to_bytes() + rans.finish(coder, mixture.ways_for(planes.size))


def prepare(
    planes: np.ndarray, model: Model, gaps: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, Preamble]:
    planes, gap_bytes = for_kernels(planes, np.int32), bytes_of_gaps(gaps)
    return planes, gap_bytes, fit_direct_path(planes, gap_bytes, model, _strip_rows(planes.shape, model))


def _strip_rows(shape: tuple[int, ...], model: Model) -> int:
    """Short strips make fronts wider and so onnxruntime's calls fewer, but each top row costs bytes."""
    planes, rows, columns = shape
    wanted = model.params["front_pixels"]
    strip_rows = min(rows, TALLEST_STRIP)
    while strip_rows >= max(2 * model.params["least_strip_rows"], 4) or strip_rows > 4 * columns + 32:
        fronts = columns + 2 * strip_rows + 5 * planes
        if planes * rows * columns >= wanted * fronts or 8 * strip_rows < fronts:
            break
        strip_rows = -(-strip_rows // 4) * 2  # even, so that all strips agree on the phases
    return strip_rows
