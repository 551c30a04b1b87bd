"""Finding a model by name, id or path."""

import functools
import os

from nextpix.errors import ModelError, SettingsError
from nextpix.format.models.file import LARGEST_FILE, from_onnx
from nextpix.format.models.model import Model
from nextpix.format.models.shipped_names import FOLDER, INDEX, NAMES_BY_ID

ModelSource = str | os.PathLike[str] | Model


@functools.cache
def shipped(name: str) -> Model:
    if name not in INDEX:
        raise ModelError(f"this version of nextpix ships no model {name!r}; upgrade nextpix")
    return _read(FOLDER / f"{name}.onnx", INDEX[name]["sha256"])


def shipped_by_id(number: int) -> Model:
    if number not in NAMES_BY_ID:
        raise ModelError(f"the chunk needs shipped model {number}, which this version lacks; upgrade nextpix")
    return shipped(NAMES_BY_ID[number])


def load(source: ModelSource) -> Model:
    if isinstance(source, Model):
        return source
    if not isinstance(source, (str, os.PathLike)):
        raise SettingsError(f"model must be a shipped model's name, a path or a loaded model, not {source!r}")
    return shipped(source) if isinstance(source, str) and source in INDEX else _read(source)


def _read(path: str | os.PathLike[str], expected_sha256: str | None = None) -> Model:
    try:
        with open(path, "rb") as file:
            content = file.read(min(os.fstat(file.fileno()).st_size, LARGEST_FILE + 1))
    except OSError as error:
        raise ModelError(
            f"cannot read the model {os.fspath(path)!r}: {error.strerror}. "
            f"Give the path of an .onnx file, or one of {', '.join(INDEX)}."
        ) from error
    return from_onnx(content, expected_sha256)
