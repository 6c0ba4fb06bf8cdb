"""Drives one node: take a snapshot, ask the planner, carry out the step, and again."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from ...module_utils._errors import FleetError, HostError
from ...module_utils._host.facts import Facts
from .. import _processes
from .._engine import health_gate_reader
from .._engine.node_driver import NodeDriver
from .._engine.status_writer import StatusWriter, reports_of
from .._kube.client import ApiError
from .._rules.decision import Decision, Step
from .._rules.groups import barrier, readiness
from .._rules.ledger.model import Ledger
from .._rules.marks import cordon, node_status
from .._rules.marks.node_status import Report
from .._rules.objects.node import Node
from .._rules.planner import turn_record, validation
from .._rules.planner.progress import Asked, Observed, Overtaken, Unreachable
from .._rules.reporting import notices
from .._rules.scheduling import queue_order
from .._rules.snapshot import Priority, Snapshot, as_judged
from .._rules.states import Reason, State, Status
from .._rules.work.failures import own_failure
from .host_access import HostAccess
from .peer_view import PeerView
from .read_cache import ReadCache
from .session import Session
from .workspace import Entry, Stage, Standby

_OUTAGE_SECONDS = 600
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_FOR_THE_PLAYBOOK = (Step.IDLE, Step.PREPARE, Step.RUN_HOOKS, Step.ACTIVATE, Step.REBOOT, Step.RESUME)
_BOOKKEEPING = (Step.FAIL, Step.CLEAR_FAILURE, Step.SAVE, Step.DRY_RUN, Step.TELL_SLURM)


def unreachable(cause: object) -> Status:
    return Status(State.PENDING, Reason.HOST_UNREACHABLE, f"{cause}; run again once the host answers")


class Turn:
    def __init__(self, session: Session, entry: Entry, host: HostAccess, batch: Collection[str]) -> None:
        self._session = session
        self._host = host
        self._writer = StatusWriter(session.cluster, session.console.warn) if session.cluster else None
        self._pause = _FIRST_PAUSE
        self._ticket = ExitStack()
        self._in_line = self._has_ticket = False
        self._sent_to_history: tuple[float, str] | None = None
        self._peers = PeerView(session, entry, batch)
        self._read_cache = ReadCache()
        if session.cluster:
            session.cluster.client.on_answer = self._read_cache.learn
        ports = (session.cluster.workloads, session.cluster.validation_jobs) if session.cluster else (None, None)
        self._driver = NodeDriver(self, *ports)
        self.entry = entry
        self.changed = False

    def advance(self, *, blocks: bool, patient: bool = True) -> tuple[Snapshot, Decision]:
        """Go on until the playbook has work to do on the host, or the node has come to rest.

        Unless it `blocks`, also until its group has to catch up, or it would keep a fork from others for a whole soak.
        Unless it is `patient`, it does not wait for the pods that it has evicted.
        """

        # A host takes one slot in each round, because Ansible cannot go back to earlier tasks.
        def carries_out(snapshot: Snapshot, decision: Decision) -> bool:
            is_ours = snapshot.slot is not None and snapshot.slot.run == snapshot.run.id
            is_soaking = decision.soaking and decision.ledger is None and not self._in_line
            is_draining = is_ours and snapshot.progress.evictions.began and decision.step in (Step.EVICT, Step.WAIT)
            if (not blocks and ((is_ours and decision.waits_for_group) or is_soaking)) or (is_draining and not patient):
                return False
            if self._in_line or is_ours or decision.soaking:
                return decision.step not in _FOR_THE_PLAYBOOK
            return decision.step in _BOOKKEEPING

        with self._ticket:
            self._in_line = self.entry.stage is Stage.QUEUED
            self._has_ticket = False
            self._hold_ticket(self._in_line)
            if self._in_line:
                self._peers.await_predecessor()
            self.entry.stage = Stage.STARTED
            self._session.workspace.save(self.entry)
            return self._run(carries_out)

    def _hold_ticket(self, wanted: bool) -> None:
        """Take or give up the place in the line. It also tells the heartbeat process that this worker only waits."""
        if wanted and not self._has_ticket:
            self._ticket.enter_context(self._session.workspace.ticket(self.entry))
        elif not wanted:
            self._ticket.close()
        self._has_ticket = wanted

    def take_stock(self) -> tuple[Snapshot, Decision]:
        """Record and report what is known, without starting anything."""
        return self._run(lambda _, decision: decision.step in _BOOKKEEPING)

    def _run(self, carries_out: Callable[[Snapshot, Decision], bool]) -> tuple[Snapshot, Decision]:
        setup, outage_ends = self._session.setup, None
        self._read_cache.forget()
        while True:
            # Workers outlive a killed ansible-playbook, and must not go on to drain nodes for it.
            if not _processes.is_alive(setup.pid, setup.run.process):
                raise FleetError("ansible-playbook has gone")
            heard = self._session.workspace.bell()
            try:
                snapshot, version = self._snapshot()
                snapshot, decision = self._session.decided(snapshot)
                if self._contend(snapshot, decision):
                    continue
                if carries_out(snapshot, decision):
                    self._carry_out(snapshot, decision, version, heard)
                elif self.publish(snapshot, replace(decision, patch=None)):
                    return snapshot, decision
                if snapshot.pods is None:
                    raise ApiError(f"the pods of {snapshot.node.name} cannot be listed")
                outage_ends = None
            except ApiError as error:
                if outage_ends is None and error.is_transient:
                    outage_ends = time.monotonic() + _OUTAGE_SECONDS
                    self._say(f"{Reason.TRANSIENT_API_ERROR}: {error}; trying again for {_OUTAGE_SECONDS} s")
                if outage_ends is None or time.monotonic() > outage_ends:
                    raise
                self._sleep(heard)

    def _snapshot(self) -> tuple[Snapshot, str]:
        session, entry = self._session, self.entry
        ledger, version, node = self._read_cache.latest() or self._read()
        snapshot = Snapshot(
            session.store.now(),
            session.setup.run,
            session.policies(),
            ledger,
            node,
            as_judged(entry.progress, node),
            self._peers.peers(ledger),
            gate_readings=health_gate_reader.load(session.workspace.folder),
        )
        return session.with_links(self._read_cache.with_pods(snapshot, session.with_pods)), version

    def _read(self) -> tuple[Ledger, str, Node]:
        session, node = self._session, self.entry.node
        self._read_cache.begin()
        # The ledger first: a write that is conditional on its version then also covers what is read after it.
        ledger, version = session.store.read()
        if session.cluster and node.in_cluster:
            node = session.cluster.node(node.name) or Node(node.name, deleted=True)
        return ledger, version, node

    def _contend(self, snapshot: Snapshot, decision: Decision) -> bool:
        """Tell the other workers where this host stands. Returns whether its own priority has changed."""
        if snapshot.group and self.entry.member != (member := readiness.member_state(snapshot)):
            self.entry.member = member
            self._session.workspace.save(self.entry)
            self._session.workspace.ring()
        before, own = self.entry.candidate, queue_order.candidate(snapshot, decision)
        if own == before or decision.step in (Step.DRY_RUN, Step.OBSERVE):
            return False
        self.entry.candidate = own
        self._session.workspace.save(self.entry)
        return own is not None and own.priority != (before.priority if before else Priority.ORDINARY)

    def publish(self, snapshot: Snapshot, decision: Decision) -> bool:
        """Show the status on the node, in its policies and on the console. False if the node has changed meanwhile."""
        node, reports = snapshot.node, reports_of(snapshot, decision)
        if self._writer and node.in_cluster and not (decision.foreign or node.deleted):
            shared = [] if snapshot.run.maintenance else reports
            if not self._writer.publish(snapshot, decision, shared):
                self._read_cache.forget()
                return False
            self._clock(snapshot, decision)
            for report in shared:
                self._writer.set_status(report.policy, {node.name: report})
        self.entry.remember(reports, snapshot.now)
        self._show(reports)
        return True

    def _show(self, reports: Sequence[Report]) -> None:
        news: dict[Status, list[str]] = {}
        for report in reports:
            policy, status = report.policy, report.status
            if not status.routine and self.entry.shown.get(policy.key) != (status.state, status.reason):
                self.entry.shown[policy.key] = (status.state, status.reason)
                news.setdefault(status, []).append(policy.component.name)
        host = self.entry.host.name
        for status, kinds in news.items():
            content = {"host": host, "kinds": kinds, **vars(status)}
            self._session.console.report("status", content, f"{host}: {' and '.join(kinds)} {status}")

    def _carry_out(self, snapshot: Snapshot, decision: Decision, version: str, heard: str) -> None:
        step = decision.step
        self._hold_ticket(self._in_line or decision.waits_for_group)
        self._record_on_host(snapshot, decision)
        write_ledger = partial(self._session.store.swap, decision.ledger or snapshot.ledger, version)
        if not self._driver.carry_out(self.entry, snapshot, decision, write_ledger):
            self._read_cache.forget()
            return
        if step is Step.OBSERVE:
            self._observe(snapshot)
            return
        if step is Step.VALIDATE:
            self.entry.note(*self._host.validate(snapshot, decision))
        elif step is Step.ROLL_BACK:
            self.entry.note(*self._host.roll_back(decision))
        elif step is Step.TELL_SLURM:
            self.entry.note(*self._host.tell_slurm(snapshot, decision))
            self.entry.out_since = self.entry.out_since or (snapshot.now if snapshot.owns_slot else 0)
            self.changed = True
        if decision.ledger is not None:
            self._recorded(snapshot, decision)
        if decision.foreign:
            self.entry.note(Overtaken())
        if step in (Step.WAIT, Step.EVICT, Step.VALIDATE_IN_POD):
            in_drain = snapshot.owns_slot and not decision.waits_for_group
            self._sleep(heard if not in_drain else None)

    def _record_on_host(self, snapshot: Snapshot, decision: Decision) -> None:
        """Store the history of a host outside the cluster, which has no annotation. A failure must not strand it."""
        if snapshot.node.in_cluster or snapshot.progress.obstacle or not self._session.setup.reads_hosts:
            return
        try:
            turn = turn_record.ended(snapshot, decision)
            # Once only: a slow host outlasts the slot record's version, and would do so again at every try.
            if turn and self._sent_to_history != (turn.began, turn.result):
                self._sent_to_history = (turn.began, turn.result)
                self._host.record(turn)
        except HostError as error:
            self._session.console.warn(f"{self.entry.host.name}: its turn is missing from its history: {error}")

    def _recorded(self, snapshot: Snapshot, decision: Decision) -> None:
        step = decision.step
        if step is Step.FAIL and decision.ledger:
            self._announce_failures(snapshot, replace(snapshot, ledger=decision.ledger))
        if step in (Step.TAKE_SLOT, Step.ADOPT):
            self._hold_ticket(False)
            self._in_line = False
            self._pause = _FIRST_PAUSE
        if step is Step.ADOPT and snapshot.slot:
            self._say(f"taking over from run {snapshot.slot.run}")
        if step in (Step.FAIL, Step.CLEAR_FAILURE, Step.SAVE, Step.SET_PHASE, Step.PARK, Step.FREE_SLOT):
            self._session.workspace.ring()
        self.changed |= step is Step.BEGIN
        self._clock(snapshot, decision)

    def _announce_failures(self, snapshot: Snapshot, after: Snapshot) -> None:
        for policy in snapshot.claims.owners:
            if (failure := own_failure(after, policy)) and failure != own_failure(snapshot, policy):
                message = failure.message or "the node stays out of service"
                self._session.outbox.post(notices.failure(policy, [failure.node], failure.reason, message))

    def _clock(self, snapshot: Snapshot, decision: Decision) -> None:
        """Keep the time out of service, which runs from the cordon, or from the first hook where there is none."""
        entry, slot = self.entry, snapshot.slot
        if decision.step is Step.ADOPT and slot and (slot.touched or cordon.since(snapshot.node)):
            entry.out_since = cordon.since(snapshot.node) or slot.since
        elif decision.step in (Step.CORDON, Step.BEGIN):
            entry.out_since = entry.out_since or snapshot.now
        elif decision.step in (Step.UNCORDON, Step.FREE_SLOT) and entry.out_since:
            entry.seconds_out += self._session.store.now() - entry.out_since
            entry.out_since = 0
        if decision.patch:
            self.changed = True

    def _observe(self, snapshot: Snapshot) -> None:
        slot = snapshot.slot
        is_waiting = slot is not None and snapshot.progress.observed_in == slot.since
        if is_waiting:
            time.sleep(1)  # for the host to change
        # Giving up on a host that may be half upgraded, or is drained, leaves it out, so that one gets more patience.
        is_out = is_waiting or (slot is not None and slot.touched)
        deadline = time.monotonic() + (self._session.setup.reconnect_timeout if is_out else 0)
        seen_at, since = max(snapshot.now, node_status.last_observed(snapshot.node)), slot.since if slot else None
        self.entry.note(Asked(snapshot.now, since))
        while True:
            try:
                self.entry.note(Observed(self._read_host(snapshot, is_first=not is_out), seen_at, since))
                self.entry.note(*self._host.look_for_programs(validation.programs(snapshot)))
                return
            except HostError as error:
                if time.monotonic() >= deadline:
                    self.entry.note(Unreachable(unreachable(error), seen_at))
                    return
            time.sleep(2)

    def _read_host(self, snapshot: Snapshot, *, is_first: bool) -> Facts:
        """Read the host. The first reading of a turn also starts the process for the work that follows the drain."""
        served = barrier.serving(snapshot, snapshot.slot) if snapshot.slot and snapshot.owns_slot and is_first else []
        policy = next((one for one in served if one.component.standby_module), None)
        if policy is None or not self._session.setup.reads_hosts:
            return self._host.read()
        facts, process = self._host.stand_by(policy)
        self.entry.standby = Standby(policy.revision, process) if process else None
        return facts

    def _sleep(self, heard: str | None) -> None:
        """Wait for the bell to differ from `heard`, which is news of this run. With None, poll ever more slowly."""
        self._read_cache.forget()
        if heard is None:
            time.sleep(self._pause)
            self._pause = min(self._pause * 1.5, _LONGEST_PAUSE)
        else:
            self._session.workspace.sleep(1, heard)

    def _say(self, text: str) -> None:
        self._session.console.say(f"{self.entry.host.name}: {text}")
