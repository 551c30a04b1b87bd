"""`nextpix serve`."""

import os
from typing import Annotated

from typer import Argument, Option

from nextpix.cli.terminal import say

# With these HDF5 would look for linked files where the server does not check. It reads them as it starts.
_HDF5_PREFIXES = ("HDF5_EXT_PREFIX", "HDF5_VDS_PREFIX", "HDF5_EXTFILE_PREFIX")


def serve(
    path: Annotated[str, Argument(metavar="PATH", help="A zarr store, an HDF5 file or a folder of them.")],
    host: Annotated[
        str, Option(help="Listen here. Any but the default lets other machines in.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any that is free.")] = 0,
    zarr_format: Annotated[int, Option(min=2, max=3, help="For HDF5 files. A zarr store keeps its own.")] = 3,
) -> None:
    """Show data to viewers and other programs as plain zarr over HTTP, read-only."""
    for name in _HDF5_PREFIXES:
        os.environ.pop(name, None)
    from nextpix.serve import web
    from nextpix.serve.site import Site

    def announce(address: str) -> None:
        print(address, flush=True)
        say(f"Anyone who has this address and can reach it can read all of {path}. Ctrl-C stops.", error=True)

    web.run(Site(path, zarr_format), host, port, announce, lambda why: say(f"nextpix: {why}", error=True))
