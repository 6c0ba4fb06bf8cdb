import os
import shutil
from contextlib import ExitStack

import pytest
from support.lab import ROOT, Rig
from support.receiver import Receiver
from support.upstream import serving


@pytest.fixture(autouse=True)
def _blocking_stdin():
    """A child that inherits it can leave it non-blocking, and Ansible then refuses to start."""
    os.set_blocking(0, True)


@pytest.fixture(scope="session")
def quick_start(tmp_path_factory):
    """A folder for PYTHONPATH."""
    folder = tmp_path_factory.mktemp("quick")
    shutil.copy(ROOT / "tests/support/quick_start.py", folder / "sitecustomize.py")
    return folder


@pytest.fixture
def make_rig(tmp_path, quick_start, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(quick_start))
    # By default Ansible wakes a thousand times a second while a host waits.
    (tmp_path / ".ansible.cfg").write_text("[defaults]\ninternal_poll_interval = 0.01\n")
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
