"""Seeded arrays of every kind that the encoder tells apart, and checks on what comes back."""

from fractions import Fraction

import numpy as np

import nextpix

INTEGERS = ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8")
FLOATS = ("f2", "f4", "f8")
NUMBERS = (*INTEGERS, *FLOATS, "c8", "c16")


def field(shape, seed=0, noise=0.01):
    """Smooth, of size about 1, with a little noise."""
    rng = np.random.default_rng(seed)
    total = np.zeros(shape)
    for _ in range(4):
        phases = sum(rng.uniform(-0.2, 0.2) * axis for axis in np.indices(shape, sparse=True))
        total += np.sin(phases + rng.uniform(0, 6)) / 2
    return total + noise * rng.standard_normal(shape)


def image(shape=(64, 64), dtype="u2", seed=0):
    return (120 + 50 * field(shape, seed, 0.03)).astype(dtype)


def labels(shape=(64, 64), seed=0):
    regions = np.floor(2 * field(shape, seed, 0)) + 9 * np.floor(field(shape, seed + 1, 0))
    return ((regions.astype(np.int64) + 50) * 7919 % 101).astype(np.uint8)


def drawing(shape=(48, 64), seed=0):
    return np.random.default_rng(seed).integers(0, 256, (101, 3), np.uint8)[labels(shape, seed)]


def extremes(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.min + 1, 0, 1, limits.max - 1, limits.max], dtype)
    limits = np.finfo(dtype)
    ends = [limits.min, limits.max, limits.tiny, limits.smallest_subnormal, -limits.smallest_subnormal]
    values = np.array([*ends, 0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, np.inf], limits.dtype)
    values.view(f"u{values.itemsize}")[-1] += 5  # a signalling NaN with a payload
    return values if dtype.kind == "f" else values.view(dtype)


def random_shape(rng):
    while True:
        shape = tuple(rng.choice([1, 2, 3, 4, 7, 16, 33, 70, 700], rng.integers(0, 5)).tolist())
        if np.prod(shape) <= 12_000:
            return shape


def random_content(rng, shape, dtype):
    """One of many kinds of content, with markers, extremes and padding sprinkled in."""
    dtype, seed = np.dtype(dtype), int(rng.integers(1 << 30))
    if dtype.kind == "c":
        parts = [random_content(rng, shape, f"f{dtype.itemsize // 2}") for _ in range(2)]
        return np.stack(parts, -1).view(dtype)[..., 0]
    smooth = field(shape or (1,), seed, rng.choice([0, 1e-4, 0.03, 1]))
    size = 2.0 ** rng.uniform(-8 if dtype.kind == "f" else 0, min(8 * dtype.itemsize - 3, 60))
    makers = [
        lambda: smooth * size,
        lambda: (smooth + 3) * size / 2,
        lambda: np.exp(4 * smooth) * size / 1000,
        lambda: (
            np.round(smooth * rng.choice([3, 300, 30_000])) * rng.choice([1, 0.1, 1.7, 256])
            + rng.choice([0, 273.15])
        ),
        lambda: np.maximum(smooth, 0) * size,
        lambda: (smooth * size).astype(np.float16),
        lambda: labels(smooth.shape, seed) * np.floor(size / 64 + 1),
        lambda: rng.poisson(rng.choice([0.01, 5]), smooth.shape),
        lambda: (smooth > 0) * size,
        lambda: np.broadcast_to(smooth[:1] * size, smooth.shape),
        lambda: smooth * 20 - 999,
        lambda: (np.round(smooth.T * 200) * rng.uniform(1, 9, len(smooth)) * rng.choice([1e-3, 1])).T,
    ]
    with np.errstate(all="ignore"):
        made = makers[rng.integers(len(makers))]()
        array = (made if dtype.kind == "f" else made.astype(np.int64)).astype(dtype, order="C")
    if dtype.kind == "b":
        return array.reshape(shape)
    if rng.random() < 0.1:
        array = np.frombuffer(rng.bytes(array.nbytes), dtype).reshape(array.shape).copy()
    special = np.concatenate([extremes(dtype), np.array([-9999, -999, -1, -2, 77]).astype(dtype)])
    if rng.random() < 0.4:
        array[field(array.shape, seed + 1) > 0.6] = rng.choice(special)
    if rng.random() < 0.4:
        spots = rng.random(array.shape) < rng.choice([0.001, 0.05])
        array[spots] = rng.choice(special, spots.sum())
    if rng.random() < 0.2:
        array[..., array.shape[-1] * 2 // 3 :] = array[len(array) // 2 :] = rng.choice(special)
    return array.reshape(shape)


def assert_exact(result, original):
    assert (result.shape, result.dtype) == (original.shape, original.dtype)
    assert result.tobytes() == original.tobytes()


def round_trip(array, **settings):
    """The chunk, after checking that it decodes exactly."""
    blob = nextpix.encode(array, **settings)
    assert_exact(nextpix.decode(blob, model=settings.get("model")), array)
    return blob


def assert_within(result, original, abs_error=0, rel_error=0, keep=()):
    """Every promise of a bound. Errors near it are measured in exact arithmetic."""
    assert (result.shape, result.dtype) == (original.shape, original.dtype)
    result, original = (np.ravel(each).astype(each.dtype.newbyteorder("=")) for each in (result, original))
    bits = f"V{original.itemsize}"
    moved = result.view(bits) != original.view(bits)
    result, original = result[moved], original[moved]
    assert np.isfinite(original).all() and np.isfinite(result).all() and original.all()
    for value in (-9999, -999, *keep):
        held = original.dtype.type(value) if original.dtype.kind in "fc" else value
        assert not (original == held).any() and not (result == held).any()
    with np.errstate(all="ignore"):
        wide = original.astype(np.complex128)
        slack = 1e-12 * np.abs(wide) + 1e-300
        clear = np.abs(result - wide) + slack < (abs_error or rel_error * np.abs(wide)) * (1 - 1e-9)
    for new, old in zip(result[~clear].tolist(), original[~clear].tolist(), strict=True):
        real, imag = Fraction(old.real), Fraction(old.imag)
        error = (Fraction(new.real) - real) ** 2 + (Fraction(new.imag) - imag) ** 2
        assert error <= Fraction(abs_error) ** 2 + Fraction(rel_error) ** 2 * (real**2 + imag**2), (old, new)
