"""Makes the installed release's stores, once: `PYTHONPATH=tests python tests/frozen/make_stores.py`.

They stand for users' archives, so this refuses to replace them.
"""

import json
import shutil
import tempfile

import h5py
import numpy as np
import zarr
from frozen.promises import pinned
from frozen.release import FIRST, SECOND, installed_release
from frozen.store_digest import digest

import nextpix.hdf5

FILL = 77


def waves():
    rows, columns = np.indices((40, 44))
    noise = np.random.default_rng(0).normal(0, 2, (2, 40, 44))
    field = 120 + 60 * np.sin(rows / 6) * np.cos(columns / 9) + noise
    gappy = field.astype("f4")
    gappy[:, :4, :9], gappy[1, 20, 20:24] = np.nan, [FILL, -1.5, 1e20, np.inf]
    return field, noise, gappy


def first_cases():
    """Name, array and settings. A bound "with the codec" is given before there is data."""
    field, noise, gappy = waves()
    shipped = nextpix.load_model("intensity-fast")
    own = type(shipped)(shipped.role, shipped.params, {**shipped.tensors, "mark": np.ones(1, "u1")})
    for level in ("fast", "default", "max"):
        yield level, field.astype("u2"), {"level": level}
    yield "big-endian", (field - 120).astype(">i2"), {}
    yield "bool", field > 130, {}
    yield "labels", (field // 40).astype("u4") * 1001, {}
    yield "complex", (field + 1j * noise).astype("c8")[:1], {}
    yield "shipped-model", field.astype("u1"), {"model": "intensity-fast"}
    yield "users-model", field.astype("u1"), {"model": own}
    yield "abs-with-codec", gappy, {"abs_error": 0.1, "keep": (-1.5, 1e20, -3)}
    yield "rel-with-codec", gappy, {"rel_error": 0.01}
    yield "abs-written-once", gappy, {"abs_error": 0.1}
    yield "rms-written-once", field.astype("u1"), {"rms_error": 4}


def second_cases():
    field, noise, gappy = waves()
    fast, camera = {"level": "fast"}, {"noise_error": 0.5, "noise": (2.2, -10.25, 3.5)}
    yield "fast", field.astype("u2"), fast
    yield "default", field.astype("u2"), {}
    yield "big-endian", (field - 120).astype(">i2"), fast
    yield "bool", field > 130, fast
    yield "labels", (field // 40).astype("u4") * 1001, fast
    yield "events", (noise > 4.5).astype("u1"), {}
    yield "shipped-model", field.astype("u1"), {"model": "intensity-default-2"}
    yield "noise-with-codec", field.astype("u2"), fast | camera
    yield (
        "noise-floats-with-codec",
        gappy,
        fast | camera | {"keep": (-1.5, 1e20), "valid_range": (70.1, None)},
    )
    yield (
        "range-with-codec",
        gappy,
        fast | {"abs_error": 2, "valid_range": (61, 171.3), "limits": (101, 130.5)},
    )
    yield "limits-with-codec", field.astype("i2"), fast | {"rel_error": 0.05, "limits": (110,)}
    yield "noise-written-once", field.astype("u2"), camera
    yield "range-written-once", gappy, fast | {"abs_error": 2, "valid_range": (None, 171.3)}


CASES = {FIRST: first_cases, SECOND: second_cases}


def digests_of(cases, group):
    return {
        name: digest(pinned(array, settings, lambda name=name: group[name][...]))
        for name, array, settings in cases
    }


def write_cases(cases, create, fill_keyword):
    for name, array, settings in cases:
        options = {"chunks": (1, 40, 32), fill_keyword: np.array(FILL).astype(array.dtype)[()], **settings}
        if name.endswith("with-codec"):
            create(name, shape=array.shape, dtype=array.dtype, **options)[...] = array
        else:
            create(name, data=array, **options)


def main():
    import nextpix.zarr  # not above: the tests read the cases under zarr-python 2 as well

    release = installed_release()
    folder, cases = release.stores, list(CASES[release]())
    folder.mkdir()
    digests = {}
    zarr_stores = {
        "zarr2.zip": {"zarr_format": 2},
        "zarr2-f-order.zip": {"zarr_format": 2, "order": "F"},
        "zarr3.zip": {"zarr_format": 3},
        "zarr3-shards.zip": {"zarr_format": 3, "shards": (2, 40, 64)},
    }
    for file, options in zarr_stores.items():
        with tempfile.TemporaryDirectory() as scratch:
            group = zarr.create_group(scratch, zarr_format=options["zarr_format"])

            def create(name, group=group, options=options, **arguments):
                return nextpix.zarr.create_array(group, name=name, **options, **arguments)

            write_cases(cases, create, "fill_value")
            digests[file] = digests_of(cases, group)
            shutil.make_archive(str(folder / file).removesuffix(".zip"), "zip", scratch)
    with h5py.File(folder / "datasets.h5", "w") as file:
        write_cases(
            cases, lambda name, **arguments: nextpix.hdf5.create_dataset(file, name, **arguments), "fillvalue"
        )
    with h5py.File(folder / "datasets.h5") as file:
        digests["datasets.h5"] = digests_of(cases, file)
    (folder / "digests.json").write_text(json.dumps(digests, indent=1) + "\n")


if __name__ == "__main__":
    main()
