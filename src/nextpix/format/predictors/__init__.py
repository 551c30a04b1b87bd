"""Predictors turn planes of small whole numbers into bytes. Each package here has:

    encode(planes, top, model, gaps) -> bytes
    decode(payload, shape, top, model, gaps) -> planes

`planes` is a C-ordered array of shape (planes, rows, columns) with values from 0 to `top`. The caller
stores the shape, `top`, the model and the payload's length.
"""
