"""A moto server on loopback, with dummy keys, and an empty bucket on it for each test."""

import os

import pytest
from convert import buckets
from convert.objects.jobs import new_machine

from nextpix.convert.objects import requests
from nextpix.convert.write import object_workspace


@pytest.fixture(scope="module")
def server():
    server = buckets.Server()
    yield server
    server.close()


@pytest.fixture
def bucket(server, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    new_machine(tmp_path, monkeypatch)
    monkeypatch.setattr(requests, "_FIRST_WAIT", 0.0001)
    monkeypatch.setattr(object_workspace, "_SECONDS_BETWEEN_JOURNALS", -1)
    server.requests, server.fault, server.latency, server.most_at_once = [], lambda _: None, 0, 0
    return buckets.Bucket(server)
