import os
import shutil
from contextlib import ExitStack, closing

import pytest
from support.control_plane import SharedControlPlane
from support.lab import ROOT, Rig
from support.receiver import Receiver
from support.upstream import serving


@pytest.fixture(autouse=True)
def _blocking_stdin():
    """A child that inherits it can leave it non-blocking, and Ansible then refuses to start."""
    os.set_blocking(0, True)


@pytest.fixture(scope="session")
def quick_start(tmp_path_factory):
    """The environment in which a lab's programs cost least. A rig that is made while it is set keeps it."""
    folder = tmp_path_factory.mktemp("quick")
    shutil.copy(ROOT / "tests/support/quick_start.py", folder / "sitecustomize.py")
    return {"PYTHONPATH": str(folder), "GOMAXPROCS": "1"}


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    plane = SharedControlPlane(lambda: tmp_path_factory.mktemp("plane"))
    yield plane
    plane.close()


@pytest.fixture(scope="module")
def make_module_rig(tmp_path_factory, quick_start):
    """Like `make_rig`, for all the tests of a file. Its control plane is its own."""
    with ExitStack() as stack:

        def make(**fleet):
            plane = stack.enter_context(closing(SharedControlPlane(lambda: tmp_path_factory.mktemp("plane"))))
            with pytest.MonkeyPatch.context() as patch:
                rig = _quick_rig(tmp_path_factory.mktemp("module"), patch, quick_start, plane=plane, **fleet)
            return stack.enter_context(closing(rig))

        yield make


@pytest.fixture
def make_rig(tmp_path, quick_start, control_plane, monkeypatch):
    rigs = []

    def make(**fleet):
        rigs.append(_quick_rig(tmp_path, monkeypatch, quick_start, plane=control_plane, **fleet))
        return rigs[-1]

    yield make
    for rig in rigs:
        rig.close()
    control_plane.freeze()


def _quick_rig(folder, patch, environment, **fleet):
    for name, value in environment.items():
        patch.setenv(name, value)
    # A rollout sets this itself, but only after its first play; the other playbooks never do.
    (folder / ".ansible.cfg").write_text("[defaults]\ninternal_poll_interval = 0.01\n")
    return Rig(folder, **fleet)


@pytest.fixture
def serve():
    """Serves a folder on loopback. Returns its URL, and the list of the requests that it gets."""
    with ExitStack() as stack:
        yield lambda folder: stack.enter_context(serving(folder))


@pytest.fixture
def receiver():
    with Receiver() as one:
        yield one
