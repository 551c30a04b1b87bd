"""The lossy transform behind `rms_error` and `bottleneck`. docs/format/autoencoder.md defines its bytes."""

from nextpix.autoencoder.codec import check, decode, encode
from nextpix.autoencoder.samples import ends_of, rms_of

__all__ = ["check", "decode", "encode", "ends_of", "rms_of"]
