import warnings

import h5py
import numpy as np
import pytest
from stores.kit import HDF5, assert_exact, picture, read, run_python, store, users_model

import nextpix
from nextpix.encoder import chunk
from nextpix.hdf5 import FILTER_ID, Nextpix, create_dataset, filter, library, storage
from nextpix.hdf5.parameters import Parameters, from_words
from nextpix.settings import Settings


@pytest.fixture
def file(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as opened:
        yield opened


def words_of(dataset):
    creation_list = dataset.id.get_create_plist()
    return library.hdf5.filter_words(creation_list.id)


def test_parameters_are_stored_as_specified(file):
    plain = file.create_dataset("a", (4, 300, 32), "<u2", chunks=(1, 300, 32), **Nextpix())
    assert np.array(words_of(plain), "<u4").tobytes().hex(" ", -4) == (
        "01000000 01000000 0000033c 75320301 ac022000"
    )
    codec = Nextpix(level="max", abs_error=0.5, keep=[-1], model="intensity-fast")
    lossy = file.create_dataset("b", (8,), ">f8", chunks=(8,), fillvalue=0.1, **codec)
    assert np.array(words_of(lossy), "<u4").tobytes().hex(" ", -4) == (
        "01000000 02000000 01020100 00003f00 0102033e 66380108 01029a99 99999999 b93f0000"
    )
    assert storage.settings_of(lossy) == codec.settings
    assert storage.settings_of(file.create_dataset("c", (8,), "u1", compression="gzip")) is None


def test_usual_parameters_fit_in_the_16_words_that_older_h5py_shows(file):
    layout = {"shape": (10, 2000, 2000), "dtype": "f4"}
    assert len(words_of(create_dataset(file, "a", **layout, model=users_model()))) <= 16
    assert (
        len(words_of(create_dataset(file, "b", **layout, abs_error=0.1, keep=(1e20, 0.3), fillvalue=9e36)))
        <= 16
    )


def test_many_kept_values_fit_and_too_many_are_refused():
    settings = Settings.of(rel_error=0.01, keep=[2**64 - 1, -(2**63), *np.linspace(0.1, 1e300, 14)])
    assert from_words(Parameters.of(settings).to_words()).settings == settings
    with pytest.raises(nextpix.SettingsError, match="keep"):
        Nextpix(abs_error=1, keep=np.linspace(0.1, 0.9, 40))


def test_parameters_from_the_future_say_to_upgrade(file):
    words = words_of(file.create_dataset("a", (8, 8), "u2", chunks=(8, 8), **Nextpix()))
    dtype = tuple(np.frombuffer(np.array(words, "<u4").tobytes().replace(b"<u2", b"<u3"), "<u4").tolist())
    unknown = [(2, *words[1:]), (1, 7), (1, 1, 99), (1, 1, 120 << 8), (1, 1, 0x090101), dtype]
    for changed in [*unknown, words[:-1], (*words, 0), (*words, 5)]:
        with pytest.raises(nextpix.NextpixError, match="upgrade nextpix") as caught:
            filter.decode(changed, b"", library.hdf5.find_attribute)
        assert "damaged" not in str(caught.value)
        with pytest.raises(ValueError, match="upgrade nextpix"):
            file.create_dataset("b", (8, 8), "u2", compression=FILTER_ID, compression_opts=changed)


@pytest.mark.parametrize("other", [{"shuffle": True}, {"scaleoffset": 0}], ids=str)
def test_refused_behind_another_filter(file, other):
    with pytest.raises(ValueError, match="first filter"):
        file.create_dataset("x", data=picture((8, 8)), **other, **Nextpix())
    assert "x" not in file


def test_fletcher32_may_follow(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=picture((64, 64)), fletcher32=True, **Nextpix())
    assert_exact(read(HDF5, tmp_path / "a.h5"), picture((64, 64)))
    assert sum(HDF5.chunk_sizes(tmp_path / "a.h5")) < 64 * 64


def test_no_bound_on_types_whose_bits_are_not_plain_numbers(file):
    twelve_bits = h5py.h5t.STD_I16LE.copy()
    twelve_bits.set_precision(12)
    twelve_bits.commit(file.id, b"twelve")
    for dtype in (h5py.enum_dtype({"land": 0, "sea": 9}, "u1"), file["twelve"]):
        file.create_dataset(None, (8, 8), dtype, **Nextpix())
        with pytest.raises(ValueError, match="not a plain"):
            file.create_dataset(None, (8, 8), dtype, **Nextpix(abs_error=2))


def test_variable_length_strings_are_stored_as_they_are(tmp_path):
    with pytest.warns(RuntimeWarning, match="not strings"), h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=["één", "two"], **Nextpix())
    assert [text.decode() for text in read(HDF5, tmp_path / "a.h5")] == ["één", "two"]


def test_a_failure_while_encoding_loses_nothing(tmp_path, monkeypatch):
    def fail(*_):
        raise MemoryError("none left")

    monkeypatch.setattr(chunk, "encode", fail)
    with pytest.warns(RuntimeWarning, match="none left"), h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=picture((8, 8)), **Nextpix())
    assert_exact(read(HDF5, tmp_path / "a.h5"), picture((8, 8)))


