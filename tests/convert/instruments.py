"""Writing instruments' files: by each format's library, or by hand where it has none that writes.

Each writer takes a path and a stack of planes.
"""

import struct

import mrcfile
import netCDF4
import nibabel
import numpy as np
from astropy.io import fits


def mrc_file(path, stack):
    mrcfile.write(path, stack, voxel_size=1.35)


def mrc_by_hand(path, mode, shape, samples, order="<", **words):
    """Without a mark, a machine stamp or axes, as old programs wrote it. `words` are by their offsets."""
    header = bytearray(1024)
    struct.pack_into(order + "4i", header, 0, *shape[::-1], mode)
    for at, word in words.items():
        struct.pack_into(order + "i", header, int(at.removeprefix("at")), word)
    path.write_bytes(header + samples)


def fits_file(path, stack):
    fits.writeto(path, stack, fits.Header({"OBJECT": "M31", "CDELT1": -0.25, "CUNIT1": "deg"}))


def nifti_file(path, stack, kind=nibabel.Nifti1Image):
    image = kind(stack.T, np.diag([0.5, 0.75, 2, 1]))
    image.header.set_xyzt_units("mm", "msec")
    image.to_filename(path)


def netcdf3_file(path, stack):
    with netCDF4.Dataset(path, "w", format="NETCDF3_64BIT_DATA") as file:
        for name, length in zip(("time", "y", "x"), (None, *stack.shape[1:]), strict=True):
            file.createDimension(name, length)
        file.createVariable("time", "f8", "time")[:] = np.arange(len(stack))
        file.createVariable("counts", stack.dtype, ("time", "y", "x"))[:] = stack


def czi_file(path, stack, compression=None):
    from pylibCZIrw import czi

    with czi.create_czi(str(path), compression_options=compression) as file:
        for z, plane in enumerate(stack):
            file.write(plane, plane={"Z": z})
        file.write_metadata(channel_names={0: "DAPI"}, scale_x=2e-7, scale_y=2e-7, scale_z=1e-6)


def gatan_file(path, stack, version=4):
    from nion.data import Calibration, DataAndMetadata
    from nionswift_plugin.DM_IO import dm3_image_utils

    scales = [Calibration.Calibration(scale=0.5, units="nm")] * stack.ndim
    about = DataAndMetadata.DataDescriptor(stack.ndim == 3, 2 * (stack.ndim == 4), min(stack.ndim, 2))
    data = DataAndMetadata.new_data_and_metadata(
        stack, None, scales, {"Microscope Info": {"Voltage": 3e5}}, data_descriptor=about
    )
    with open(path, "wb") as file:
        dm3_image_utils.save_image(data, file, version)


