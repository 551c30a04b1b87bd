"""What one command remembers of the stores, since every question costs a round trip."""

import contextlib
import contextvars
import dataclasses
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from nextpix.errors import NextpixError


class StoreError(NextpixError):
    """A request failed. That says nothing of the data, so it is neither damage nor a missing file."""

    def __init__(self, text: str, code: str = "") -> None:
        super().__init__(text)
        self.code = code  # S3's own, such as NoSuchKey


@contextlib.contextmanager
def unless_denied() -> Iterator[None]:
    """For a look at the folders above a location, which may be closed to this user."""
    try:
        yield
    except StoreError as error:
        if error.code != "AccessDenied":
            raise


@dataclass
class StoreSession:
    pinned: dict[str, Any] = field(default_factory=dict)  # by URL, what the command only reads
    recent: dict[Any, Any] = field(default_factory=dict)  # other answers, until anything is written
    outages: list[StoreError] = field(default_factory=list)
    is_in_use: bool = False  # a source or the target is in an object store
    stop: threading.Event = field(default_factory=threading.Event)

    def check(self) -> None:
        """After an outage every request fails, so nothing can be decided by a caller that overlooked it."""
        if self.outages:
            raise StoreError(str(self.outages[0]), self.outages[0].code)


_current: contextvars.ContextVar[StoreSession | None] = contextvars.ContextVar("object_session", default=None)


def current() -> StoreSession:
    """Outside a command nothing is remembered."""
    return _current.get() or StoreSession()


def forget() -> None:
    """Whenever this process or another may have written."""
    current().recent.clear()


@contextlib.contextmanager
def afresh(keeps_pinned: bool = True) -> Iterator[StoreSession]:
    """For a command, or for one of its tasks. An outage is raised at the end, whoever caught it before."""
    outer = current()
    session = dataclasses.replace(outer, pinned=dict(outer.pinned) if keeps_pinned else {}, recent={})
    token = _current.set(session)
    try:
        yield session
    except Exception:
        session.check()
        raise
    finally:
        _current.reset(token)
        outer.recent.clear()
    session.check()
