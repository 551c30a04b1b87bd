"""The converter on a dask cluster that listens on loopback only."""

import os
import signal
import socket

import h5py
import netCDF4
import numpy as np
import pytest
from convert.samples import content_of, hdf5_file, image, run
from distributed import Client, LocalCluster

from nextpix import NextpixError
from nextpix.convert import convert, verify
from nextpix.convert.content import blocks
from nextpix.convert.write import on_cluster

LOOPBACK = {
    "host": "127.0.0.1",
    "protocol": "tcp",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}
TARGETS = [("t.h5", {}), ("t.zarr", {"shards": (2, 64, 64)})]


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "_LEAST_BLOCK_BYTES", 1)  # so that a small file makes many tasks
    return hdf5_file(
        tmp_path / "a.h5", stack=image((48, 64, 64)), other=image((2, 64, 64), "f4"), note="text"
    )


def test_a_cluster_writes_the_same_bytes(source, capsys):
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **LOOPBACK) as local:
        for name, options in TARGETS:
            here, there = source.with_name(f"here_{name}"), source.with_name(name)
            convert(source, here, chunks=(1, 64, 64), level="fast", abs_error={"other": 0.5}, **options)
            arguments = (
                "--chunks",
                "1,64,64",
                "--level",
                "fast",
                "--abs-error",
                "other=0.5",
                *["--shards", "2,64,64"] * bool(options),
            )
            assert (
                run(capsys, "convert", source, there, "--scheduler", local.scheduler_address, *arguments)[0]
                == 0
            )
            assert content_of(there) == content_of(here)
        convert(
            source.with_name("t.zarr"),
            source.with_name("again.zarr"),
            scheduler=local.scheduler_address,
            level="fast",
        )
        assert verify(source, source.with_name("again.zarr")).ok
        assert all(worker.state.executed_count > 5 for worker in local.workers.values())
        h5py.File(source, "a").close()  # no worker has kept it open


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), TARGETS)
def test_a_worker_is_killed_halfway(source, name, options):
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as local, Client(local) as client:
        victims = list(client.run(os.getpid).values())[:1]

        def kill(name, done, total):
            if victims and done > total / 3:
                os.kill(victims.pop(), signal.SIGKILL)

        convert(
            source,
            source.with_name(name),
            scheduler=client,
            progress=kill,
            chunks=(1, 64, 64),
            level="fast",
            **options,
        )
    assert not victims
    assert verify(source, source.with_name(name)).ok and verify(source.with_name(name)).ok


def test_a_scheduler_that_does_not_answer(source, monkeypatch):
    monkeypatch.setattr(on_cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(NextpixError, match="cannot reach a dask scheduler"):
            convert(source, source.with_name("t.h5"), scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")
    assert list(source.parent.iterdir()) == [source]


def test_workers_fill_up_and_unpack_as_this_machine_does(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        for name, length in {"time": None, "y": 64, "x": 64}.items():
            file.createDimension(name, length)
        file.createVariable("time", "f8", "time")[:] = [0, 1, 2]
        packed = file.createVariable("v", "i2", ("time", "y", "x"), fill_value=-1)
        packed.scale_factor = np.float32(0.3)
        packed[:2] = image((2, 64, 64))
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **LOOPBACK) as local:
        for source, target in (("a.nc", "t.zarr"), ("t.zarr", "back.nc")):
            convert(tmp_path / source, tmp_path / target, scheduler=local.scheduler_address, level="fast")
    with h5py.File(tmp_path / "a.nc") as old, h5py.File(tmp_path / "back.nc") as new:
        assert np.array_equal(new["v"][:2], old["v"]) and (new["v"][2] == -1).all()


def test_workers_rearrange_axes_for_ome_zarr(tmp_path):
    np.save(source := tmp_path / "a.npy", image((2, 64, 64, 3)))
    convert(source, tmp_path / "here.ome.zarr", level="fast")
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **LOOPBACK) as local:
        convert(source, tmp_path / "there.ome.zarr", level="fast", scheduler=local.scheduler_address)
    assert content_of(tmp_path / "there.ome.zarr") == content_of(tmp_path / "here.ome.zarr")
