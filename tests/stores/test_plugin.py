import importlib.metadata
import os
import shutil

import h5py
import numpy as np
import pytest
import xarray as xr
from stores.kit import HDF5, assert_exact, largest_error, picture, read, run, run_python, users_model

import nextpix
import nextpix.xarray
from nextpix.convert import convert
from nextpix.hdf5 import FILTER_ID, Nextpix, create_dataset, plugin, storage

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="the plugin needs a C compiler")
needs_tools = pytest.mark.skipif(
    not (shutil.which("h5repack") and shutil.which("ncdump")), reason="needs hdf5-tools and netcdf-bin"
)
IMAGE = picture((3, 64, 64), ">u2")


def tool(folder, *command, **options):
    return run(*command, cwd=folder, HDF5_PLUGIN_PATH=plugin.path(), **options)


def python(folder, script):
    np.save(folder / "image.npy", IMAGE)
    return run_python(folder, script, HDF5_PLUGIN_PATH=plugin.path())


@pytest.fixture
def folder(tmp_path):
    """With the image as it is, and compressed with a user's model."""
    path = tmp_path / "données 1"
    path.mkdir()
    with h5py.File(path / "plain.h5", "w") as file:
        file["x"] = IMAGE
        file["names"] = np.array([b"text"] * 2000)
    with h5py.File(path / "ours.h5", "w") as file:
        create_dataset(file, "x", IMAGE, chunks=(1, 64, 64), model=users_model())
    return path


@pytest.mark.slow
def test_the_check_passes():
    assert plugin.check() == plugin.path()


def test_a_missing_plugin_says_what_it_needs(monkeypatch):
    monkeypatch.setattr(importlib.metadata, "files", lambda _: [])
    with pytest.raises(nextpix.NextpixError, match="C compiler"):
        plugin.path()


@needs_tools
def test_h5dump_reads_with_the_plugin_and_names_the_package_without(folder):
    tool(folder, "h5dump", "-d", "x", "-b", "FILE", "-o", "samples", "ours.h5")
    assert (folder / "samples").read_bytes() == IMAGE.tobytes()
    without = run("h5dump", "-p", "-d", "x", "ours.h5", cwd=folder, check=False)
    assert without.returncode and "install the Python package nextpix" in without.stdout


@needs_tools
@pytest.mark.slow
def test_h5repack_writes_and_h5diff_agrees(folder):
    done = tool(
        folder, "h5repack", "-l", "x:CHUNK=2x64x64", "-f", f"UD={FILTER_ID},0,2,1,0", "plain.h5", "a.h5"
    )
    tool(folder, "h5diff", "plain.h5", "a.h5")
    assert sum(HDF5.chunk_sizes(folder / "a.h5")) < IMAGE.nbytes / 2, done.stderr
    with h5py.File(folder / "a.h5") as file:
        assert storage.settings_of(file["x"]).level == "fast"
        assert file["names"][0] == b"text"


@needs_tools
@pytest.mark.slow
def test_h5repack_applies_a_bound(folder):
    words = Nextpix(abs_error=3).filter_options
    option = ",".join(map(str, [f"x:UD={FILTER_ID}", 0, len(words), *words]))
    tool(folder, "h5repack", "-f", option, "plain.h5", "a.h5")
    assert largest_error(read(HDF5, folder / "a.h5"), IMAGE) == 3


@needs_tools
@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [[], ["-l", "x:CHUNK=3x32x32"], ["-f", "GZIP=1"], ["-f", f"UD={FILTER_ID},0,0"]], ids=str
)
def test_a_users_model_survives_h5repack(folder, options):
    tool(folder, "h5repack", *options, "ours.h5", "a.h5")
    (folder / "ours.h5").unlink()
    tool(folder, "h5diff", "--exclude-attribute", "/x", "plain.h5", "a.h5", "x")
    assert_exact(read(HDF5, folder / "a.h5"), IMAGE)
    assert sum(HDF5.chunk_sizes(folder / "a.h5")) < 0.7 * IMAGE.nbytes


@needs_tools
def test_a_users_model_leaves_a_classic_netcdf_file_classic(folder):
    xr.Dataset({"x": (("t", "row", "column"), IMAGE.astype("i2"))}).to_netcdf(
        folder / "a.nc", format="NETCDF4_CLASSIC"
    )
    convert(folder / "a.nc", folder / "b.nc", model=users_model())
    assert "nextpix_model_" in (dump := tool(folder, "ncdump", "b.nc").stdout)
    assert dump.partition("data:")[2] == tool(folder, "ncdump", "a.nc").stdout.partition("data:")[2]
    script = "import nextpix.xarray, xarray; print(int(xarray.open_dataset('b.nc').x.sum()))"
    assert int(run_python(folder, script).stdout) == IMAGE.astype("i2").sum()


@needs_tools
def test_without_the_plugin_h5repack_drops_the_dataset(folder):
    run("h5repack", "-f", "GZIP=1", "ours.h5", "a.h5", cwd=folder)
    with h5py.File(folder / "a.h5") as file:
        assert "x" not in file


