"""A bound stays with the array that it was given to, and holds there. These run on zarr-python 2 too."""

import copy
import json
import pickle
import re
import types
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr

import nextpix
import nextpix.numcodecs
from nextpix.stores import zarr_private

IS_ZARR_2 = zarr.__version__.startswith("2.")
if not IS_ZARR_2:
    import zarr.codecs.numcodecs as borrowed
    from zarr.codecs import ShardingCodec, TransposeCodec

    import nextpix.zarr

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:Numcodecs codecs are not in")
needs_zarr_3 = pytest.mark.skipif(IS_ZARR_2, reason="needs zarr-python 3")
KINDS = ["2", "2-filter"] + ([] if IS_ZARR_2 else ["3", "3-shards", "3-own-shards", "3-transposed"])
every_kind = pytest.mark.parametrize("kind", KINDS)
RAIN = np.random.default_rng(0).gamma(1, 4, (4, 12, 16)).astype("f4")
LAYOUT = {"shape": RAIN.shape, "dtype": "f4", "chunks": (1, 12, 16)}
BOUND = 0.7


def lossy_2():
    return nextpix.numcodecs.Nextpix(abs_error=BOUND, keep=())


def arguments(kind):
    """For `create`, with a lossy codec that is the user's own."""
    if kind == "2":
        return {"compressor": lossy_2()}
    if kind == "2-filter":
        return {"filters": [lossy_2()], "compressor": numcodecs.Zlib()}
    codec = nextpix.zarr.Nextpix(abs_error=BOUND)
    return {
        "3": {"serializer": codec, "compressors": None},
        "3-shards": {"serializer": codec, "shards": (2, 12, 16)},
        "3-own-shards": {
            "serializer": ShardingCodec(chunk_shape=(1, 6, 16), codecs=[codec]),
            "compressors": None,
        },
        "3-transposed": {"serializer": codec, "filters": [TransposeCodec(order=(0, 2, 1))]},
    }[kind]


def create(path, **options):
    if "compressor" not in options:
        return zarr.create_array(path, **LAYOUT | options)
    return zarr.create(store=str(path), **LAYOUT | options, **({} if IS_ZARR_2 else {"zarr_format": 2}))


def reopen(path):
    return zarr.open_array(str(path), mode="r+")


def error_after_writing(array, values=RAIN):
    array[...] = values
    return np.abs(array[...].astype("f8") - values).max()


def has_bound(path):
    (document,) = [file for file in (path / "zarr.json", path / ".zarray") if file.exists()]
    return "abs_error" in document.read_text()


def assert_rounds(array, path):
    assert has_bound(path)
    for handle in (array, reopen(path)):
        assert BOUND / 2 < error_after_writing(handle) <= BOUND


def assert_lossless(array, path):
    array.attrs["units"] = "mm/s"
    assert not has_bound(path)
    assert error_after_writing(array) == 0 == error_after_writing(reopen(path))


def like(array, path):
    options = {} if IS_ZARR_2 else {"zarr_format": array.metadata.zarr_format}
    return zarr.zeros_like(array, store=str(path), **options)


def handles(array, path):
    return [array, reopen(path), pickle.loads(pickle.dumps(reopen(path))), copy.deepcopy(array)]


@every_kind
def test_the_fill_value_stays_exact_though_keep_lacks_it(kind, tmp_path):
    for handle in handles(create(tmp_path / "a", **arguments(kind), fill_value=3.25), tmp_path / "a"):
        handle[0, :8] = RAIN[0, :8]
        assert (handle[0, 8:] == 3.25).all() and (handle[0, :8] != RAIN[0, :8]).any()


@every_kind
def test_an_array_made_from_another_is_lossless_and_the_other_keeps_its_bound(kind, tmp_path):
    for n, source in enumerate(handles(create(tmp_path / "a", **arguments(kind)), tmp_path / "a")):
        assert_lossless(like(source, tmp_path / f"like{n}"), tmp_path / f"like{n}")
        if not IS_ZARR_2:
            assert_lossless(zarr.from_array(tmp_path / f"from{n}", data=source), tmp_path / f"from{n}")
        source.attrs["step"] = n
        source.resize((5, 12, 16))
        source.resize(RAIN.shape)
        assert_rounds(source, tmp_path / "a")


@every_kind
def test_a_users_codec_serves_any_number_of_arrays(kind, tmp_path):
    own = arguments(kind)
    for n in range(4):
        options = [own, own, copy.deepcopy(own), pickle.loads(pickle.dumps(own))][n]
        array = create(tmp_path / str(n), **options)
        like(array, tmp_path / f"like{n}")
        assert_rounds(array, tmp_path / str(n))


