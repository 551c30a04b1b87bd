"""A plain decoder of the sweep predictor, written from docs/format/sweep.md."""

import itertools
import struct

import numpy as np
from reference.entropy import Decoder


def decode(payload, shape, top, model, gaps=None):
    params, tensors = model.params, model.tensors
    origin, step = 0.0, 1.0
    if params["components"]:
        if payload[0]:
            origin, step = struct.unpack("<dd", payload[1:17])
        payload = payload[1 + payload[0] :]
    lowest, _, spread = tensors["units"]
    first, pitch = (origin - lowest) / spread, step / spread

    coder, planes, n = Decoder(payload), np.zeros(shape, np.int32), len(tensors["order"])
    strides = (1, params["height"], params["width"])
    corners = list(
        itertools.product(*(range(0, size, stride) for size, stride in zip(shape, strides, strict=True)))
    )
    for start in range(0, len(corners), 64):
        batch = [
            (corner, tensors["b"].copy(), np.zeros(tensors["means"].size, np.int64))
            for corner in corners[start : start + 64]
        ]
        for k, ((z, y, x), state, history) in itertools.product(range(n), batch):
            row, column = divmod(int(tensors["order"][k]), params["width"])
            place = (z, y + row, x + column)
            if place[1] >= shape[1] or place[2] >= shape[2] or (gaps is not None and gaps[place]):
                continue
            window = history[tensors["neighbours"][k]]
            sums = state.clip(0, 2**33) @ tensors["V"][k] + 256 * (window @ tensors["R"][k])
            out = sums.astype(float) * tensors["output_scale"][k] + tensors["output_bias"][k]
            if params["components"]:
                level = _mixture_level(coder, out, tensors["normal_cdf"], first, pitch, top)
            else:
                level = _decide(coder, 1 / (1 + _exp(-out[0])))
            planes[place] = level
            for f, (low, high, gain) in enumerate(tensors["views"].astype(float)):
                seen = (_clamp(first + pitch * level, low, high) - float(tensors["means"][f, k])) * gain
                history[f * n + k] = int(_clamp(seen, -32767, 32767))
            state += history[k] * tensors["U"][k].astype(np.int64)
    return planes


def _clamp(x, low, high):
    return min(x, high) if x > low else low


def _exp(x):
    s = _clamp(x, -16, 16) / 256
    p = 1 + s + s * s / 2
    for _ in range(8):
        p = p * p
    return p


def _decide(coder, q):
    return int(coder.bit(int(_clamp(q * 65536 + 0.5, 1, 65535))))


def _mixture_level(coder, out, cdf, first, pitch, top):
    logits, means, log_precisions = out.reshape(3, -1)
    e = np.array([_exp(logit - logits.max()) for logit in logits])
    weights = e / e.cumsum()[-1]

    def mass(split):
        edge, m = first + pitch * (split - 0.5), 0.0
        for weight, mean, log_precision in zip(weights, means, log_precisions, strict=True):
            place = (_clamp((edge - mean) * _exp(log_precision), -6, 6) + 6) * 64
            i = min(int(place), 767)
            m = m + weight * (cdf[i] + (place - i) * (cdf[i + 1] - cdf[i]))
        return m + 2**-20 * split / (top + 1)

    low, high, below, through, split = 0, top, 0.0, 1 + 2**-20, 1
    while low < high:
        m = mass(split)
        with np.errstate(all="ignore"):
            share = (through - m) / (through - below)
        if _decide(coder, share):
            low, below = split, m
        else:
            high, through = split - 1, m
        split = (low + high + 1) // 2
    return low
