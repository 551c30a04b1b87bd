"""What each level means: its models, and how hard the encoder tries."""

from typing import NamedTuple

from nextpix.errors import SettingsError
from nextpix.format.models import Model, shipped
from nextpix.settings import Settings


class Level(NamedTuple):
    format: int  # 2 has the methods that need no network
    intensity: str  # the shipped model for each role
    category: str
    autoencoder: str
    is_hurried: bool  # skips the choices that gain bytes at a great cost in time
    tries_close_calls: bool  # codes a segment again, with its closest call the other way
    rms_tolerance: float  # how far under `rms_error` the error may land
    largest_chunk: int  # in samples, where nextpix chooses the chunks


LEVELS = {
    "fast": Level(2, "intensity-fast", "category-fast", "autoencoder-fast", True, False, 0.02, 6 << 20),
    "default": Level(
        1, "intensity-default-2", "category-default", "autoencoder-default", False, False, 0.004, 6 << 20
    ),
    "max": Level(1, "intensity-max-2", "category-max", "autoencoder-max", False, True, 0.001, 1 << 20),
}
TEXTBOOK = "autoencoder-textbook"  # for `bottleneck`, at every level


def format_for(settings: Settings) -> int:
    """A user who names the network for measured values gets networks throughout."""
    return 1 if settings.model and settings.model.role == "intensity" else LEVELS[settings.level].format


def model_for(role: str, settings: Settings) -> Model:
    """The user's model takes over its own role, and the level fills the others."""
    if settings.model is not None and settings.model.role == role:
        return settings.model
    is_for_textbook = role == "autoencoder" and settings.bottleneck
    return shipped(TEXTBOOK if is_for_textbook else getattr(LEVELS[settings.level], role))


def autoencoder_for(settings: Settings) -> Model:
    """Refuses a model that cannot serve the lossy setting."""
    from nextpix.format.models.roles.autoencoder import is_textbook  # which loads onnx, in 0.4 s

    model = model_for("autoencoder", settings)
    if settings.rms_error and is_textbook(model):
        raise SettingsError(f"{model} was trained with a bottleneck, so give `bottleneck`, not `rms_error`")
    if settings.bottleneck and not is_textbook(model):
        raise SettingsError(
            f"{model} was trained without a bottleneck, so give `rms_error`, not `bottleneck`"
        )
    if settings.bottleneck and settings.bottleneck > (most := len(model.tensors["encoder"])):
        raise SettingsError(f"bottleneck must be at most {most} with {model}, not {settings.bottleneck}")
    return model
