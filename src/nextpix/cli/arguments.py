"""Options that several subcommands share, and reading their values."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

from typer import Option

from nextpix.errors import SettingsError

_LENGTHS = re.compile(r"\(?\s*-?\d+(\s*[,x]\s*-?\d+)*,?\s*\)?")

_PARSERS = {"bottleneck": int}

_Texts = list[str] | None  # of an option that may be repeated
_by_pattern = partial(Option, metavar="[PATTERN=]VALUE")

Level = Annotated[str, Option(help="fast, default or max.")]
Model = Annotated[str | None, Option(help="A shipped model's name, or an .onnx file from `nextpix train`.")]
AbsError = Annotated[
    _Texts, _by_pattern(help="Lossy: no value moves by more than this, as in 'temp*=0.01'. Repeatable.")
]
RelError = Annotated[_Texts, _by_pattern(help="Lossy: no value moves by more than this share of itself.")]
NoiseError = Annotated[
    _Texts, _by_pattern(help="Lossy: no value moves by more than this many times its noise. Needs --noise.")
]
Noise = Annotated[
    _Texts, Option(metavar="[PATTERN=]GAIN,OFFSET,READ", help="The sensor's noise, from `nextpix noise`.")
]
Bounds = Annotated[
    str | None,
    Option(metavar="FILE", help="Lossy: a bound for each array, from `nextpix advise`. Flags override it."),
]
RmsError = Annotated[_Texts, _by_pattern(help="Lossy: the root-mean-square error of each chunk.")]
Psnr = Annotated[
    _Texts, _by_pattern(help="Lossy: decibels, against 255 for uint8 and else the data's range.")
]
Bottleneck = Annotated[_Texts, _by_pattern(help="Lossy: components per block of the textbook autoencoder.")]
Keep = Annotated[_Texts, Option(metavar="V,...", help="More no-data values for lossy modes to leave alone.")]
AllowMoreLoss = Annotated[
    bool, Option("--allow-more-loss", help="Allow a lossy setting on data that has already lost some.")
]
Chunks = Annotated[
    str | None,
    Option(metavar="N,N,...|keep", help="The chunk shape, for arrays with that many axes, or the source's."),
]
Access = Annotated[
    str | None, Option(help="Pick chunks for reading frames (the default), a volume or timeseries.")
]
ZarrFormat = Annotated[int | None, Option(metavar="2|3", help="By default the source's, or else 3.")]
Jobs = Annotated[int | None, Option("--jobs", "-j", help="Threads to use. By default one for each core.")]
MaxMemory = Annotated[str | None, Option(metavar="SIZE", help="Stay within this much memory, such as 2GB.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace a target that exists, once the new one is complete.")
]
AsIs = Annotated[
    bool,
    Option(
        "--as-is", help="Write what an edited or damaged nextpix store holds, name the differences, exit 3."
    ),
]
Raw = Annotated[
    _Texts,
    Option(
        metavar="LAYOUT",
        help="Read raw binary: [PATTERN=]DTYPE,SHAPE[,OFFSET], as in uint16,-1x512x512. Repeatable.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.")]


def lengths(option: str, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not _LENGTHS.fullmatch(text.strip()):
        raise SettingsError(f"{option} takes whole numbers with commas, such as 5,50,50, not {text!r}")
    return tuple(map(int, re.findall(r"-?\d+", text)))


def chunks(text: str | None) -> tuple[int, ...] | str | None:
    return text if text == "keep" else lengths("--chunks", text)


def with_shards_value(arguments: Sequence[str]) -> list[str]:
    """`--shards` may stand alone, which typer cannot express."""
    following = [*arguments[1:], ""]
    return [
        "--shards=auto" if word == "--shards" and after != "auto" and not _LENGTHS.fullmatch(after) else word
        for word, after in zip(arguments, following[: len(arguments)], strict=True)
    ]


def lossy_settings(keep: list[str] | None, **given: list[str] | None) -> dict[str, Any]:
    settings = {name: _by_array(name, texts) for name, texts in given.items() if texts}
    values = [_number("keep", part, _exact) for text in keep or () for part in text.split(",")]
    return settings | ({"keep": values} if values else {})


def _by_array(name: str, texts: list[str]) -> Any:
    values: dict[str | None, Any] = {}
    for text in texts:
        pattern, equals, value = text.rpartition("=")
        key = pattern if equals else None
        if key in values or key == "":
            raise SettingsError(f"{_option(name)} takes one value for each pattern, as in 'temp*=0.01'")
        values[key] = _noise(value) if name == "noise" else _number(name, value, _PARSERS.get(name, _exact))
    if None in values and len(values) > 1:
        raise SettingsError(f"give {_option(name)} either one value, or a pattern with each value")
    return values.get(None, values)


def _noise(text: str) -> list[float]:
    if len(parts := text.split(",")) != 3:
        raise SettingsError(
            f"--noise takes GAIN,OFFSET,READ with decimal points, as in 2.2,100,3.5, not {text!r}"
        )
    return [_number("noise", part, float) for part in parts]


def _exact(text: str) -> int | float:
    return int(text) if re.fullmatch(r"\s*[+-]?\d+\s*", text) else float(text)


def _number(name: str, text: str, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(text)
    except ValueError:
        kind = "a whole number" if parse is int else "a number with a decimal point"
        raise SettingsError(f"{_option(name)} takes {kind}, not {text!r}") from None


def _option(name: str) -> str:
    return "--" + name.replace("_", "-")
