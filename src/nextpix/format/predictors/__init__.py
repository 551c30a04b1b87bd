"""Predictors turn planes of small whole numbers into bytes. Each package here has

    decode(payload, shape, top, model, gaps) -> planes

and, unless it involves choices and so lies in `encoder`, `encode(planes, top, model, gaps) -> bytes`.
A method with no network takes no `model`. `planes` is a C-ordered array of shape (planes, rows, columns)
with values from 0 to `top`. The caller stores the shape, `top`, the model and the payload's length.
"""
