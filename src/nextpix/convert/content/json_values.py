"""Any attribute value as strict JSON. docs/convert-stores.md lists the mapping."""

import base64
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from nextpix.convert.content.nodes import Reference, is_long_double


def to_json(value: Any, losses: set[str] | None = None) -> Any:
    """Adds to `losses` each way in which the result says less than `value`."""
    losses = set() if losses is None else losses
    if isinstance(value, str):
        return _from_bytes(value.encode("utf-8", "surrogateescape"), losses)
    if isinstance(value, bytes):
        return _from_bytes(value, losses)
    if isinstance(value, (np.ndarray, np.generic)):
        return _from_numpy(np.asarray(value), losses)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        if math.isfinite(value):
            return value
        losses.add("NaN and infinities become text")
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, complex):
        return [to_json(value.real, losses), to_json(value.imag, losses)]
    if isinstance(value, Mapping):
        return {str(name): to_json(item, losses) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [to_json(item, losses) for item in value]
    if isinstance(value, Reference):
        losses.add("references become paths")
        path = None if value.path is None else to_json("/" + value.path, losses)
        return {"path": path, "selection": to_json(value.selection)} if value.selection else path
    if type(value).__name__ == "Empty":
        losses.add("an empty value becomes null")
        return None
    return str(value)


def _from_bytes(value: bytes, losses: set[str]) -> Any:
    try:
        return value.decode()
    except UnicodeDecodeError:
        losses.add("bytes that are not UTF-8 become base64")
        return {"base64": base64.b64encode(value).decode()}


def _from_numpy(value: np.ndarray, losses: set[str]) -> Any:
    dtype = value.dtype
    is_long = is_long_double(dtype)
    if dtype.kind not in "bOSUT" and (dtype.name not in ("int64", "float64") or dtype.metadata):
        losses.add("JSON has no such type")
    if value.ndim and (dtype.names or is_long or dtype.kind in "mM"):
        return [_from_numpy(np.asarray(item), losses) for item in value]
    if dtype.names:
        return {name: to_json(value[name][()], losses) for name in dtype.names}
    if is_long or dtype.kind in "mM":
        return str(value[()])
    return to_json(value.tolist(), losses)
