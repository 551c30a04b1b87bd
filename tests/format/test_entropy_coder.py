import numpy as np
import pytest

from nextpix.format.entropy import coder
from nextpix.runtime.jit import kernel


@kernel
def walk(stream, chances, bits, numbers):
    for k in range(len(bits)):
        bits[k] = coder.code_bit(stream, chances[k], bits[k])
    for k in range(len(numbers)):
        numbers[k] = coder.code_gamma(stream, numbers[k])


def encoded(chances, bits, numbers):
    encoder = coder.new_encoder(len(bits), 61 * len(numbers))
    walk(encoder, chances, bits, numbers)
    return coder.finish(encoder)


@pytest.mark.parametrize("count", [0, 1, 2, 30, 50, 70, 100, 130, 50_000])
def test_values_come_back_at_their_ideal_length(count):
    random = np.random.default_rng(count)
    chances = random.choice([1, 9, 3000, 32768, 60000, 65535], count)
    bits = (random.integers(65536, size=count) < chances).astype(np.int64)
    numbers = random.integers(2**30, size=count // 10) >> random.integers(31, size=count // 10)
    stream = encoded(chances, bits, numbers)

    decoded_bits, decoded_numbers = np.zeros_like(bits), np.zeros_like(numbers)
    walk(coder.new_decoder(stream), chances, decoded_bits, decoded_numbers)
    assert np.array_equal(decoded_bits, bits)
    assert np.array_equal(decoded_numbers, numbers)
    ideal = -np.log2(np.where(bits, chances, 65536 - chances) / 65536).sum()
    ideal += (2 * np.floor(np.log2(numbers + 1)) + 1).sum()
    assert len(stream) <= ideal / 8 + 7
