"""A small process that lives as long as the run, while its workers come and go or sit in a long flash.

It renews the heartbeat of the run's slots, puts back a cordon that another tool lifts, reads the health gates and
sends the notices. It also finds a host that holds a slot although Ansible no longer runs tasks for it, as after a lost
connection in a hook, so that the others do not wait for it in vain.
"""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from ...module_utils._errors import FleetError, InputError
from ...module_utils._files import is_locked, locked
from .. import _processes
from .._kube.cluster import Cluster
from .._rules.ledger.model import HEARTBEAT_SECONDS
from .._rules.marks import protection
from .._rules.planner import upkeep
from .._rules.policy.model import Policy
from .._rules.reporting import notices
from .._rules.reporting.notices import Notice
from .._text import listing
from . import daemon
from .session import Session
from .workspace import Stage, Workspace

_TICK_SECONDS = 0.5
_CORDON_SECONDS = 2
_IDLE_TICKS = 16
_PARTING_SECONDS = 30


class _NoConsole:
    def say(self, text: str) -> None:
        pass

    warn = say

    def report(self, kind: str, content: object, text: str) -> None:
        pass


def start(workspace: Workspace) -> None:
    """Start the process, unless it runs already. Of two that start together, one gives way."""
    if not _is_running(workspace):
        daemon.start(partial(_serve, workspace))


def _is_running(workspace: Workspace) -> bool:
    return is_locked(workspace.folder / "heartbeat.lock")


def _serve(workspace: Workspace) -> None:
    with locked(workspace.folder / "heartbeat.lock", timeout=1):
        session = Session(workspace, _NoConsole())
        try:
            _keep(session)
        finally:
            session.outbox.drain(_PARTING_SECONDS)


def _keep(session: Session) -> None:
    setup, workspace = session.setup, session.workspace
    next_beat, idle_ticks, gates, policies = 0.0, 0, session.gate_watch(), tuple(setup.from_file or ())
    next_look = time.monotonic() + _CORDON_SECONDS
    while _processes.is_alive(setup.pid, setup.run.process):
        with suppress(InputError):  # the folder goes a moment before the playbook does
            latest = workspace.setup()
            if latest.run.id != setup.run.id or not _is_running(workspace):
                return  # the playbook has begun another rollout
            session.setup = latest
        if time.monotonic() >= next_beat:
            next_beat = time.monotonic() + HEARTBEAT_SECONDS
            with suppress(FleetError, OSError):  # the workers report an outage; the next beat tries again
                session.update_ledger(lambda ledger: ledger.with_heartbeat(setup.run.id, session.store.now()))
                policies = session.policies()
        if session.cluster and time.monotonic() >= next_look:
            next_look = time.monotonic() + _CORDON_SECONDS
            with suppress(FleetError, OSError):
                _keep_cordons(session, session.cluster)
        gates.poll(policies)
        session.outbox.send()
        waiting = workspace.line()
        all_wait = bool(waiting) and _processes.count_children(setup.pid) == len(waiting)
        idle_ticks = idle_ticks + 1 if all_wait else 0
        if idle_ticks >= _IDLE_TICKS:
            _drop_idle_hosts(workspace, waiting, setup.run.forks)
            idle_ticks = 0
        time.sleep(_TICK_SECONDS)
    with suppress(FleetError, OSError):
        session.outbox.send(*_last_words(session, policies) if setup.receiver and not session.outbox.is_closed else ())
    shutil.rmtree(workspace.folder, ignore_errors=True)  # a killed playbook leaves its credentials here


def _keep_cordons(session: Session, cluster: Cluster) -> None:
    """Put back the cordons that another tool has lifted, which a worker that sits in a flash cannot."""
    run = session.setup.run
    for name, slot in session.store.read()[0].slots.items():
        node = cluster.node(name) if slot.run == run.id and slot.in_cluster and slot.touched else None
        if node and (patch := upkeep.lost_cordon(node, slot, run.deploy_gates, session.store.now())):
            cluster.patch_node(node, patch | protection.impose(node))


def _last_words(session: Session, policies: Sequence[Policy]) -> Iterator[Notice]:
    slots = session.store.read()[0].slots
    own = {name: slot for name, slot in slots.items() if slot.is_driven_by(session.setup.run.id)}
    for policy in (policy for policy in policies if policy.key in session.setup.started):
        names = [name for name, slot in own.items() if policy.key in slot.serves]
        left = f"with {listing(names)} in mid-turn" if names else "before its end"
        yield notices.stalled(policy, names, notices.RUN_ENDED, f"the playbook has gone {left}; run it again")


def _drop_idle_hosts(workspace: Workspace, waiting: list[int], forks: float) -> None:
    entries = workspace.entries()
    # A member that was coming would have taken one of the free forks.
    awaiting = {one.unit for one in entries if one.stage is Stage.STARTED and len(waiting) < forks}
    for entry in entries:
        passed_over = entry.stage is Stage.QUEUED and (entry.rank < waiting[0] or entry.unit in awaiting)
        if passed_over or (entry.stage is Stage.STARTED and entry.rank not in waiting):
            entry.stage = Stage.DROPPED
            workspace.save(entry)
            workspace.ring()
