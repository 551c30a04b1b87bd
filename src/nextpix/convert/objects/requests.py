"""One request to a store: the client, the retries, and what its failure means to the user."""

import asyncio
import contextlib
import functools
import json
import os
import random
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from nextpix.convert.objects import session
from nextpix.convert.objects.session import StoreError
from nextpix.convert.objects.urls import bucket_and_key
from nextpix.errors import MissingLibraryError, SettingsError
from nextpix.runtime.threads import OrderedPool

Given = TypeVar("Given")
Result = TypeVar("Result")

AT_ONCE = 32
_ATTEMPTS = 10
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 5.0  # seconds; each wait is twice the one before
_PASSING = ("SlowDown", "RequestTimeout", "BadDigest", "XAmzContentSHA256Mismatch", "IncompleteBody")
_CREDENTIALS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken")
# botocore accepts an answer without a body, so a listing would seem to have ended.
_PROOFS = {
    "list_objects_v2": "IsTruncated",
    "copy_object": "CopyObjectResult",
    "create_multipart_upload": "UploadId",
    **dict.fromkeys(("put_object", "upload_part", "complete_multipart_upload"), "ETag"),
}
_MEANINGS = {
    **dict.fromkeys(_CREDENTIALS, "the store refuses the credentials"),
    "NoSuchBucket": "there is no such bucket",
    "AccessDenied": "access is denied to these credentials",
    "InvalidObjectState": "it is in cold storage, and must be brought back first",
    **dict.fromkeys(("NoSuchKey", "PreconditionFailed"), "it has been changed or deleted meanwhile"),
}


def start(method: str, url: str, **arguments: Any) -> Future[dict[str, Any]]:
    """`method` is botocore's. It is given the URL's key, unless it is one for many objects."""
    (own := session.current()).check()
    system, (bucket, key) = _system(), bucket_and_key(url)
    is_for_many = "Prefix" in arguments or "Delete" in arguments
    arguments |= {"Bucket": bucket} | ({} if is_for_many else {"Key": key})
    return asyncio.run_coroutine_threadsafe(_with_retries(system, own, method, url, arguments), system.loop)


def call(method: str, url: str, **arguments: Any) -> dict[str, Any]:
    return start(method, url, **arguments).result()


def each(
    function: Callable[[Given], Result], given: Iterable[Given], most: int = AT_ONCE
) -> Iterator[Result]:
    """As `map`, for calls that mostly wait. Ctrl-C takes effect between them."""
    with OrderedPool(most) as pool:
        for one in given:
            if session.current().stop.is_set():
                raise KeyboardInterrupt
            yield from pool.results(lambda: len(pool) < most)
            pool.submit(function, one)
        yield from pool.results()


def endpoint() -> str:
    return _system().s3.meta.endpoint_url


def _system() -> Any:
    from fsspec.config import conf

    variables = sorted(pair for pair in os.environ.items() if pair[0].startswith("AWS_"))
    return _connected(os.getpid(), json.dumps([variables, conf.get("s3")], default=str))


@functools.cache
def _connected(process: int, settings: str) -> Any:
    """A forked process cannot use its parent's connections, and a program may change its settings."""
    try:
        import s3fs
    except ImportError as error:
        raise MissingLibraryError("s3:// needs s3fs: pip install 'nextpix[s3]'") from error
    from botocore.exceptions import BotoCoreError
    from fsspec.config import conf

    own = {"retries": {"total_max_attempts": 1}, "max_pool_connections": 2 * AT_ONCE, "read_timeout": 60}
    own["request_checksum_calculation"] = "when_required"  # we send an MD5, which every such store knows
    given = conf.get("s3", {}).get("config_kwargs", {})
    loop = asyncio.new_event_loop()  # that of older fsspecs does not survive a fork
    threading.Thread(target=loop.run_forever, name="nextpix requests", daemon=True).start()
    system = s3fs.S3FileSystem(skip_instance_cache=True, loop=loop, config_kwargs=own | given)
    system.retries = 1  # neither library repeats a request whose answer breaks off, so we do it all
    try:
        system.connect()
    except (BotoCoreError, ValueError) as error:
        raise SettingsError(f"the AWS settings cannot be used: {_without_secrets(error)}") from None
    return system


async def _with_retries(
    system: Any, own: session.StoreSession, method: str, url: str, arguments: dict[str, Any]
) -> dict[str, Any]:
    asked = os.environ.get("AWS_MAX_ATTEMPTS", "")
    left, wait = int(asked) if asked.isdecimal() else _ATTEMPTS, _FIRST_WAIT
    while True:
        try:
            # In fsspec, the underscore means async. Older ones leave out who pays unless they are told.
            answer = await system._call_s3(method, system.req_kw, **arguments)
            if method in _PROOFS and _PROOFS[method] not in answer:
                raise EOFError
            if "Body" in answer:
                with contextlib.closing(answer["Body"]) as body:
                    answer["Body"] = await body.read()
            return answer
        except Exception as error:
            code, meaning, may_pass, is_outage = _judged(error)
        if not may_pass or (left := left - 1) < 1:
            verb = {"get": "read", "list": "list", "delete": "delete"}.get(method.partition("_")[0], "write")
            failure = StoreError(f"cannot {verb} {url}: {meaning}", code)
            own.outages += [failure] * is_outage
            raise failure
        await asyncio.sleep(wait * random.uniform(0.5, 1))
        wait = min(2 * wait, _LONGEST_WAIT)
        own.check()


def _judged(error: Exception) -> tuple[str, str, bool, bool]:
    """Its code and meaning, whether it may pass, and whether other objects would fare no better."""
    from botocore import exceptions

    if isinstance(answer := getattr(error.__cause__, "response", None), dict):
        # Not the server's own message, which may quote the credentials.
        code, status = str(answer["Error"].get("Code")), answer["ResponseMetadata"].get("HTTPStatusCode", 500)
        code = {"403": "AccessDenied", "412": "PreconditionFailed"}.get(code, code)
        if code in _PASSING or status in (200, 408, 429) or (status >= 500 and status != 501):
            return code, f"the store keeps answering {code}. The same command resumes.", True, True
        meaning = _MEANINGS.get(code, "the store refuses the request")
        return code, f"{meaning} ({code})", False, code in (*_CREDENTIALS, "NoSuchBucket")
    if isinstance(error, exceptions.NoCredentialsError):
        remedy = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or for public data FSSPEC_S3_ANON=true"
        return "", f"there are no credentials; {remedy}", False, True
    if isinstance(error, (exceptions.ParamValidationError, UnicodeError)):
        return "", "no bucket or object can have this name", False, False
    broken = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)
    if isinstance(error, exceptions.BotoCoreError) and not isinstance(error, broken):
        return "", _without_secrets(error), False, True
    where = _without_secrets(endpoint())
    return (
        "",
        f"the connection to {where} keeps failing ({type(error).__name__}). The same command resumes.",
        True,
        True,
    )


def _without_secrets(text: object) -> str:
    return re.sub(r"//[^/\s]*@", "//", str(text))
