"""The autoencoder of overlapping blocks: its scaling, its step and its segments."""

import numpy as np

from nextpix.format.autoencoder import segments
from nextpix.format.autoencoder.pyramid import decode_pyramid
from nextpix.format.autoencoder.scaling import Scaling
from nextpix.format.fields import Reader, damaged
from nextpix.format.models import Model
from nextpix.runtime.threads import parallel_map

STEP_UNIT = 1 / 64
LEAST_STEP, GREATEST_STEP = 4, 1 << 20


def decode(reader: Reader, shape: tuple[int, ...], dtype: np.dtype, model: Model) -> np.ndarray:
    scaling, step = Scaling.read(reader, dtype), reader.varint() * STEP_UNIT
    if not LEAST_STEP <= step <= GREATEST_STEP:
        raise damaged("the autoencoder's step is impossible")
    result = np.empty(shape, dtype)
    view = segments.arranged(result)
    boxes = [view[box] for box in segments.boxes(view.shape)]
    payloads = [*(reader.section() for _ in boxes[1:]), reader.rest()]

    def decode_box(number: int) -> None:
        box = boxes[number]
        scaling.write(decode_pyramid(payloads[number], model, segments.plane_shape(box), step), box)

    parallel_map(decode_box, range(len(boxes)))
    return result
