"""Parts that are imported only when a call needs them, and so on any thread."""

import functools
import threading
from importlib import import_module
from typing import Any

from nextpix.runtime.forks import delays_forks

_importing = threading.RLock()


@functools.cache
@delays_forks
def on_demand(name: str) -> Any:
    """One thread at a time: Python fails with a deadlock if one begins at a package and another inside it."""
    with _importing:
        return import_module(f"nextpix.{name}")
