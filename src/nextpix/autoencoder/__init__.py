"""The lossy transform behind `rms_error` and `bottleneck`. docs/format/autoencoder.md defines its bytes."""

from nextpix.autoencoder.codec import check, decode, encode
from nextpix.autoencoder.samples import rms_of

__all__ = ["check", "decode", "encode", "rms_of"]
