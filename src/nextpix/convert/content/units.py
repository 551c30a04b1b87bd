"""Units of length and time: the symbols of OME-XML, the names of OME-Zarr, and what else files call them."""

_PREFIXES = {"p": "pico", "n": "nano", "µ": "micro", "m": "milli", "": ""}
LENGTHS = {f"{letter}m": f"{prefix}meter" for letter, prefix in _PREFIXES.items()} | {
    "Å": "angstrom",
    "cm": "centimeter",
    "km": "kilometer",
    "in": "inch",
    "ft": "foot",
}
TIMES = {f"{letter}s": f"{prefix}second" for letter, prefix in _PREFIXES.items()} | {
    "min": "minute",
    "h": "hour",
    "d": "day",
}
_SPELLINGS = {name: symbol for symbol, name in (LENGTHS | TIMES).items()} | {
    "micron": "µm",
    "ångström": "Å",
    "sec": "s",
    "msec": "ms",
    "usec": "µs",
    "hr": "h",
}
_SYMBOLS = {"um": "µm", "us": "µs", "A": "Å", "\N{ANGSTROM SIGN}": "Å"}


def symbol(unit: str) -> str:
    """A unit that is not known stays as it is."""
    unit = unit.strip().replace("\N{GREEK SMALL LETTER MU}", "µ").replace("\\u00B5", "µ")  # ImageJ's escape
    name = unit.lower().replace("metre", "meter").removesuffix("s")
    return _SYMBOLS.get(unit) or _SPELLINGS.get(name, unit)
