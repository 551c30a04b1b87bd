"""Records each stream's ideal length, for `model.bits`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Ledger:
    def __init__(self) -> None:
        self.ideal_bits: dict[bytes, float] = {}

    def slack_in(self, blob: bytes) -> float:
        """Bits that the streams in `blob` take beyond their ideal length. Discarded trials do not count."""
        # A stream of a few bytes could also match by chance, so it keeps its real length.
        streams = [(stream, bits) for stream, bits in self.ideal_bits.items() if len(stream) >= 4]
        return sum(blob.count(stream) * (8 * len(stream) - bits) for stream, bits in streams)


open_ledger: ContextVar[Ledger | None] = ContextVar("open_ledger", default=None)


@contextmanager
def ledger() -> Iterator[Ledger]:
    opened = Ledger()
    token = open_ledger.set(opened)
    try:
        yield opened
    finally:
        open_ledger.reset(token)
