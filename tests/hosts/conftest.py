import shlex
import subprocess
from contextlib import ExitStack

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.system import Host, Outcome


@pytest.fixture
def make_host():
    return lambda rig: Host(str(rig.lab.machine("bare-0001").root), [str(rig.lab.bin / "on-host"), "bare-0001"])


@pytest.fixture
def rig(make_rig, request):
    """A test can choose the boards by parametrizing this."""
    return make_rig(cluster=False, bare_hosts=1, board=getattr(request, "param", "n150"))


@pytest.fixture
def machine(rig):
    return rig.lab.machine("bare-0001")


@pytest.fixture
def host(rig, make_host):
    return make_host(rig)


@pytest.fixture
def mounted():
    """Runs mount commands in a private mount namespace. Returns the prefix under which a path is seen with them."""

    def start(*mounts):
        script = "".join(f"mount {shlex.join(map(str, words))} && " for words in mounts) + "echo ready && exec cat"
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
        keeper = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert keeper.stdout.readline() == b"ready\n"
        return f"/proc/{keeper.pid}/root"

    if subprocess.run(["unshare", "--map-root-user", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no private mount namespace")
    with ExitStack() as stack:
        yield start


@pytest.fixture
def answer(host, monkeypatch):
    """Makes commands that the lab lacks give an answer: answer("rpm --query", "text"). Returns all that were run."""
    answers, ran, run = {}, [], host.run

    def fake(*command, **options):
        ran.append(" ".join(command))
        known = [outcome for start, outcome in answers.items() if ran[-1].startswith(start)]
        return known[-1] if known else run(*command, **options)

    def add(start, output="", code=0):
        answers[start] = Outcome(code, output)
        return ran

    monkeypatch.setattr(host, "run", fake)
    return add
