"""The command, the address, archives, and what HTTP asks of a server."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urljoin

import fsspec
import h5py
import numpy as np
import pytest
import tifffile
import zarr
from serve.serving import IMAGE, UNREADABLE, ask, fetched, serving

import nextpix.zarr
from nextpix import cli, convert
from nextpix.serve import web
from nextpix.serve.site import Site

CONTENT = np.random.default_rng(0).bytes(2_500_000)


def test_the_first_line_is_the_address_of_the_one_array(server, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["entry/é 1"] = IMAGE
    with serving(tmp_path / "a.h5", env=os.environ | {"COLUMNS": "20"}) as address:
        token = re.fullmatch(r"http://127\.0\.0\.1:\d+/([0-9a-f]{32})/entry/%C3%A9%201/", address)[1]
        assert np.array_equal(fetched(address), IMAGE)
    assert token not in server[1]


@pytest.mark.parametrize(
    ("attributes", "array", "count", "expected"),
    [
        ({}, {}, 1, ("0",)),
        ({}, {}, 2, ()),
        ({"ome": {}}, {}, 1, ()),
        ({}, {"dimension_names": "zyx"}, 1, ("0",)),
    ],
)
def test_a_group_keeps_the_address_where_its_readers_need_it(tmp_path, attributes, array, count, expected):
    group = zarr.create_group(tmp_path, attributes=attributes)
    for number in range(count):
        group.create_array(str(number), data=IMAGE, **array)
    assert Site(str(tmp_path), 3).only_array() == expected
    assert Site(str(tmp_path / "0"), 3).only_array() == ()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_image_that_was_converted_to_hdf5_is_one_array(tmp_path, zarr_format):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE, imagej=True, metadata={"axes": "ZYX"})
    convert.convert(tmp_path / "a.tif", tmp_path / "a.h5", level="fast", jobs=1)
    assert Site(str(tmp_path / "a.h5"), zarr_format).only_array() == ("data",)


@pytest.mark.parametrize(
    ("name", "cause"), [("gone", "No such file"), ("a.npy", "convert it first"), ("memory://a.zarr", "local")]
)
def test_what_cannot_be_served_is_refused_at_once(folder, capsys, name, cause):
    np.save("a.npy", IMAGE)
    with pytest.raises(SystemExit, match="1"):
        cli.main(["serve", name])
    printed = capsys.readouterr()
    assert cause in printed.err and not printed.out


def test_a_missing_extra_says_how_to_install_it(tmp_path):
    code = "import sys; sys.modules['aiohttp'] = None; import nextpix.cli; nextpix.cli.main()"
    result = subprocess.run([sys.executable, "-c", code, "serve", tmp_path], capture_output=True, text=True)
    assert result.returncode == 1 and "pip install 'nextpix[serve]'" in result.stderr


def test_an_archive_with_its_stores_and_copied_files(url, tmp_path):
    (run := tmp_path / "café 1").mkdir()
    tifffile.imwrite(run / "100% #1?.tif", IMAGE, photometric="minisblack")
    with h5py.File(run / "b.h5", "w") as file:
        file["x"] = IMAGE
    (run / "<b>.html").write_text("<script></script>")
    (run / "latest.tif").symlink_to("100% #1?.tif")
    convert.convert(tmp_path, "archive", level="fast")
    folder = f"{url}archive/{quote('café 1')}/"
    page = ask(folder).body.decode()
    links = {text: urljoin(folder, link) for link, text in re.findall('<a href="(.*?)">(.*?)</a>', page)}
    for name, inner in [("100% #1?.zarr/", ""), ("latest.zarr/", ""), ("b.h5/", "x")]:
        assert np.array_equal(fetched(links[name] + inner), IMAGE)
    copied = ask(links["&lt;b&gt;.html"])
    assert (copied.body, copied.headers["Content-Type"]) == (b"<script></script>", "application/octet-stream")
    assert ask(folder + "b.h5").body == Path("archive/café 1/b.h5").read_bytes()
    assert np.array_equal(zarr.open_group(url + "archive", mode="r")["café 1/b.h5/x"], IMAGE)
    assert folder + "b.h5/" in fsspec.filesystem("http").ls(folder.rstrip("/"), detail=False)


def test_without_the_token_there_is_nothing(server, url):
    Path("a").write_text("private")
    token = server[1].split("/")[-2]
    for wrong in ("", token[:-1], token + "0", "0" * 32, "%C3%A9", "%FF"):
        for method in ("GET", "OPTIONS"):
            response = ask(url.replace(token + "/", wrong and wrong + "/") + "a", method)
            assert (response.status, response.body) == (404, b"")
            assert "Access-Control-Allow-Origin" not in response.headers


def test_it_is_read_only(url):
    Path("a").write_text("kept")
    assert {ask(url + "a", method).status for method in ("PUT", "POST", "PATCH", "DELETE")} == {405}
    assert Path("a").read_text() == "kept"


def test_a_public_page_may_ask(url):
    headers = ask(url + "a", "OPTIONS", Access_Control_Request_Private_Network="true").headers
    assert headers["Access-Control-Allow-Private-Network"] == "true"
    assert headers["Access-Control-Allow-Origin"] == headers["Access-Control-Allow-Headers"] == "*"
    assert ask(url + "a").headers["Access-Control-Allow-Origin"] == "*"


@pytest.mark.parametrize("key", ["file", "a.zarr/c/0"])
def test_head_and_ranges(url, key):
    Path("file").write_bytes(CONTENT)
    zarr.create_array("a.zarr", data=np.frombuffer(CONTENT, "u1"), chunks=(len(CONTENT),))
    head = ask(url + key, "HEAD")
    assert (head.status, head.headers["Content-Length"]) == (200, "2500000")
    spans = {"0-0": (0, 1), "5-2000000": (5, 2_000_001), "-9": (2_499_991, 2_500_000)}
    spans |= dict.fromkeys(["0-", "0-9999999", "-9999999"], (0, 2_500_000))
    for span, (start, stop) in spans.items():
        response = ask(url + key, Range="bytes=" + span)
        assert (response.status, response.body) == (206, CONTENT[start:stop])
        assert response.headers["Content-Range"] == f"bytes {start}-{stop - 1}/2500000"
    assert ask(url + key, Range="bytes=2500000-").status == 416
    assert ask(url + key, Range="bytes=0-1,5-6").body == ask(url + key).body == CONTENT


def test_no_spelling_of_a_name_leads_outside(server, url):
    private = server[0].parent / "private.txt"
    private.write_text("private")
    ups = ("../", "%2e%2e/", "..%2f", "%2e%2e%2f", "%252e%252e/", "..%5c", "..\\", "%c0%ae%c0%ae/", "..%00/")
    for name in [*(up * 2 + "private.txt" for up in ups), str(private), quote(str(private), ""), "x" * 300]:
        assert ask(url + name).status == 404, name


def test_a_name_that_the_system_cannot_hold_is_absent(url):
    Path("a").write_text("there")
    assert ask(url + "a").status == 200
    for name in ("a.", "a ", "a::$DATA", "a*", "nul", "aux.txt", ".. /", ".../"):
        assert ask(url + quote(name)).status == 404, name


def test_no_symbolic_link_leads_outside(server, url, tmp_path):
    beside = Path(f"{server[0]}-too")  # its name starts as the served one's does
    for path in (beside, "a.zarr"):
        nextpix.zarr.create_array(path, data=IMAGE, chunks=(1, 50, 70), level="fast")
    Path("store").symlink_to(beside)
    Path("metadata").mkdir()
    Path("metadata/zarr.json").symlink_to(beside / "zarr.json")
    Path("file").symlink_to(beside / "zarr.json")
    for name in ("store/", "store/zarr.json", "store/c/0/0/0", "metadata/zarr.json", "file"):
        assert ask(url + name).status == 403, name
    assert b"store" not in ask(url).body
    for key in ("c/0/0/0", "c/1"):
        Path("a.zarr", key).rename(tmp_path / Path(key).name)
        Path("a.zarr", key).symlink_to(beside / key)
    assert [ask(f"{url}a.zarr/c/{plane}/0/0").status for plane in range(3)] == [UNREADABLE, UNREADABLE, 200]


def test_a_pipe_is_not_opened(url):
    os.mkfifo("pipe")
    assert ask(url + "pipe").status == UNREADABLE
    assert ask(url).status == 200


def test_replies_wait_for_memory():
    budget, held, most = web._MemoryBudget(), [], []

    async def reply(size):
        async with budget.holding(size):
            held.append(size)
            await asyncio.sleep(0)
            most.append(sum(held))
            held.remove(size)

    async def replies():
        await asyncio.gather(*map(reply, [50 << 20] * 9 + [1 << 30]))

    asyncio.run(replies())
    assert (max(most[:9]), most[9]) == (100 << 20, 1 << 30)
