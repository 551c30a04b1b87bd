"""The settings of a zarr codec, as both zarr formats store and show them."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from nextpix.errors import SettingsError
from nextpix.settings import Settings
from nextpix.stores.loss import refuse_write_once

_MODEL_KEYS = {"sha256", "onnx"}


def given(settings: Settings) -> dict[str, Any]:
    """The keyword arguments that make these settings."""
    values = {field.name: getattr(settings, field.name) for field in fields(settings)}
    return {name: value for name, value in values.items() if value is not None}


def describe(settings: Settings) -> str:
    """A codec's `repr`, with a model's name or hash in place of its content."""
    return f"Nextpix({', '.join(f'{name}={value!r}' for name, value in given(settings).items())})"


def read_configuration(configuration: Any) -> dict[str, Any]:
    """A codec's keyword arguments from a store's metadata, where a model is never a path."""
    try:
        if not isinstance(configuration, Mapping):
            raise SettingsError("it is not a mapping")
        model = configuration.get("model")
        if not (
            isinstance(model, str | None) or (isinstance(model, Mapping) and model.keys() <= _MODEL_KEYS)
        ):
            raise SettingsError("its model is given in an unknown form")
        return given(refuse_write_once(Settings.from_config(configuration), "nextpix.zarr.create_array"))
    except SettingsError as error:
        raise SettingsError(
            f"cannot use the nextpix codec's configuration: {error}. "
            "If a newer version wrote it, upgrade nextpix."
        ) from error
