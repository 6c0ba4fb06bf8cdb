"""What ansible-playbook says when it ends in mid-turn: which hosts are out of service, and how to finish them.

This runs in Ansible's main process, since its workers are killed first and a daemon would speak after the prompt.
"""

from __future__ import annotations

import atexit
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any

from ansible import context

from ...module_utils._errors import FleetError
from .. import _command_line
from .._rules.ledger.model import Slot
from .._text import printable
from .session import Session
from .variables import may_show
from .workspace import Entry, Stage, Workspace

_WORKER_SECONDS = 2


class _Stderr:
    def say(self, text: str) -> None:
        with suppress(OSError):  # not through Display, which a signal may have interrupted
            os.write(2, f"\n{printable(text)}\n".encode())

    warn = say

    def report(self, kind: str, content: object, text: str) -> None:
        self.say(text)


def arrange(workspace: Workspace) -> None:
    """Have the main process speak when it ends. It does nothing in a worker, or for the second time."""
    if multiprocessing.parent_process() is None and threading.current_thread() is threading.main_thread():
        _arrange(workspace.folder)


@cache
def _arrange(folder: Path) -> None:
    speak = partial(_speak, Workspace(folder), os.getpid())
    atexit.register(speak)  # after Ctrl-C too, and before Ansible removes the workspace
    for number in (signal.SIGTERM, signal.SIGHUP):
        if (before := signal.getsignal(number)) not in (signal.SIG_IGN, None):
            signal.signal(number, partial(_on_signal, speak, before, os.getpid()))


def _on_signal(speak: Callable[[], None], before: Any, pid: int, number: int, frame: FrameType | None) -> None:
    # A worker has no handlers of its own at first, and would outlive Ansible's, which fails in it.
    signal.signal(number, before if os.getpid() == pid else signal.SIG_DFL)
    try:
        speak()
    finally:
        try:
            signal.raise_signal(number)
        except ValueError:  # Ansible's handler trips over a worker that it has just closed
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)


def _speak(workspace: Workspace, pid: int) -> None:
    if os.getpid() != pid or context.CLIARGS.get("check"):
        return
    with suppress(FleetError, OSError):
        if workspace.setup().queue:  # else the closing table has said it all
            _end_workers()
            if text := "\n".join(_lines(workspace)):
                _Stderr().say(text)


def _end_workers() -> None:
    """End the workers, so that none takes another slot after the list is made."""
    workers = multiprocessing.active_children()
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join(_WORKER_SECONDS)


def _lines(workspace: Workspace) -> Iterator[str]:
    setup, entries = workspace.setup(), workspace.entries()
    try:
        slots = Session(workspace, _Stderr()).store.read()[0].slots
        own = ((one, slots[one.node.name]) for one in entries if one.node.name in slots)
        out = {one.host.name: _state(one, slot) for one, slot in own if slot.run == setup.run.id}
    except (FleetError, OSError):
        begun = (one for one in entries if one.stage in (Stage.STARTED, Stage.DROPPED))
        out = {one.host.name: "its turn may have begun; the slots cannot be read" for one in begun}
    if not out:
        return
    yield "The run has ended with these hosts out of service:"
    yield from (f"  {name}: {state}" for name, state in out.items())
    if not setup.run.maintenance:
        yield "A flash that has begun runs to its end, so do not reboot them or power them off."
    if setup.awx_job_id:
        yield "To finish them, launch the job again."
        return
    units = {one.unit for one in entries if one.host.name in out and one.unit}  # a group moves only as a whole
    hosts = [one.host.name for one in entries if one.host.name in out or one.unit in units]
    command, hidden = _command_line.repeated(context.CLIARGS, hosts, may_show)
    yield "To finish them, run this in the same folder and environment:"
    yield f"  {command}"
    yield from _command_line.remark_on(hidden)


def _state(entry: Entry, slot: Slot) -> str:
    if slot.parked:
        return f"it stays out because {slot.parked}"
    left = ["be cordoned"] if entry.node.in_cluster else []
    if slot.drained and entry.progress.options.has_hooks:
        left.append("have its services stopped")
    return "in mid-turn" + (f", so it may {' and '.join(left)}" if left else "")