@needs_zarr_3
def test_a_configuration_is_the_users_own(tmp_path):
    old, new = create(tmp_path / "2", **arguments("2")), create(tmp_path / "3", **arguments("3"))
    assert (old.compressors[0], new.serializer) == (lossy_2(), arguments("3")["serializer"])
    config, entry = old.compressors[0].get_config(), new.serializer.to_dict()
    assert old.metadata.to_dict()["compressor"] == config and old.metadata == reopen(tmp_path / "2").metadata
    for n, options in enumerate(
        [
            {"compressors": config, "zarr_format": 2},
            {"compressors": numcodecs.get_codec(config), "zarr_format": 2},
            {"serializer": entry},
            {"serializer": nextpix.zarr.Nextpix.from_dict(entry)},
        ]
    ):
        assert_rounds(create(tmp_path / f"copy{n}", **options), tmp_path / f"copy{n}")
    assert_rounds(old, tmp_path / "2")


@every_kind
def test_the_bound_outlasts_consolidating(kind, tmp_path):
    options = {} if IS_ZARR_2 else {"zarr_format": int(kind[0])}
    zarr.open_group(str(tmp_path), mode="w", **options)
    create(tmp_path / "a", **arguments(kind))
    zarr.consolidate_metadata(str(tmp_path))
    group = zarr.open_consolidated(str(tmp_path), mode="r+")
    if not IS_ZARR_2:
        group.attrs["history"] = "edited"
        group.create_array("b", shape=(1,), dtype="u1")
        del group["b"]
    assert_lossless(like(group["a"], tmp_path / "like"), tmp_path / "like")
    assert_rounds(group["a"], tmp_path / "a")
    assert_rounds(zarr.open_consolidated(str(tmp_path), mode="r+")["a"], tmp_path / "a")


def test_a_bound_holds_along_one_axis_in_format_2(tmp_path):
    array = create(tmp_path, compressor=lossy_2(), shape=RAIN.size, chunks=500)
    assert BOUND / 2 < error_after_writing(array, RAIN.ravel()) <= BOUND
    with pytest.raises(nextpix.SettingsError, match="flat data"):
        lossy_2().encode(RAIN.ravel())


FILTERS = [numcodecs.Delta("f4"), numcodecs.Shuffle(4), numcodecs.BitRound(23), numcodecs.AsType("f8", "f4")]


@pytest.mark.parametrize("before", FILTERS, ids=repr)
def test_a_bound_behind_a_filter_in_format_2(before, tmp_path):
    for options in (
        {"filters": [before], "compressor": lossy_2()},
        {"filters": [before, lossy_2()], "compressor": None},
    ):
        with pytest.raises(nextpix.SettingsError, match="behind a filter"):
            create(tmp_path / "refused", **options)
    lossless = create(tmp_path / "a", filters=[before], compressor=nextpix.numcodecs.Nextpix())
    control = create(tmp_path / "control", filters=[before], compressor=None)
    lossless[...] = control[...] = RAIN
    assert np.array_equal(lossless[...], control[...])

    # Release 0.1.0 made such arrays.
    document = json.loads((tmp_path / "a/.zarray").read_text())
    (tmp_path / "a/.zarray").write_text(json.dumps(document | {"compressor": lossy_2().get_config()}))
    for array in handles(reopen(tmp_path / "a"), tmp_path / "a"):
        array.resize(RAIN.shape)
        array[...] = RAIN
        assert np.array_equal(array[...], control[...]) and has_bound(tmp_path / "a")


@pytest.mark.skipif(not IS_ZARR_2, reason="only zarr-python 2 has views")
def test_a_view_with_a_filter_writes_exactly(tmp_path):
    view = create(tmp_path, compressor=lossy_2()).view(filters=[numcodecs.Delta("f4")])
    assert error_after_writing(view, np.rint(RAIN * 8) / 8) == 0


def chains_with_a_filter(codec):
    before = borrowed.FixedScaleOffset(offset=0, scale=1000, dtype="f4")
    yield [before, codec]
    yield [ShardingCodec(chunk_shape=(1, 6, 16), codecs=[before, codec])]
    yield [before.to_dict(), codec.to_dict()]
    if hasattr(zarr.codecs, "ScaleOffset"):
        yield [zarr.codecs.ScaleOffset(scale=0.25), ShardingCodec(chunk_shape=(1, 6, 16), codecs=[codec])]


