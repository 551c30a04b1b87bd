"""What a model of each role must hold. A module here has `GRAPH` and `check(model)`.

Kernels index with a model's numbers unchecked, so `check` must refuse whatever could lead them astray.
"""
