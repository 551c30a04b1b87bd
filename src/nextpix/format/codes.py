"""The numbers that a chunk stores for names. A number is never given to anything else."""

from nextpix.format.fields import unknown

FORMATS = (1, 2)
LARGEST_TOP = (1 << 24) - 1

# In the header.
DTYPE_CODES = {"b1": 0, "u1": 1, "i1": 2, "u2": 3, "i2": 4, "u4": 5, "i4": 6, "u8": 7, "i8": 8}
DTYPE_CODES |= {"f2": 9, "f4": 10, "f8": 11, "c8": 12, "c16": 13, "f16": 14, "c32": 15}
LEVEL_CODES = {"fast": 0, "default": 1, "max": 2}
LOSS_CODES = {
    "abs_error": 1,
    "rel_error": 2,
    "rms_error": 3,
    "bottleneck": 4,
    "noise_error": 5,
}  # 0: lossless
ROLE_CODES = {"intensity": 0, "category": 1, "sweep": 2, "autoencoder": 3}

# The first byte of the body: a form, and flags.
RAW, ZSTANDARD, PREDICTED, TRANSFORMED, SHUFFLED = 0, 1, 2, 3, 5
FORM_BITS, CROPPED, REPEATED, CUT = 3, 4, 8, 16

# How a stacking's planes are arranged, from format 2 on.
ARRANGEMENT_CODES = {"mosaic": 0, "ycbcr": 1, "ycbcr, blue first": 2, "mirror": 3}

# The first byte of a segment's values. Predictor 3 would be taken for the first byte of a stacking.
PREDICTOR_CODES = {"intensity": 0, "category": 1, "sweep": 2}
NUMBERING_SHIFT, SCALE_SHIFT, HAS_EXCEPTIONS = 2, 4, 0x80
SAME, LINEAR, TABLE, SPLIT = 0, 1, 2, 3  # numberings
WHOLE, BITS, LATTICE, LOGARITHMIC, GRID, PLANE_RANKS, NOISE_LATTICE = 0, 1, 2, 3, 4, 5, 6  # scales
LATER_NUMBERING = 7  # in place of a scale: the next byte has the scale, and one of these above it
CHANNEL_TABLES, DIFFERENCES = 4, 5
PLACES, MAP, REPEATED_MAP = 0, 1, 2  # forms of exceptions

# The first byte of a payload, from format 2 on. All but the network name a module of `predictors`.
METHOD_CODES = {"network": 0, "rows": 1, "edges": 2, "events": 3, "glyphs": 4}


def name_of(code: int, codes: dict[str, int], what: str) -> str:
    for name, own in codes.items():
        if own == code:
            return name
    raise unknown(f"{what} {code}")