@needs_zarr_3
def test_a_bound_behind_a_filter_in_format_3(tmp_path):
    for *filters, last in chains_with_a_filter(nextpix.zarr.Nextpix(abs_error=BOUND)):
        for make, options in [
            (zarr.create, {"codecs": [*filters, last]}),
            (zarr.open_array, {"codecs": [*filters, last], "mode": "w"}),
            (zarr.create_array, {"filters": filters, "serializer": last}),
            (zarr.create_array, {"filters": filters, "serializer": last, "shards": (2, 12, 16)}),
        ]:
            with pytest.raises(nextpix.SettingsError, match="behind a filter"):
                make(store={}, **LAYOUT, **options)

    for n, codecs in enumerate(chains_with_a_filter(nextpix.zarr.Nextpix())):
        path = tmp_path / str(n)
        lossless_error = error_after_writing(zarr.create(store=path, **LAYOUT, codecs=codecs))
        # Release 0.1.0 made such arrays.
        document = (path / "zarr.json").read_text()
        (path / "zarr.json").write_text(document.replace('"level": "default"', '"abs_error": 50'))
        for array in handles(reopen(path), path):
            array.resize(RAIN.shape)
            assert error_after_writing(array) == lossless_error and has_bound(path)


@pytest.mark.parametrize(
    "after",
    [*FILTERS, numcodecs.PackBits(), numcodecs.Quantize(1, "f4"), numcodecs.FixedScaleOffset(0, 0.5, "u1")],
    ids=repr,
)
def test_a_follower_that_would_ruin_chunks_is_refused_in_format_2(after, tmp_path):
    codec = nextpix.numcodecs.Nextpix()
    for options in (
        {"filters": [codec], "compressor": after},
        {"filters": [codec, after], "compressor": None},
    ):
        with pytest.raises(nextpix.SettingsError, match="cannot follow nextpix"):
            create(tmp_path, **options)
    harmless = create(tmp_path, filters=[codec, numcodecs.CRC32()], compressor=numcodecs.Blosc())
    assert error_after_writing(harmless) == 0


@needs_zarr_3
@pytest.mark.parametrize("shards", [None, (2, 12, 16)])
def test_a_follower_that_would_ruin_chunks_is_refused_in_format_3(shards):
    options = {"serializer": nextpix.zarr.Nextpix(), "shards": shards}
    with pytest.raises(nextpix.SettingsError, match="cannot follow nextpix"):
        create({}, **options, compressors=[borrowed.Shuffle(elementsize=4)])
    assert error_after_writing(create({}, **options, compressors=[borrowed.Zlib(), borrowed.CRC32()])) == 0


def test_one_module_holds_the_private_names_of_each_library():
    private = re.compile(r"\bzarr\.(core|storage\._)|xarray(\.| import )(conventions|core|coding)")
    sources = Path(nextpix.__file__).parent.rglob("*.py")
    users = {path.name for path in sources if private.search(path.read_text(encoding="utf-8"))}
    assert users == {"zarr_private.py", "xarray_private.py"}


def rename(monkeypatch, changed):
    """As if a new version of zarr gave these functions other names."""
    real = zarr_private.frames_of

    def disguised(frame):
        if not {frame.f_code.co_name, frame.f_code.co_qualname} & changed:
            return frame
        return types.SimpleNamespace(f_code=rename.__code__, f_locals=frame.f_locals)

    monkeypatch.setattr(zarr_private, "frames_of", lambda library: list(map(disguised, real(library))))


INSPECTED = [
    *("init_array", "_create_v2", "_create_v3", "_init_array_metadata", "Array._load_metadata_nosync"),
    *("ArrayV2Metadata.to_dict", "ArrayV2Metadata.__init__", "ArrayV3Metadata.__init__"),
]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind in ("2", "3", "3-shards")])
@pytest.mark.parametrize(
    "changed", [*({name} for name in INSPECTED), set(INSPECTED), zarr_private._CONTINUING], ids=range(10)
)
def test_a_change_in_zarr_can_only_make_arrays_exact(kind, changed, monkeypatch, tmp_path):
    made_before = create(tmp_path / "a", **arguments(kind))
    rename(monkeypatch, changed)
    for n, source in enumerate(
        [made_before, reopen(tmp_path / "a"), create(tmp_path / "b", **arguments(kind))]
    ):
        assert_lossless(like(source, tmp_path / str(n)), tmp_path / str(n))
        assert error_after_writing(source) <= BOUND

    shrink = {"offset": 0, "scale": 2.0**-10, "dtype": "f4"}
    before = numcodecs.FixedScaleOffset(**shrink) if kind == "2" else borrowed.FixedScaleOffset(**shrink)
    own = arguments(kind)
    try:
        filtered = create(tmp_path / "filtered", **own, filters=[before])
    except nextpix.SettingsError:
        return
    exact = np.rint(RAIN * 100) * 2**10  # the filter itself keeps these
    assert (
        error_after_writing(filtered, exact) == 0 == error_after_writing(reopen(tmp_path / "filtered"), exact)
    )