def lif_file(path, *stacks, padding=0, bits=None):
    """Each stack is (z, y, x), or (z, c, y, x)."""
    elements, blocks = "", b""
    for number, stack in enumerate(stacks):
        stack = stack[:, None] if stack.ndim == 3 else stack
        stored = np.pad(stack, [(0, 0)] * 3 + [(0, padding)])
        channels = "".join(
            f'<ChannelDescription DataType="{int(stack.dtype.kind == "f")}" ChannelTag="0" '
            f'Resolution="{bits or 8 * stack.itemsize}" NameOfMeasuredQuantity="" Min="0" Max="1" Unit="" '
            f'LUTName="{table}" IsLUTInverted="0" BytesInc="{c * stored.strides[1]}" BitInc="0"/>'
            for c, table in enumerate(["Green", "Magenta"][: stack.shape[1]])
        )
        dimensions = "".join(
            f'<DimensionDescription DimID="{kind}" NumberOfElements="{stack.shape[axis]}" Origin="0" '
            f'Length="{(stack.shape[axis] - 1) * 2.5e-7}" Unit="m" '
            f'BytesInc="{stored.strides[axis]}" BitInc="0"/>'
            for kind, axis in ((1, 3), (2, 2), (3, 0))
        )
        elements += (
            f'<Element Name="Série {number}"><Data><Image><ImageDescription><Channels>{channels}</Channels>'
            f"<Dimensions>{dimensions}</Dimensions></ImageDescription></Image></Data>"
            f'<Memory Size="{stored.nbytes}" MemoryBlockID="MemBlock_{number}"/></Element>'
        )
        name = f"MemBlock_{number}".encode("utf-16-le")
        blocks += struct.pack("<IIBQBI", 0x70, 14 + len(name), 42, stored.nbytes, 42, len(name) // 2)
        blocks += name + stored.tobytes()
    root = f'<Element Name="project"><Children>{elements}</Children></Element>'
    xml = f'<LMSDataContainerHeader Version="2">{root}</LMSDataContainerHeader>'.encode("utf-16-le")
    path.write_bytes(struct.pack("<IIBI", 0x70, 5 + len(xml), 42, len(xml) // 2) + xml + blocks)


def _nd2_variant(name, value):
    head = bytes([len(name) + 1]) + (name + "\0").encode("utf-16-le")
    if isinstance(value, dict):
        items = b"".join(map(_nd2_variant, value, value.values()))
        sizes = struct.pack("<IQ", len(value), 13 + len(head) + len(items))
        return b"\x0b" + head + sizes + items + bytes(8 * len(value))
    if isinstance(value, str):
        return b"\x08" + head + (value + "\0").encode("utf-16-le")
    kind, layout = {bool: (1, "?"), int: (3, "<I"), float: (6, "<d")}[type(value)]
    return bytes([kind]) + head + struct.pack(layout, value)


def nd2_file(path, stack, padding=0, planned=None, compression=2):
    """The stack is (t, y, x), or (t, c, y, x)."""
    stack = stack[:, None] if stack.ndim == 3 else stack
    count, channels, height, width = stack.shape
    rows = np.pad(stack.transpose(0, 2, 3, 1).reshape(count, height, -1), [(0, 0), (0, 0), (0, padding)])
    attributes = {"uiWidth": width, "uiHeight": height, "uiWidthBytes": rows[0, 0].nbytes, "uiComp": channels}
    attributes |= {"uiBpcInMemory": 8 * stack.itemsize, "uiBpcSignificant": 8 * stack.itemsize}
    attributes |= {"uiSequenceCount": count, "eCompression": compression}
    probe = {"m_ExcitationSpectrum": {"uiCount": 0}}
    planes = {
        f"a{c}": {"sDescription": f"dye {c}", "uiColor": 0xFF << 8 * c, "pFluorescentProbe": probe}
        for c in range(channels)
    }
    picture = {"bCalibrated": True, "dCalibration": 0.25, "dTimeAbsolute": 0.0, "dTimeMSec": 0.0}
    picture |= {"dXPos": 0.0, "dYPos": 0.0, "dZPos": 0.0}
    picture["sPicturePlanes"] = {"uiCount": channels, "sPlaneNew": planes}
    loop = {"uiCount": planned or count, "dStart": 0.0, "dPeriod": 50.0, "dDuration": 0.0}
    chunks = {
        b"ImageAttributesLV!": _nd2_variant("SLxImageAttributes", attributes),
        b"ImageMetadataSeqLV|0!": _nd2_variant("SLxPictureMetadata", picture),
        b"ImageMetadataLV!": _nd2_variant("SLxExperiment", {"eType": 1, "uLoopPars": loop}),
    } | {b"ImageDataSeq|%d!" % t: bytes(8) + frame.tobytes() for t, frame in enumerate(rows)}

    def chunk(name, content, room=4072):
        return struct.pack("<IIQ", 0x0ABECEDA, room, len(content)) + name.ljust(room, b"\0") + content

    with open(path, "wb") as file:
        file.write(chunk(b"ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"), 32))
        table = b""
        for name, content in chunks.items():
            table += name + struct.pack("<QQ", file.tell(), len(content))
            file.write(chunk(name, content))
        table += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", file.tell())
        file.write(chunk(b"ND2 FILEMAP SIGNATURE NAME 0001!", table, 32))


WRITERS = {
    ".mrc": mrc_file,
    ".fits": fits_file,
    ".nii": nifti_file,
    ".nc": netcdf3_file,
    ".czi": czi_file,
    ".nd2": nd2_file,
    ".lif": lif_file,
    ".dm3": lambda path, stack: gatan_file(path, stack, 3),
    ".dm4": gatan_file,
}
