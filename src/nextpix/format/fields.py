"""The fields of stored bytes. A varint has seven bits a byte, lowest first."""

from nextpix.errors import CorruptDataError

_LONGEST = 10  # bytes, enough for 64 bits and a sign


def varint(*numbers: int) -> bytes:
    out = bytearray()
    for number in numbers:
        while number >= 0x80:
            out.append(number & 0x7F | 0x80)
            number >>= 7
        out.append(number)
    return bytes(out)


def signed_varint(*numbers: int) -> bytes:
    """0, -1, 1, -2, ... are stored as 0, 1, 2, 3, ..."""
    return varint(*(2 * number if number >= 0 else -2 * number - 1 for number in numbers))


def section(content: bytes) -> bytes:
    return varint(len(content)) + content


def damaged(cause: str) -> CorruptDataError:
    return CorruptDataError(f"the chunk is damaged: {cause}")


def unknown(what: str) -> CorruptDataError:
    """For a code with no meaning yet. The chunk's checksum has held, so a newer version wrote it."""
    return CorruptDataError(f"the chunk has {what}, which this version does not know; upgrade nextpix")


def _cut_short() -> CorruptDataError:
    return CorruptDataError("the chunk is cut short or damaged: a field runs past its end")


class Reader:
    """Reads stored bytes from the front. Running out of them is a `CorruptDataError`."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.data = memoryview(data)
        self.position = 0

    def take(self, count: int) -> memoryview:
        end = self.position + count
        if end > len(self.data):
            raise _cut_short()
        taken, self.position = self.data[self.position : end], end
        return taken

    def byte(self) -> int:
        if self.position == len(self.data):
            raise _cut_short()
        self.position += 1
        return self.data[self.position - 1]

    def varint(self) -> int:
        number, shift = 0, 0
        while (byte := self.byte()) >= 0x80:
            number |= (byte & 0x7F) << shift
            shift += 7
            if shift == 7 * _LONGEST:
                raise damaged("a number in it does not end")
        return number | byte << shift

    def signed_varint(self) -> int:
        number = self.varint()
        return -(number >> 1) - 1 if number & 1 else number >> 1

    def section(self) -> memoryview:
        return self.take(self.varint())

    def rest(self) -> memoryview:
        return self.take(len(self.data) - self.position)


def read_number(reader: Reader, lowest: int, highest: int, name: str) -> int:
    """A varint, signed if `lowest` is negative, that must lie in the given range."""
    number = reader.signed_varint() if lowest < 0 else reader.varint()
    if not lowest <= number <= highest:
        raise damaged(f"its {name} is {number}, outside {lowest} to {highest}")
    return number


def read_code(reader: Reader, count: int, name: str) -> int:
    """A varint that picks one of `count` alternatives."""
    if (code := reader.varint()) >= count:
        raise unknown(f"{name} {code}")
    return code
