import contextlib
from urllib.parse import quote

import pytest
from serve.serving import serving


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One for most tests, since a start takes seconds. It works in the folder above the one it serves."""
    outside = tmp_path_factory.mktemp("outside")
    (outside / "served").mkdir()
    with serving(outside / "served", cwd=outside) as address:
        yield outside / "served", address


@pytest.fixture
def folder(server, tmp_path):
    """A served folder, which is also the test's working directory."""
    (path := server[0] / tmp_path.name).mkdir()
    with contextlib.chdir(path):
        yield path


@pytest.fixture
def url(server, folder):
    return f"{server[1]}{quote(folder.name)}/"
