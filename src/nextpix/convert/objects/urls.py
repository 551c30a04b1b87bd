"""The one spelling of an object's URL, `s3://bucket/key`. Nothing in a key is escaped or is a pattern."""

import posixpath
import re

from nextpix.errors import SettingsError

SCHEME = "s3://"
_SCHEMES = re.compile(r"s3a?://", re.IGNORECASE)


def is_object(location: object) -> bool:
    """For a location that `places.plain` has seen. A prefix counts too."""
    return str(location).startswith(SCHEME)


def respelled(text: str) -> str:
    """Any other location stays as it is, and so does a last slash."""
    if (scheme := _SCHEMES.match(text)) is None:
        return text
    rest = text[scheme.end() :]
    if re.match(r"[^/]*@|[^/]*:.*@", rest):  # the message must not repeat it
        raise SettingsError("an s3:// URL takes no keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    if not {"", ".", ".."}.isdisjoint(rest.rstrip("/").split("/")):
        raise SettingsError(f"{text} must name a bucket, and have no part that is empty, . or ..")
    return SCHEME + rest.rstrip("/") + "/" * rest.endswith("/")


def bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix(SCHEME).partition("/")
    return bucket, key


def seen_from(url: str, way: str) -> str:
    """Where a relative link of this object leads. It cannot leave the bucket."""
    bucket, key = bucket_and_key(url)
    return SCHEME + bucket + posixpath.normpath(posixpath.join("/", posixpath.dirname(key), way))
