"""Formats that hold their samples uncompressed, at offsets that a header gives. Any of them may be gzipped.

This table recognises them without their libraries. Each has a module whose `read` says where samples lie.
"""

import struct

from nextpix.convert.formats.plain import mrc_header
from nextpix.convert.formats.plain.format import PlainFormat


def _is_dicom(name: str, start: bytes) -> bool:
    """Without a preamble, it starts with an element of the first groups, and soon names its class."""
    is_bare = start[:2] in (b"\2\0", b"\x08\0", b"\0\x08") and b"1.2.840.10008." in start
    return is_bare or start[128:132] == b"DICM"


def _is_fits(name: str, start: bytes) -> bool:
    return start.startswith(b"SIMPLE  =")


def _is_nifti(name: str, start: bytes) -> bool:
    size = {*struct.unpack("<i", start[:4]), *struct.unpack(">i", start[:4])}
    return (348 in size and start[344:348] == b"n+1\0") or (540 in size and start[4:8] == b"n+2\0")


def _is_netcdf(name: str, start: bytes) -> bool:
    return start.startswith((b"CDF\1", b"CDF\2", b"CDF\5"))


def _is_czi(name: str, start: bytes) -> bool:
    return start.startswith(b"ZISRAWFILE\0")


def _is_nd2(name: str, start: bytes) -> bool:
    is_legacy = name.endswith(".nd2") and start.startswith(b"\0\0\0\x0cjP  ")  # a JPEG 2000 file
    return is_legacy or (start.startswith(b"\xda\xce\xbe\x0a") and start[16:19] == b"ND2")


def _is_lif(name: str, start: bytes) -> bool:
    return start.startswith(b"p\0\0\0") and start[13:].startswith("<LMSDataContainer".encode("utf-16-le"))


def _is_gatan(name: str, start: bytes) -> bool:
    """The version, a size, the byte order, and the root group's two flags."""
    at = {b"\0\0\0\3": 8, b"\0\0\0\4": 12}.get(start[:4], 0)
    has_flags = at > 0 and start[at : at + 3] == bytes(3) and max(start[at + 3 : at + 6]) <= 1
    return has_flags and (b"List" in start or b"Bounds" in start or name.endswith((".dm3", ".dm4")))


DICOM = PlainFormat("dicom", "DICOM", _is_dicom, "pydicom", (".dcm",))
DICOM.may_name_its_series = True
MRC = PlainFormat("mrc", "MRC", mrc_header.is_mrc, "mrcfile", (".mrc", ".mrcs"))
FITS = PlainFormat("fits", "FITS", _is_fits, "astropy", (".fits", ".fts"))
NIFTI = PlainFormat("nifti", "NIfTI", _is_nifti, "nibabel", (".nii",))
NETCDF3 = PlainFormat("netcdf3", "netCDF-3", _is_netcdf)
CZI = PlainFormat("czi", "CZI", _is_czi, "czifile", (".czi",))
ND2 = PlainFormat("nd2", "ND2", _is_nd2, "nd2", (".nd2",))
LIF = PlainFormat("lif", "LIF", _is_lif, "liffile", (".lif",))
GATAN = PlainFormat("gatan", "DM3/DM4", _is_gatan, sure_suffixes=(".dm3", ".dm4"))
RAW = PlainFormat("raw", "raw binary (with --raw)", lambda name, start: False)

PLAIN_FORMATS = (FITS, NIFTI, NETCDF3, CZI, ND2, LIF, GATAN, RAW, MRC)  # MRC has the weakest mark
