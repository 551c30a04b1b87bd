import h5py
import numpy as np
import pytest
import xarray
from convert.samples import hdf5_file, image, run, strict_json

import nextpix.xarray
from nextpix import Noise, SettingsError
from nextpix.convert import convert, estimate
from nextpix.stores.bounds_file import NamedBound, line_of, parse_bounds
from nextpix.stores.conventions import Variable
from nextpix.stores.request import Request

TEXT = """# température
"temp" = { abs_error = 0.01 }  # K
"raw/counts" = { noise_error = 0.5, noise = [2.2, 100, 3.5] }

["rain*"]
rel_error = 1e-3

[rain_total]
# rel_error = 0.1
"""
CAMERA = Noise(2.2, 100, 3.5)
LOSSES = {
    "temp": {"abs_error": 0.01},
    "raw/counts": {"noise_error": 0.5, "noise": CAMERA},
    "rain_rate": {"rel_error": 0.001},
}
NAMES = ["temp", "raw/temp", "raw/counts", "rain_rate", "rain_total", "wind"]


@pytest.fixture
def losses(tmp_path):
    def assigned(content=TEXT, names=NAMES, **settings):
        (path := tmp_path / "b.toml").write_bytes(content.encode() if isinstance(content, str) else content)
        variables = [Variable(name, (8, 8), np.dtype("f4")) for name in names]
        request = Request.of(bounds=path, **settings)
        request.check_matches(variables)
        return {name: own.loss for name, own in request.assign(variables).items() if own.loss}

    return assigned


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_name_is_a_whole_path_however_the_file_is_saved(losses, encoding, newline):
    assert losses(TEXT.replace("\n", newline).encode(encoding)) == LOSSES


def test_flags_override_the_file(losses):
    assert losses(rel_error={"temp": 0.1}, abs_error={"rain*": 0, "wind": 2}) == {
        "temp": {"rel_error": 0.1},
        "raw/temp": {"rel_error": 0.1},
        "raw/counts": LOSSES["raw/counts"],
        "wind": {"abs_error": 2},
    }
    assert losses(noise_error={"counts": 0.25})["raw/counts"] == {"noise_error": 0.25, "noise": CAMERA}
    assert losses(noise=(1, 0, 2))["raw/counts"] == {"noise_error": 0.5, "noise": (1, 0, 2)}


@pytest.mark.parametrize(
    "name", ["a.b", "g/x y", 'say "hi"', "it's", "débit/水", "t*", "t[1]", "t?", "a\\b", "a=b#c", "a\n\x7f"]
)
def test_any_name_survives(losses, name):
    bound = NamedBound(name, {"noise_error": 0.5, "noise": Noise(1e-7, -3, 1e22)}, is_literal=True)
    assert losses(line_of(bound), [name, "t1", "temp"]) == {name: bound.setting}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("temp = { abs_eror = 1 }", "'temp': unknown key 'abs_eror'; did you mean abs_error"),
        ("temp = { Abs-Error = 1 }", "did you mean abs_error"),
        ("temp = { noise_error = 1, noise = '2,100,3' }", "noise must be a list"),
        ("temp = { level = 'max' }", "the keys are abs_error"),
        ("Temp = { abs_error = 1 }", "'Temp' in the bounds file matches no array. Did you mean 'temp'"),
        ("counts = { abs_error = 1 }", "Did you mean 'raw/counts'"),
        ("nothing = { abs_error = 0 }", "matches no array"),
        ("'' = { abs_error = 1 }", "matches no array"),
        ("[sst.v2]\nabs_error = 1", "needs quotes"),
        ("temp = 0.1", "name and then its setting"),
        ("\ntemp = { abs_error = 0,1 }\n", "line 2.*0,1.*decimal point"),
        ("temp = {}\ntemp = {}", "each name once"),
        ("temp = { abs_error = '1' }", "finite number"),
        ("temp = { abs_error = -1 }", "finite number"),
        ("temp = { abs_error = nan }", "finite number"),
        ("temp = { abs_error = 1, rel_error = 1 }", "at most one"),
        ("temp = { noise_error = 1 }", "nextpix noise"),
        ("temp = { noise = [1, 2, 3] }", "no effect"),
        ("temp = { noise_error = 1, noise = [1, 2] }", "gain, offset, read"),
        ("temp = { literal = 1 }", "true or false"),
        (TEXT.encode("utf-16"), "save it as UTF-8"),
        (TEXT.encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_mistakes_are_named(losses, content, message):
    with pytest.raises(SettingsError, match=message):
        losses(content)


def test_damaged_text_gives_bounds_or_an_error():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(500):
        start = rng.integers(len(TEXT))
        text = TEXT[:start] + rng.choice(list('[]{}"=,.\n0x\0')) + TEXT[start + rng.integers(4) :]
        try:
            outcomes.add(type(parse_bounds(text)))
        except SettingsError:
            outcomes.add(SettingsError)
    assert outcomes == {list, SettingsError}


def test_it_means_the_same_to_convert_estimate_and_xarray(tmp_path, capsys):
    arrays = {name: image(dtype="f4", seed=seed) / 7 for seed, name in enumerate(["a", "b", "c"])}
    source, bounds = hdf5_file(tmp_path / "in.h5", **arrays), tmp_path / "b.toml"
    bounds.write_text("a = { abs_error = 0.5 }\nb = { noise_error = 0.5, noise = [0, 0, 4] }")
    run(capsys, "convert", source, tmp_path / "one.h5", "--bounds", bounds)
    dataset = xarray.Dataset({name: (("y", "x"), values) for name, values in arrays.items()})
    encoding = nextpix.xarray.encoding(dataset, engine="h5netcdf", bounds=bounds)
    dataset.to_netcdf(tmp_path / "two.nc", engine="h5netcdf", encoding=encoding)
    for target in ("one.h5", "two.nc"):
        with h5py.File(tmp_path / target) as file:
            errors = [np.abs(file[name][...] - values).max() for name, values in arrays.items()]
        assert 0.4 < errors[0] <= 0.5 and 1 < errors[1] <= 2 and errors[2] == 0
    estimated = strict_json(run(capsys, "estimate", source, "--bounds", bounds, "--json")[1])
    assert estimated["levels"]["default"]["bytes"] < 0.8 * estimate(source).levels["default"].bytes


@pytest.mark.parametrize("content", ["b = { abs_error = 1 }", "a = { abs = 1 }", None])
def test_nothing_is_written_after_a_mistake(tmp_path, content):
    source = hdf5_file(tmp_path / "in.h5", a=image())
    if content:
        (tmp_path / "b.toml").write_text(content)
    before = set(tmp_path.iterdir())
    with pytest.raises(SettingsError, match="bounds file"):
        convert(source, tmp_path / "out.h5", bounds=tmp_path / "b.toml")
    assert set(tmp_path.iterdir()) == before


def test_kept_values_hold_under_a_flag_too(tmp_path):
    (path := tmp_path / "b.toml").write_text("a = { keep = [1e9], rel_error = 0.1 }\nb = { rel_error = 0.1 }")
    variables = [Variable(name, (8, 8), np.dtype("f4")) for name in "ab"]
    for flags in ({}, {"abs_error": {"*": 100}}):
        assigned = Request.of(bounds=path, **flags).assign(variables)
        assert (assigned["a"].keep, assigned["b"].keep) == ((1e9,), ())
