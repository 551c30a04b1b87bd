import json
import pickle
import shutil
import warnings

import numcodecs
import numpy as np
import pytest
import zarr
from stores.kit import ZARR2, ZARR3, assert_exact, name_of, picture, read, run_python, store, users_model

import nextpix
import nextpix.numcodecs
import nextpix.zarr
from nextpix.format import models

both_formats = pytest.mark.parametrize("route", [ZARR3, ZARR2], ids=name_of)


def edit_configuration(route, path, **changes):
    file = path / ("zarr.json" if route is ZARR3 else ".zarray")
    metadata = json.loads(file.read_text())
    configuration = metadata["codecs"][0]["configuration"] if route is ZARR3 else metadata["compressor"]
    configuration.update(changes)
    file.write_text(json.dumps(metadata))


@pytest.mark.parametrize("order", "CF")
def test_numcodecs_returns_the_memory_that_it_was_given(order):
    array = np.arange(35, dtype="u2").reshape(5, 7).copy(order)
    codec = nextpix.numcodecs.Nextpix()
    assert bytes(codec.decode(codec.encode(array))) == array.tobytes(order)
    assert_exact(codec.decode(codec.encode(array), out=np.empty_like(array)), array)


def test_numcodecs_takes_any_buffer():
    image = picture((1, 16, 16, 3), "u1")
    codec = nextpix.numcodecs.Nextpix()
    blob = codec.encode(image)
    for out in (np.empty_like(image), np.empty(image.size, "u1"), bytearray(image.size)):
        codec.decode(memoryview(blob), out=out)
        assert bytes(out) == image.tobytes()
    with pytest.raises(nextpix.NextpixError, match="767 bytes"):
        codec.decode(blob, out=bytearray(image.size - 1))
    assert bytes(codec.decode(bytearray(codec.encode(b"any bytes")))) == b"any bytes"


def test_codecs_survive_json_and_pickling():
    settings = {"level": "fast", "abs_error": 0.5, "keep": (-1, 1e20), "model": users_model()}
    old, new = nextpix.numcodecs.Nextpix(**settings), nextpix.zarr.Nextpix(**settings)
    assert numcodecs.get_codec(json.loads(json.dumps(old.get_config(), allow_nan=False))) == old
    assert nextpix.zarr.Nextpix.from_dict(json.loads(json.dumps(new.to_dict(), allow_nan=False))) == new
    for codec in (old, new):
        assert pickle.loads(pickle.dumps(codec)) == codec != type(codec)()
        assert len(repr(codec)) < 200


def test_a_lossy_numcodecs_codec_needs_keep():
    with pytest.raises(nextpix.SettingsError, match="fill value"):
        nextpix.numcodecs.Nextpix(abs_error=1)
    assert nextpix.numcodecs.Nextpix(abs_error=1, keep=()).get_config()["keep"] == []


def test_zarrs_own_guess_of_slivers_warns_the_writer_once(tmp_path):
    arguments = {"shape": (100, 512, 512), "dtype": "u2", "serializer": nextpix.zarr.Nextpix()}
    with pytest.warns(UserWarning, match=r"chunks=\(4, 512, 512\)") as caught:
        guessed = zarr.create_array(tmp_path / "a", **arguments)
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        zarr.open_array(tmp_path / "a")
        zarr.create_array({}, chunks=guessed.chunks, **arguments)
        zarr.create_array({}, **arguments | {"shape": (40, 50)})


@both_formats
def test_a_frame_stored_as_a_chunk_reads_back(route, tmp_path):
    frame = picture((20, 30))
    store(route, tmp_path, np.ones((1, 20, 30), "u2"))
    (file,) = (path for path in tmp_path.rglob("0*") if path.is_file())
    file.write_bytes(nextpix.encode(frame))
    assert_exact(read(route, tmp_path), frame[None])


@both_formats
def test_a_damaged_chunk_raises(route, tmp_path):
    store(route, tmp_path / "a", picture((32, 32)))
    file = tmp_path / "a" / ("c/0/0" if route is ZARR3 else "0.0")
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(nextpix.CorruptDataError):
        read(route, tmp_path / "a")


@both_formats
def test_a_configuration_from_the_future_or_damaged_names_what_is_needed(route, tmp_path):
    model = users_model()
    (tmp_path / "my.onnx").write_bytes(models.to_onnx(model))
    stored = nextpix.zarr.Nextpix(model=model).to_dict()["configuration"]["model"]
    middle = len(stored["onnx"]) // 2
    altered = stored["onnx"][:middle] + "AAAA" + stored["onnx"][middle + 4 :]
    cases = [
        ({"dither": True}, nextpix.SettingsError, "upgrade"),
        ({"level": "ultra"}, nextpix.SettingsError, "upgrade"),
        ({"rms_error": 1}, nextpix.SettingsError, "rms_error.*upgrade"),
        ({"model": ["intensity-fast"]}, nextpix.SettingsError, "upgrade"),
        ({"model": {"sha256": model.sha256, "file": "m"}}, nextpix.SettingsError, "upgrade"),
        ({"model": "intensity-2099"}, nextpix.ModelError, "upgrade"),
        ({"model": str(tmp_path / "my.onnx")}, nextpix.ModelError, "ships no model"),
        ({"model": {"sha256": model.sha256}}, nextpix.ModelError, model.sha256),
        ({"model": stored | {"onnx": altered}}, nextpix.ModelError, model.sha256),
        ({"model": None}, nextpix.ModelError, model.sha256),
    ]
    for n, (changes, kind, text) in enumerate(cases):
        store(route, tmp_path / str(n), picture((64, 64)), model=model)
        edit_configuration(route, tmp_path / str(n), **changes)
        with pytest.raises(kind, match=text):
            read(route, tmp_path / str(n))


def test_a_copied_folder_is_read_with_no_import_and_no_model_file(tmp_path):
    image = picture((64, 64))
    np.save(tmp_path / "image.npy", image)
    (tmp_path / "my.onnx").write_bytes(models.to_onnx(users_model()))
    for zarr_format in (2, 3):
        group = zarr.create_group(tmp_path / "group", zarr_format=zarr_format, overwrite=True)
        nextpix.zarr.create_array(group, image, name="x", model=tmp_path / "my.onnx")
        shutil.copytree(tmp_path / "group/x", tmp_path / f"copy{zarr_format}")
    assert nextpix.info((tmp_path / "copy2/0.0").read_bytes())["models"][0]["sha256"] == users_model().sha256
    shutil.rmtree(tmp_path / "group")
    (tmp_path / "my.onnx").unlink()
    script = """
        import sys, numpy, zarr
        for folder in ("copy2", "copy3"):
            assert (zarr.open_array(folder)[:] == numpy.load("image.npy")).all()
        assert "torch" not in sys.modules
    """
    run_python(tmp_path, script)
