import numpy as np
import pytest
from skimage import data

import nextpix
from nextpix.format import models
from nextpix.runtime import session
from nextpix.runtime.network import Network

PICTURE = data.camera()[200:260, 200:270]


def nudged_graph(network):
    """What a runtime with a faulty kernel would compute."""
    model = network.model
    bias = model.tensors["bias0"] + (3 << model.params["shift0"])
    nudged = models.Model(model.role, model.params, model.tensors | {"bias0": bias})
    return nudged.network.to_proto(every_tensor=False).SerializeToString()


@pytest.fixture
def faulty_runtime(monkeypatch):
    def install():
        session._idle_sessions.cache_clear()
        session._warn_once.cache_clear()
        monkeypatch.setattr(Network, "serialise", nudged_graph)

    yield install
    session._idle_sessions.cache_clear()


def test_this_runtime_is_exact():
    with session.borrow_session(models.shipped("intensity-max").network, 64) as borrowed:
        assert not borrowed.uses_reference


def test_a_faulty_runtime_is_noticed_and_replaced_by_the_reference(faulty_runtime):
    blob = nextpix.encode(PICTURE)
    faulty_runtime()
    with pytest.warns(RuntimeWarning, match="computes wrong results"):
        assert nextpix.encode(PICTURE) == blob
    assert np.array_equal(nextpix.decode(blob), PICTURE)


def test_a_fault_that_passes_the_self_test_is_caught_by_the_checksum(faulty_runtime, monkeypatch):
    blob = nextpix.encode(PICTURE)
    faulty_runtime()
    monkeypatch.setattr(session.Session, "_agrees_with_reference", lambda self: True)
    with pytest.raises(nextpix.CorruptDataError):
        nextpix.decode(blob)
