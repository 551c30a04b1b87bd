"""Text from a file, made safe to print."""

import unicodedata

# Control codes, invisible formatting such as direction overrides, undecodable bytes and line breaks.
_UNPRINTABLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def plain(value: object) -> str:
    """One line in which nothing can act on a terminal: unprintable characters are shown as escapes."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in _UNPRINTABLE else character
        for character in text
    )
