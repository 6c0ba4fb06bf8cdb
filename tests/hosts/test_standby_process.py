"""The process that waits on a host for one order, and the start of a module from Ansible's zip file."""

import json
import os
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import threading
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import standby
from support.lab import ROOT, eventually


def ask(process, order):
    return subprocess.run(standby.command(process, order), capture_output=True, text=True).stdout


def test_it_takes_one_order_from_its_own_user_and_leaves_nothing():
    process = standby.start(lambda order: {"echo": order, "pid": os.getpid()}, lambda: True)
    folder, order = Path(process["socket"]).parent, {"text": "'\"$(reboot) {{ 6 * 7 }}\né"}
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700

    answer = json.loads(ask(process, order))

    assert (answer["echo"], answer["pid"] != os.getpid()) == (order, True)
    assert (ask(process, order), folder.exists()) == ("", False)


def test_it_ends_when_no_order_comes(monkeypatch):
    monkeypatch.setattr(standby, "PATIENCE_SECONDS", 0.1)
    process = standby.start(dict, lambda: True)

    eventually(lambda: not Path(process["socket"]).parent.exists(), "its end")

    assert ask(process, {}) == ""


def test_there_is_none_where_its_socket_would_have_too_long_a_path(monkeypatch, tmp_path):
    (folder := tmp_path / ("x" * 120)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))

    assert (standby.start(dict, lambda: True), list(folder.iterdir())) == ({}, [])


def test_zipped_code_is_compiled_once(tmp_path):
    with zipfile.ZipFile(tmp_path / "payload.zip", "w") as archive:
        archive.writestr("utils/__init__.py", "")
        for path in (utils := ROOT / "plugins/module_utils").rglob("_*/**/*.py"):
            archive.write(path, f"utils/{path.relative_to(utils)}")
        for path in utils.glob("_[a-z]*.py"):
            archive.write(path, f"utils/{path.name}")
    script = """
import sys, utils._zip_imports
sys.addaudithook(lambda event, args: event == "compile" and ".zip" in str(args[1]) and print(args[1]))
import utils._host.facts
assert utils._host.facts.__file__.endswith("payload.zip/utils/_host/facts.py")
"""
    environment = {"PYTHONPATH": str(tmp_path / "payload.zip")}

    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)

    compiled = Counter(done.stdout.splitlines())
    assert (len(compiled) > 20, set(compiled.values())) == (True, {1})


def test_a_shutdown_ends_it_while_it_waits(tmp_path):
    pid_file = tmp_path / "pid"
    process = standby.start(dict, lambda: pid_file.exists() or bool(pid_file.write_text(f"{os.getpid()}\n")))
    eventually(lambda: pid_file.exists() and pid_file.read_text().endswith("\n"), "its start")

    os.kill(int(pid_file.read_text()), signal.SIGTERM)

    eventually(lambda: not Path(process["socket"]).parent.exists(), "its end", 10)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_cannot_answer_in_its_place():
    def answer():
        with suppress(OSError), listener.accept()[0] as peer:
            peer.sendall(b"{}")

    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{folder}/socket")
        os.seteuid(65534)
        try:
            listener.listen()  # which records whose it is
        finally:
            os.seteuid(0)
        threading.Thread(target=answer, daemon=True).start()

        done = subprocess.run(standby.command({"python": sys.executable, "socket": path}, {}), capture_output=True)

    assert (done.stdout, b"another user" in done.stderr) == (b"", True)