def test_a_damaged_chunk_raises_with_its_cause(tmp_path):
    store(HDF5, tmp_path / "a.h5", picture((32, 32)))
    with HDF5.open(tmp_path / "a.h5") as dataset:
        dataset.id.write_direct_chunk((0, 0), dataset.id.read_direct_chunk((0, 0))[1][:-9])
    with pytest.raises(OSError, match="nextpix: CorruptDataError"):
        read(HDF5, tmp_path / "a.h5")


@pytest.mark.parametrize("dtype", ["<u4", ">u4"])
def test_a_frame_written_as_a_chunk_reads_back(file, dtype):
    frame = picture((20, 30), "<u4")
    dataset = create_dataset(file, "x", shape=(2, 20, 30), dtype=dtype, chunks=(1, 20, 30))
    dataset.id.write_direct_chunk((0, 0, 0), nextpix.encode(np.asfortranarray(frame)))
    dataset.id.write_direct_chunk((1, 0, 0), nextpix.encode(frame.T))
    assert_exact(dataset[0], frame.astype(dtype))
    with pytest.raises(OSError, match="the store's chunks have shape"):
        dataset[1]


def test_only_h5pys_own_guess_of_slivers_warns(file):
    with pytest.warns(UserWarning, match=r"chunks=\(1, 512, 512\)") as caught:
        guessed = file.create_dataset("a", (0, 512, 512), "u2", maxshape=(None, 512, 512), **Nextpix())
    assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        file.create_dataset("b", (999, 512, 512), "u2", chunks=guessed.chunks, **Nextpix())
        file.create_dataset("c", (40, 50), "u2", **Nextpix())


def test_routes_that_cannot_store_a_users_model_refuse_it(file):
    with pytest.raises(nextpix.SettingsError, match=r"nextpix\.hdf5\.create_dataset"):
        Nextpix(model=users_model())
    words = words_of(create_dataset(file, "a", picture((8, 8)), model=users_model()))
    with pytest.raises(ValueError, match=r"nextpix\.hdf5\.create_dataset"):
        file.create_dataset("b", (8, 8), "u2", compression=FILTER_ID, compression_opts=words)


def test_a_users_model_travels_with_its_dataset(tmp_path):
    image, model = picture((64, 64)), users_model()
    np.save(tmp_path / "image.npy", image)
    attribute = filter.model_attribute(model.sha256)
    with h5py.File(tmp_path / "source.h5", "w") as source:
        dataset = create_dataset(source, "x", image, model=model)
        assert storage.settings_of(dataset).model == model
        for name in ("copy", "missing", "altered"):
            with h5py.File(tmp_path / f"{name}.h5", "w") as target:
                source.copy("x", target)
                if name == "missing":
                    del target["x"].attrs[attribute]
                if name == "altered":
                    content = dataset.attrs[attribute]
                    content[len(content) // 2] ^= 1
                    target["x"].attrs[attribute] = content
    (tmp_path / "source.h5").unlink()
    script = """
        import nextpix.hdf5, h5py, numpy
        image = numpy.load("image.npy")
        for name in ("missing", "altered"):
            try:
                with h5py.File(name + ".h5") as file:
                    file["x"][:]
            except OSError as error:
                print(error)
        with h5py.File("copy.h5", "r+") as file:
            file["x"][:] = image + 1  # the model is first needed while the dataset closes
        dataset = h5py.File("copy.h5")["x"]  # which leaves no file id open
        assert (dataset[:] == image + 1).all()
        print(nextpix.info(dataset.id.read_direct_chunk((0, 0))[1])["models"])
    """
    missing, altered, used = run_python(tmp_path, script).stdout.splitlines()
    assert f"ModelError: model {model.sha256} is missing" in missing
    assert f"ModelError: model {model.sha256} has been altered" in altered
    assert model.sha256 in used


def test_without_the_filter_reading_fails_and_the_file_says_what_to_install(tmp_path):
    store(HDF5, tmp_path / "a.h5", picture((8, 8)))
    script = """
        import h5py
        dataset = h5py.File("a.h5")["x"]
        print(dataset.id.get_create_plist().get_filter(0)[3])
        dataset[:]
    """
    done = run_python(tmp_path, script, check=False)
    assert "OSError" in done.stderr and "install the Python package nextpix" in done.stdout


@pytest.mark.slow
def test_a_swmr_reader_follows_an_acquisition(tmp_path):
    frames = picture((4, 64, 64))
    np.save(tmp_path / "frames.npy", frames)
    script = """
        import multiprocessing, h5py, numpy, nextpix.hdf5
        frames = numpy.load("frames.npy")
        here, there = multiprocessing.Pipe()

        def follow():
            there.recv()
            dataset = h5py.File("live.h5", swmr=True)["x"]
            for count in range(1, 5):
                there.send("ready")
                there.recv()
                dataset.refresh()
                assert numpy.array_equal(dataset[:], frames[:count])

        reader = multiprocessing.get_context("fork").Process(target=follow)
        reader.start()
        there.close()
        with h5py.File("live.h5", "w", libver="latest") as file:
            layout = dict(shape=(0, 64, 64), dtype="u2", maxshape=(None, 64, 64))
            dataset = nextpix.hdf5.create_dataset(file, "x", **layout)
            file.swmr_mode = True
            here.send("open")
            for count, frame in enumerate(frames, 1):
                here.recv()
                dataset.resize(count, axis=0)
                dataset[-1] = frame
                dataset.flush()
                here.send("written")
            reader.join()
        assert reader.exitcode == 0
    """
    run_python(tmp_path, script)
    assert len(HDF5.chunk_sizes(tmp_path / "live.h5")) == 4
