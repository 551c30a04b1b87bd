"""Runs each `nextpix` command in an installation. It works, or it names an extra that really is absent."""

import contextlib
import importlib.util
import io
import signal
import tempfile
from pathlib import Path

import h5py
import numpy as np
import tifffile
import zarr
from PIL import Image

from nextpix import cli

IMAGE = np.random.default_rng(0).poisson(np.arange(128) + 50, (2, 96, 128)).astype("u2")
INSTALLED = {
    None: True,
    "zarr3": not zarr.__version__.startswith("2."),
    "cluster": importlib.util.find_spec("distributed"),
    "plot": importlib.util.find_spec("matplotlib"),
    "serve": importlib.util.find_spec("aiohttp") and not zarr.__version__.startswith("2."),
    "train": importlib.util.find_spec("torch"),
}
# Each with the extra that it needs. Later ones read what earlier ones wrote.
COMMANDS = [
    ("--version", None),
    ("--help", None),
    ("doctor", None),
    ("plugin-path", None),
    ("sample -n 4", None),
    ("filters -n 4", None),
    ("train plain.npy -o model.onnx --seconds 1", "train"),
    ("estimate plain.h5", None),
    *((f"convert plain.{kind} from-{kind}.h5", None) for kind in ("h5", "npy", "npz", "png", "tif")),
    ("convert plain.h5 lossy.h5 --abs-error 2", None),
    ("noise plain.tif", None),
    ("noise plain.tif --plot curve.png", "plot"),
    ("advise plain.h5 -o bounds.toml", None),
    ("advise plain.h5 --plot bounds.png", "plot"),
    ("convert plain.h5 advised.h5 --bounds bounds.toml", None),
    ("convert plain.h5 cluster.h5 --scheduler {scheduler}", "cluster"),
    ("info from-h5.h5", None),
    ("serve from-h5.h5", "serve"),
    ("verify from-npy.h5", None),
    ("verify plain.h5 lossy.h5 --plot loss.png", "plot"),
    ("restore from-h5.h5 back.h5", None),
    ("restore from-h5.h5 back.tif", None),
    ("convert deflated.tif deflated.h5", None),
    ("convert plain.npy 3.zarr --shards", "zarr3"),
    ("convert plain.zarr 2.zarr", "zarr3"),
    ("restore from-h5.h5 back.zarr", "zarr3"),
    ("estimate plain.zarr", "zarr3"),
    ("info plain.zarr", "zarr3"),
    ("convert plain.zarr from-zarr.h5", "zarr3"),
    ("convert tree converted", "zarr3"),
]


def write_sources():
    np.save("plain.npy", IMAGE)
    np.savez("plain.npz", x=IMAGE)
    Image.fromarray(IMAGE[0].astype("u1")).save("plain.png")
    Path("tree").mkdir()
    for name in ("plain.tif", "tree/plain.tif"):
        tifffile.imwrite(name, IMAGE)
    tifffile.imwrite("deflated.tif", IMAGE, compression="zlib", tile=(32, 32))
    with h5py.File("plain.h5", "w") as file:
        file.create_dataset("x", data=IMAGE, compression="gzip")
    format_2 = {"zarr_format": 2} if INSTALLED["zarr3"] else {}
    zarr.create(IMAGE.shape, dtype=IMAGE.dtype, store="plain.zarr", **format_2)[...] = IMAGE


class Output(io.StringIO):
    def write(self, text):
        if text.startswith("http://"):  # the server is up, and only Ctrl-C ends it
            signal.raise_signal(signal.SIGINT)
        return super().write(text)


def run(command):
    """(exit status, what it printed). In this process, which saves a start for each."""
    printed = Output()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        try:
            cli.main(command.split())
        except SystemExit as stop:
            return stop.code, printed.getvalue()
    raise AssertionError("`main` returned")


@contextlib.contextmanager
def scheduler():
    if not INSTALLED["cluster"]:
        yield "never-used"
        return
    from distributed import LocalCluster

    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=1, **options) as cluster:
        yield cluster.scheduler_address


def main():
    names = {command.callback.__name__.replace("_", "-") for command in cli.app.registered_commands}
    assert not names - {command.split()[0] for command, _ in COMMANDS}, "a command is not in the list"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), scheduler() as address:
        write_sources()
        for command, extra in [*COMMANDS, *((f"{name} --help", None) for name in names)]:
            status, printed = run(command.format(scheduler=address))
            if INSTALLED[extra]:
                assert status == 0, (command, status, printed)
            else:
                assert status == 1 and f"nextpix[{extra}]" in printed, (command, status, printed)
        with h5py.File("back.h5") as file:
            assert np.array_equal(file["x"], IMAGE)
        assert np.array_equal(tifffile.imread("back.tif"), IMAGE)
        assert Image.open("samples.png").size == Image.open("filters.png").size == (60, 60)


if __name__ == "__main__":
    main()
