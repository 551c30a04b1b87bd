"""A server of one's own, and clients that know nothing of nextpix."""

import contextlib
import http.client
import json
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import numpy as np

IMAGE = np.random.default_rng(0).poisson(np.arange(70) + 50, (3, 50, 70)).astype("u2")
UNREADABLE = 520
ON_WINDOWS = sys.platform == "win32"  # where Ctrl-C cannot be sent to one process


@contextlib.contextmanager
def serving(path, *options, **arguments):
    """The address that it prints."""
    command = [sys.executable, "-m", "nextpix", "serve", str(path), *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **arguments) as process:
        try:
            yield process.stdout.readline().removesuffix("\n")
        finally:
            process.send_signal(signal.SIGTERM if ON_WINDOWS else signal.SIGINT)
    assert ON_WINDOWS or process.returncode == 0


def ask(address, method="GET", **headers):
    """The path goes out as it is written."""
    host = urlsplit(address).netloc
    with contextlib.closing(http.client.HTTPConnection(host, timeout=300)) as connection:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, address.partition(host)[2], headers=headers)
        response = connection.getresponse()
        response.body = response.read()
    return response


def document(address):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    response = ask(address)
    assert response.status == 200, response.body
    return json.loads(response.body, parse_constant=refuse)


def opened(address, zarr_format=3):
    import tensorstore  # not under wine, where its threads crash

    driver = "zarr3" if zarr_format == 3 else "zarr"
    return tensorstore.open({"driver": driver, "kvstore": address.rstrip("/") + "/"}, read=True).result(60)


def fetched(address, zarr_format=3):
    return opened(address, zarr_format).read().result(300)


def flip_a_bit(path, at):
    with open(path, "r+b") as file:
        file.seek(at, 0 if at >= 0 else 2)
        byte = file.read(1)
        file.seek(-1, 1)
        file.write(bytes([byte[0] ^ 4]))
