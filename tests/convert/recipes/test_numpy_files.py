"""`.npy` and `.npz` files come back."""

import zipfile

import numpy as np
import pytest
import zarr
from convert.recipes.originals import TAIL, Unseekable, there_and_back
from convert.samples import image

from nextpix.convert import convert, options, restore
from nextpix.convert.recipes import spans

ARRAYS = {
    "fortran": np.asfortranarray(image((5, 30, 40), ">f4")),
    "payloads": np.array([0x7FC00123, 0x80000000] * 900, "u4").view("f4"),
    "records": np.zeros(3, [("温度", "f4"), ("name", "U2")]),
    "scalar": np.array(3j),
    "empty": np.zeros((0, 3)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ARRAYS)
def test_npy_comes_back_with_whatever_follows_it(tmp_path, name):
    with open(tmp_path / "a.npy", "wb") as file:
        np.save(file, ARRAYS[name])
        np.save(file, np.arange(4))
    verdict, back = there_and_back(tmp_path / "a.npy")
    assert verdict == "exact" and back.read_bytes() == (tmp_path / "a.npy").read_bytes()
    assert zarr.open_array(tmp_path / "t.zarr").dtype.names == ARRAYS[name].dtype.names


def test_blocks_that_do_not_fit_in_memory_are_decoded_once(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", np.asfortranarray(image((12, 40, 50))))
    convert(tmp_path / "a.npy", tmp_path / "t.zarr", chunks=(1, 40, 50), level="fast")
    monkeypatch.setattr(options, "_USUAL_BUFFER_BYTES", 24_000)
    monkeypatch.setattr(spans, "PIECE_BYTES", 1000)
    decoded, real = [], zarr.storage.LocalStore.get
    monkeypatch.setattr(
        zarr.storage.LocalStore,
        "get",
        lambda self, key, *a, **k: decoded.append(key) or real(self, key, *a, **k),
    )
    restore(tmp_path / "t.zarr", tmp_path / "b.npy")
    assert (tmp_path / "b.npy").read_bytes() == (tmp_path / "a.npy").read_bytes()
    assert sum(key.startswith("c/") for key in decoded) == 12


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("how", ["stored", "deflated", "streamed", "zip64", "lossy"])
def test_npz_comes_back_as_a_sound_zip_file(tmp_path, monkeypatch, how):
    arrays = {"a/b": image((70, 70))} | ARRAYS
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100 if how == "zip64" else zipfile.ZIP64_LIMIT)
    method = zipfile.ZIP_STORED if how in ("stored", "lossy") else zipfile.ZIP_DEFLATED
    with (
        open(tmp_path / "a.npz", "wb") as file,
        zipfile.ZipFile(
            Unseekable(file) if how == "streamed" else file, "w", method, compresslevel=1
        ) as archive,
    ):
        archive.comment = TAIL
        for name, array in arrays.items():
            with archive.open(name + ".npy", "w", force_zip64=how != "deflated") as member:
                np.lib.format.write_array(member, array)
    verdict, back = there_and_back(
        tmp_path / "a.npz", **({"abs_error": {"a%2Fb": 2}} if how == "lossy" else {})
    )
    assert verdict == {"stored": "exact", "lossy": "lossy"}.get(how, "same content")
    assert (back.read_bytes() == (tmp_path / "a.npz").read_bytes()) == (how == "stored")
    assert zipfile.ZipFile(back).testzip() is None and zipfile.ZipFile(back).comment == TAIL
    with np.load(back) as loaded:
        assert all(loaded[name].tobytes() == array.tobytes() for name, array in ARRAYS.items())
        assert np.abs(loaded["a/b"] - arrays["a/b"].astype(int)).max() == 2 * (how == "lossy")
