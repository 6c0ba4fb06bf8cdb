from contextlib import ExitStack

import pytest
from support.lab import Rig
from support.receiver import Receiver
from support.upstream import serving


@pytest.fixture
def make_rig(tmp_path):
    rigs = []

    def make(**fleet):
        rigs.append(Rig(tmp_path, **fleet))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.close()


@pytest.fixture
def serve():
    """Serves a folder on loopback. Returns its URL, and the list of the requests that it gets."""
    with ExitStack() as stack:
        yield lambda folder: stack.enter_context(serving(folder))


@pytest.fixture
def receiver():
    with Receiver() as one:
        yield one