@needs_tools
@pytest.mark.slow
def test_ncdump_reads(folder):
    dataset = xr.Dataset({"x": (("t", "row", "column"), IMAGE.astype("i2"))})
    settings = nextpix.xarray.encoding(dataset, engine="h5netcdf")
    dataset.to_netcdf(folder / "a.nc", engine="h5netcdf", encoding=settings)
    for name in ("a.nc", "ours.h5"):
        text = tool(folder, "ncdump", "-v", "x", name).stdout.partition("data:")[2]
        assert [int(n) for n in text.strip(" \n;}").removeprefix("x =").split(",")] == IMAGE.ravel().tolist()


@pytest.mark.slow
def test_two_hdf5_libraries_threads_fork_and_a_dead_worker(folder):
    script = """
        import multiprocessing, threading, h5py, netCDF4, numpy, psutil
        from concurrent.futures import ThreadPoolExecutor
        image = numpy.load("image.npy")

        def with_h5py():
            with h5py.File("ours.h5") as file:
                assert (file["x"][:] == image).all()

        def with_netcdf():
            with netCDF4.Dataset("ours.h5") as file:
                assert (file["x"][:] == image).all()

        with_netcdf()
        h5py.File("ours.h5", "r+").close()  # the worker holds no lock on it
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda read: [read() for _ in range(10)], [with_h5py, with_netcdf]))

        stop = threading.Event()
        busy = threading.Thread(target=lambda: [with_netcdf() for _ in iter(stop.is_set, True)])
        busy.start()
        child = multiprocessing.get_context("fork").Process(target=with_h5py)
        child.start()
        stop.set()
        child.join()
        busy.join()
        assert child.exitcode == 0

        (worker,) = psutil.Process().children()
        worker.kill()
        try:
            with_h5py()
        except OSError as error:
            print(error)
    """
    assert "nextpix: the worker process died" in python(folder, script).stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "preparation"),
    [(8200, ""), (64, "resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 24,) * 2)"), (64, "os.close(0)")],
    ids=["a chunk over 64 MiB", "a limit on file size", "no standard input"],
)
def test_chunks_arrive_with_or_without_shared_memory(folder, rows, preparation):
    script = f"""
        import os, resource, signal, h5py, numpy
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        image = numpy.zeros(({rows}, 4096), "u2")
        image[-64:, -64:] = numpy.load("image.npy")[0]
        with h5py.File("a.h5", "w") as file:
            {preparation}
            fast = dict(compression=52824, compression_opts=(1, 0))
            file.create_dataset("x", data=image, chunks=image.shape, **fast)
        assert (h5py.File("a.h5")["x"][:] == image).all()
    """
    python(folder, script)
    assert sum(HDF5.chunk_sizes(folder / "a.h5")) < 50_000


@pytest.mark.slow
def test_errors_reach_the_program_and_the_plugin_goes_on(folder):
    with h5py.File(folder / "ours.h5", "r+") as file:
        file["x"].attrs.clear()
    script = """
        import threading, time, h5py, numpy, psutil
        image = numpy.load("image.npy")
        file = h5py.File("a.h5", "w")

        def kill_the_worker():
            while not (children := psutil.Process().children()):
                time.sleep(0.01)
            children[0].kill()

        threading.Thread(target=kill_the_worker).start()
        for attempt in [
            lambda: h5py.File("ours.h5")["x"][:],
            lambda: h5py.File("ours.h5")["x"][:],
            lambda: file.create_dataset("a", data=image, shuffle=True, compression=52824),
        ]:
            try:
                attempt()
            except (OSError, ValueError) as error:
                print(error)
        file.create_dataset("x", data=image, chunks=(1, 64, 64), fillvalue=5, compression=52824)
        file.close()
    """
    died, missing, refused = python(folder, script).stdout.splitlines()
    assert "died" in died and f"{users_model().sha256} is missing" in missing and "first filter" in refused
    assert len(HDF5.chunk_sizes(folder / "a.h5")) == 3
    assert_exact(read(HDF5, folder / "a.h5"), IMAGE)


@needs_tools
def test_a_copy_that_finds_no_worker_says_so(folder, tmp_path):
    copy = shutil.copytree(plugin.path(), tmp_path / "elsewhere")
    command = shutil.which("h5dump"), "-d", "x", "ours.h5"
    done = run(*command, cwd=folder, check=False, HDF5_PLUGIN_PATH=copy, PATH=os.devnull)
    assert done.returncode and "cannot run nextpix-hdf5-worker" in done.stderr


@needs_tools
def test_the_worker_ignores_the_settings_of_the_programs_python(folder):
    (folder / "other").mkdir()
    (folder / "other/numpy.py").write_text("raise SystemExit('the numpy of another Python')")
    names = "PYTHONPATH", "PYTHONHOME", "PYTHONPLATLIBDIR", "PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__"
    command = "h5dump", "-d", "x", "ours.h5"
    tool(folder, *command, **dict.fromkeys(names, folder / "other"))
    assert "another Python" in tool(folder, *command, check=False, NEXTPIX_PYTHONPATH=folder / "other").stderr
