"""Models: their files, hashes and checks, and the shapes of their networks."""

from nextpix.format.models.catalogue import ModelSource, load, shipped, shipped_by_id
from nextpix.format.models.file import from_onnx, to_onnx
from nextpix.format.models.model import Model

__all__ = ["Model", "ModelSource", "from_onnx", "load", "shipped", "shipped_by_id", "to_onnx"]
