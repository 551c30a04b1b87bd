"""HTTP: the token, CORS, ranges, and a bound on the memory that replies hold."""

import asyncio
import contextlib
import secrets
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

from aiohttp import web

from nextpix.runtime.threads import thread_count
from nextpix.serve.files import OutsideError
from nextpix.serve.site import AddSlash, ChunkRequest, Found, Names, Page, Site, address_of

# Neuroglancer takes 403 for fill, as all take 404, and after a 500 tensorstore keeps trying in silence.
_UNREADABLE = 520
_MOST_BYTES = 128 << 20  # that are being decoded or sent
_PIECE = 1 << 21
_SMALL_CHUNK = 1 << 19  # bytes, which each request holds before it is known what it asks for
_PATIENCE = 30  # seconds for a client to take a piece; one that has stalled would hold up the others
_METHODS = "GET, HEAD, OPTIONS"
_HEADERS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Expose-Headers": "Accept-Ranges, Content-Length, Content-Range",
    "Accept-Ranges": "bytes",
    "Cache-Control": "no-cache",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_PREFLIGHT = {
    "Access-Control-Allow-Methods": _METHODS,
    "Access-Control-Allow-Headers": "*",
    "Access-Control-Allow-Private-Network": "true",
    "Access-Control-Max-Age": "7200",
}


class _MemoryBudget:
    """First come, first served. A chunk that is larger than all of it goes alone."""

    def __init__(self) -> None:
        self._used, self._queue, self._freed = 0, asyncio.Lock(), asyncio.Event()

    @contextlib.asynccontextmanager
    async def holding(self, size: int) -> AsyncIterator[None]:
        async with self._queue:
            while self._used and self._used + size > _MOST_BYTES:
                self._freed.clear()
                await self._freed.wait()
            self._used += size
        try:
            yield
        finally:
            self._used -= size
            self._freed.set()


class _Handler:
    def __init__(self, site: Site, complain: Callable[[str], None]) -> None:
        self.token = secrets.token_hex(16)
        self._site, self._complain = site, complain
        self._budget = _MemoryBudget()
        self._decoders = ThreadPoolExecutor(thread_count(), "nextpix")

    async def answer(self, request: web.Request) -> web.StreamResponse:
        path = request.rel_url.raw_path
        token, *names = [unquote(part, errors="surrogateescape") for part in path.split("/") if part] or [""]
        if not secrets.compare_digest(token.encode(errors="replace"), self.token.encode()):
            return web.Response(status=404)
        if request.method == "OPTIONS":
            return web.Response(status=204, headers=_HEADERS | _PREFLIGHT)
        if request.method not in ("GET", "HEAD"):
            return web.Response(status=405, text="it is read-only", headers=_HEADERS | {"Allow": _METHODS})
        response = web.StreamResponse(headers=_HEADERS)
        try:
            if isinstance(await self._send(request, response, tuple(names)), AddSlash):
                return web.Response(
                    status=307, headers=_HEADERS | {"Location": f"/{token}/{address_of(names)}"}
                )
        except Exception as error:
            why = f"cannot serve /{'/'.join(names)}: {str(error) or type(error).__name__}"
            if not isinstance(error, (ConnectionError, TimeoutError)):  # those are the client's doing
                self._complain(why)
            if not response.prepared:
                status = 403 if isinstance(error, OutsideError) else _UNREADABLE
                text = why.encode(errors="replace").decode()
                return web.Response(status=status, reason="Cannot Be Served", text=text, headers=_HEADERS)
            if request.transport:
                request.transport.abort()  # so that the client cannot take a part for the whole
        return response if response.prepared else web.Response(status=404, headers=_HEADERS)

    async def _send(self, request: web.Request, response: web.StreamResponse, names: Names) -> Found:
        """A trip to a thread costs a tenth as much as a small chunk, so one trip finds it and decodes it."""
        path, in_thread = request.rel_url.raw_path, asyncio.get_running_loop().run_in_executor

        def find() -> Found | memoryview:
            found = self._site.find(names, path.endswith("/"))
            if isinstance(found, ChunkRequest) and found.array.chunk_bytes <= _SMALL_CHUNK:
                return found.content()
            return found

        async with self._budget.holding(_SMALL_CHUNK):
            # Metadata and files need not queue behind chunks, whose names end in a digit.
            found = await in_thread(self._decoders if path[-1].isdigit() else None, find)
            if isinstance(found, memoryview):
                await _send_chunk(request, response, found)
                return None
        if isinstance(found, ChunkRequest):
            async with self._budget.holding(found.array.chunk_bytes):
                await _send_chunk(request, response, await in_thread(self._decoders, found.content))
        elif isinstance(found, Page):
            async with self._budget.holding(min(found.content.size, _PIECE)):
                await _send_page(request, response, found)
        return found


async def _send_chunk(request: web.Request, response: web.StreamResponse, content: memoryview | None) -> None:
    if content is not None:
        response.content_type = "application/octet-stream"
        for piece in _pieces(request, response, len(content)):
            await _write(request, response, content[piece.start : piece.stop])
        await response.prepare(request)


async def _send_page(request: web.Request, response: web.StreamResponse, page: Page) -> None:
    response.content_type = page.media_type
    with await asyncio.to_thread(page.content.open) as file:
        for piece in _pieces(request, response, page.content.size):
            await asyncio.to_thread(file.seek, piece.start)
            content = await asyncio.to_thread(file.read, len(piece))
            if len(content) < len(piece):
                raise EOFError("it is cut short")
            await _write(request, response, content)
    await response.prepare(request)


def _pieces(request: web.Request, response: web.StreamResponse, size: int) -> Iterator[range]:
    """The bytes to send. Sets the status and the headers that go with them."""
    wanted = range(size)
    with contextlib.suppress(ValueError):  # HTTP lets a server ignore several ranges, or a malformed one
        if "Range" in request.headers and "If-Range" not in request.headers:
            wanted = wanted[request.http_range]
            response.set_status(206 if wanted else 416)
            span = f"{wanted[0]}-{wanted[-1]}" if wanted else "*"
            response.headers["Content-Range"] = f"bytes {span}/{size}"
    response.content_length = len(wanted)
    starts = range(0, len(wanted) if request.method == "GET" else 0, _PIECE)
    return (wanted[start : start + _PIECE] for start in starts)


async def _write(request: web.Request, response: web.StreamResponse, content: bytes | memoryview) -> None:
    async with asyncio.timeout(_PATIENCE):
        await response.prepare(request)
        await response.write(content)


def run(
    site: Site, host: str, port: int, announce: Callable[[str], None], complain: Callable[[str], None]
) -> None:
    """Until Ctrl-C. `announce` is given the address once that answers."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family)
    bound, port = listener.getsockname()[:2]
    name = socket.gethostname() if bound in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    handler = _Handler(site, complain)
    address = f"http://{name}:{port}/{handler.token}/{address_of(site.only_array())}"
    application = web.Application()
    application.router.add_route("*", "/{path:(?s:.*)}", handler.answer)
    web.run_app(
        application,
        sock=listener,
        print=lambda _: announce(address),
        access_log=None,  # it would hold the token
        handler_cancellation=True,  # viewers drop many requests as the user moves on
        shutdown_timeout=1,
    )
