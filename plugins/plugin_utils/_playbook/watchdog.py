"""Ends a playbook that has lost a worker, as to the OOM killer.

Ansible notices that only in a linear play, and only until it has reused the worker's place. Otherwise it would poll
for the result for ever, and its slots would never fall silent.
"""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from .. import _processes
from . import daemon
from .workspace import Setup, Workspace

_TICK_SECONDS = 1
_ALONE_SECONDS = 45
_RESTING_SECONDS = 5


def start(workspace: Workspace, setup: Setup) -> None:
    leash = workspace.folder / f"watchdog-{setup.run.id}"  # it goes when the playbook begins another rollout
    leash.touch()
    daemon.start(partial(_watch, setup, leash))


def _watch(setup: Setup, leash: Path) -> None:
    cpu, alone_since, busy_at = 0, time.monotonic(), time.monotonic()
    while leash.exists() and _processes.is_alive(setup.pid, setup.run.process):
        now, before, cpu = time.monotonic(), cpu, _processes.cpu_ticks(setup.pid)
        busy_at = now if cpu != before else busy_at
        is_resting = now > busy_at + _RESTING_SECONDS  # it is suspended, or waits at a prompt
        if is_resting or _processes.count_children(setup.pid) != 0:
            alone_since = now
        elif now > alone_since + _ALONE_SECONDS:
            with suppress(ProcessLookupError):
                os.kill(setup.pid, signal.SIGTERM)
        time.sleep(_TICK_SECONDS)
