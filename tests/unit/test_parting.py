"""The handler that speaks when ansible-playbook is ended."""

import os
import signal
import subprocess
import sys
from functools import partial

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._playbook import parting


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_worker_that_has_only_just_been_forked_ends_without_its_parents_handlers(tmp_path, monkeypatch):
    def ansibles_handler(number, frame):
        os._exit(3)

    monkeypatch.setattr(parting.atexit, "register", partial)
    before = {number: signal.signal(number, ansibles_handler) for number in (signal.SIGTERM, signal.SIGHUP)}
    try:
        parting._arrange(tmp_path)
        if not (worker := os.fork()):
            signal.raise_signal(signal.SIGTERM)
            os._exit(0)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)

    assert os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]) == -signal.SIGTERM


def test_the_playbook_ends_though_ansibles_handler_trips_over_a_closed_worker():
    script = f"""
import os, signal
from {parting.__name__} import _on_signal
def of_ansible(number, frame):
    raise ValueError("process object is closed")
_on_signal(print, of_ansible, os.getpid(), signal.SIGTERM, None)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (-signal.SIGTERM, "")
