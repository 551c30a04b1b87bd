"""A series costs little beside its samples, and gains from the planes before."""

import resource

import numpy as np
import pytest
from convert.samples import image, run_python
from convert.series.folders import FAST, comes_back, planes
from convert.test_removing_sources import files_in
from convert.trees import bytes_in
from skimage.filters import gaussian

import nextpix
from nextpix.convert import convert, estimate
from nextpix.format import models


def test_many_planes_cost_little_and_few_are_open(tmp_path):
    stack = image((300, 64, 72))
    tree = planes(tmp_path / "in", range(1, 301), stack=stack, description="the same long header " * 200)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    done = run_python(
        f"import resource, sys; resource.setrlimit(resource.RLIMIT_NOFILE, (40, {most}))\n"
        "from nextpix.convert import convert, restore\n"
        "assert convert(*sys.argv[1:3], level='fast', jobs=1).ok and restore(*sys.argv[2:], jobs=1).ok",
        *(tree, tmp_path / "out", tmp_path / "back"),
    )
    assert done.returncode == 0, done.stderr
    size = bytes_in(tmp_path / "out")
    assert (
        len(files_in(tmp_path / "out")) < 10 and size < len(nextpix.encode(stack, level="fast")) + 300 * 200
    )
    assert estimate(tree).levels["fast"].bytes == pytest.approx(size, rel=0.1)


@pytest.mark.parametrize(("side", "chunks"), [(512, (10, 512, 512)), (1500, (7, 750, 750))])
def test_large_planes_gain_from_those_before_them_too(tmp_path, side, chunks):
    plane = np.zeros((1, side, side), "u1")
    assert estimate(planes(tmp_path, range(20), stack=plane)).arrays[0].chunks == chunks


def test_a_smooth_volume_gains_from_the_planes_before(tmp_path):
    volume = gaussian(np.random.default_rng(0).normal(size=(16, 96, 96)), (3, 1, 1))
    volume = (9000 + 1000 * volume / volume.std()).astype("u2")
    convert(planes(tmp_path / "in", range(1, 17), stack=volume), tmp_path / "out", **FAST)
    assert bytes_in(tmp_path / "out") < 0.9 * sum(len(nextpix.encode(one, level="fast")) for one in volume)


def test_a_users_model_is_stored_once(tmp_path):
    shipped = nextpix.load_model("intensity-fast")
    name = next(name for name in shipped.tensors if "bias" in name)
    mine = models.Model(shipped.role, shipped.params, {**shipped.tensors, name: shipped.tensors[name] + 1})
    (model := tmp_path / "mine.onnx").write_bytes(models.to_onnx(mine))
    tree = planes(tmp_path / "in")
    for target, more in {"shipped": {}, "own": {"model": model}}.items():
        assert convert(tree, tmp_path / target, to="zarr", chunks=(4, 64, 72), jobs=1, **more).ok
    assert 0.2 < (bytes_in(tmp_path / "own") - bytes_in(tmp_path / "shipped")) / model.stat().st_size < 1.5
    model.unlink()
    assert comes_back(tree, tmp_path / "own")
