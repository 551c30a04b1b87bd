"""A moto server on loopback, behind a layer that notes each request and can spoil it."""

import io
import logging
import socket
import threading
import time
import urllib.parse
import uuid
from dataclasses import dataclass

import boto3
from moto.server import create_backend_app
from werkzeug.serving import make_server

KEY_ID, SECRET = "AKIADUMMYKEYID", "dummy-secret-key"
DROP, CUT, LOSE_ANSWER = "drop the connection", "cut the body short", "lose the answer"
NO_BODY = "succeed, and say nothing"


@dataclass(frozen=True)
class Request:
    method: str  # LIST and COPY too
    key: str
    query: str
    part: str  # its Range

    @property
    def writes(self):
        return self.method in ("PUT", "COPY", "POST", "DELETE")


class Server:
    """`fault` is given each request of nextpix. It returns None, a status and a code, or a way to break."""

    def __init__(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto, self._one_at_a_time = create_backend_app("s3"), threading.Lock()
        self._http = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.requests, self.fault, self.latency = [], lambda request: None, 0
        self.most_at_once = self._under_way = 0
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        self.client = boto3.Session("checker", "checker", region_name="us-east-1").client(
            "s3", endpoint_url=self.url
        )

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def close(self):
        self._http.shutdown()
        self._http.server_close()

    def _answer(self, environ, start):
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        environ["wsgi.input"], fault = io.BytesIO(body), None
        if "checker" not in environ.get("HTTP_AUTHORIZATION", ""):
            query, method = environ["QUERY_STRING"], environ["REQUEST_METHOD"]
            method = (
                "LIST" if "list-type" in query else "COPY" if "HTTP_X_AMZ_COPY_SOURCE" in environ else method
            )
            key = urllib.parse.unquote(environ["RAW_URI"].partition("?")[0])[1:].partition("/")[2]
            self.requests.append(request := Request(method, key, query, environ.get("HTTP_RANGE", "")))
            self._under_way += 1
            self.most_at_once = max(self.most_at_once, self._under_way)
            time.sleep(self.latency)
            self._under_way -= 1
            fault = self.fault(request)
        if fault == NO_BODY:
            start("200 OK", [])
            yield b""
            return
        if isinstance(fault, tuple):
            start(f"{fault[0]} Refused", [("Content-Type", "application/xml")])
            yield f"<Error><Code>{fault[1]}</Code><Message>for {KEY_ID}</Message></Error>".encode()
            return
        content = b""
        if fault != DROP and len(body) == int(environ.get("CONTENT_LENGTH") or 0):
            with self._one_at_a_time:
                content = b"".join(self._moto(environ, start))
            if fault is None:
                yield content
                return
        if fault == CUT:
            yield content[: len(content) // 2]
        environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        raise ConnectionError


class Bucket:
    """Read and written with boto3, which nextpix does not use."""

    def __init__(self, server):
        self.server, self.name = server, uuid.uuid4().hex
        server.client.create_bucket(Bucket=self.name)

    def __truediv__(self, key):
        return f"s3://{self.name}/{key}"

    def listed(self, prefix=""):
        pages = self.server.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [one["Key"] for page in pages for one in page.get("Contents", ())]

    def get(self, key):
        return self.server.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def put(self, key, content):
        self.server.client.put_object(Bucket=self.name, Key=key, Body=content)

    def delete(self, key):
        self.server.client.delete_object(Bucket=self.name, Key=key)

    def contents(self, prefix=""):
        return {key[len(prefix) :]: self.get(key) for key in self.listed(prefix)}

    def upload(self, path, key):
        for file in [path] if path.is_file() else filter(lambda one: one.is_file(), path.rglob("*")):
            self.put(f"{key}/{file.relative_to(path).as_posix()}".removesuffix("/."), file.read_bytes())
        return self / key

    def download(self, key, path):
        for name, content in self.contents(key + "/").items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).mkdir() if name.endswith("/") else (path / name).write_bytes(content)
        return path
