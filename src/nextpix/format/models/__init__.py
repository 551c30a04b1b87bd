"""Models: their files, hashes and checks, and the onnxruntime sessions that evaluate them."""

from nextpix.format.models.catalogue import ModelSource, load, shipped
from nextpix.format.models.file import from_onnx, to_onnx
from nextpix.format.models.model import Model

__all__ = ["Model", "ModelSource", "from_onnx", "load", "shipped", "to_onnx"]
