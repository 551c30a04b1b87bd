"""Models: their files, hashes and checks, and the onnxruntime sessions that evaluate them."""

from nextpix.models.catalogue import ModelSource, load, shipped
from nextpix.models.file import from_onnx, to_onnx
from nextpix.models.model import Model

__all__ = ["Model", "ModelSource", "from_onnx", "load", "shipped", "to_onnx"]
