"""The controller's loop. It starts nothing on a node itself: a run does, and this watches over the run."""

from __future__ import annotations

import time
import uuid
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...plugins.module_utils._errors import FleetError
from ...plugins.plugin_utils._controller_run.assessor import NodeAssessor
from ...plugins.plugin_utils._controller_run.download_checks import DownloadChecks
from ...plugins.plugin_utils._controller_run.run_files import RunFiles
from ...plugins.plugin_utils._controller_run.settings import Settings
from ...plugins.plugin_utils._controller_run.status_batcher import StatusBatcher
from ...plugins.plugin_utils._controller_run.watched_cluster import WatchedCluster
from ...plugins.plugin_utils._engine.health_gate_reader import PERIOD_SECONDS, GateWatch
from ...plugins.plugin_utils._engine.webhook import Receiver
from ...plugins.plugin_utils._kube.client import Client
from ...plugins.plugin_utils._rules.decision import Step
from ...plugins.plugin_utils._rules.reporting import policy_status
from ...plugins.plugin_utils._rules.states import Reason, State, Status
from ...plugins.plugin_utils._stores.configmap import ClusterLedgerStore
from .._logs import Log
from ._announcer import Announcer
from ._conditions import HealthConditions
from ._election import Election
from ._metrics import Metrics
from ._playbook import PlaybookRun, reap_orphans
from ._stall import Stall
from ._vendor import Vendor

RUN_PREFIX = "controller-"
_STUCK_SECONDS = 300
_LONGEST_PAUSE = 60
_IDLE_GATE_SECONDS = 5
_FIRST_STATUS_SECONDS = 1
_SOUND_RUN_SECONDS = 30  # a run that lasts this long has at least started
_MOST_FALSE_STARTS = 3


class Controller:
    def __init__(
        self, settings: Settings, folder: Path, log: Log, *, run_deadline: float, receiver: Receiver | None
    ) -> None:
        self._settings, self._log, self._run_deadline = settings, log, run_deadline
        self._run_files = RunFiles(folder)
        self.watched = watched = WatchedCluster(settings, str(folder))
        self.vendor = Vendor(watched.client, watched.ring)
        self.assessor = NodeAssessor(
            watched, settings, DownloadChecks(folder / "sources", settings.run.namespace, watched.ring), folder
        )
        self.metrics = Metrics(watched)
        gate_client = Client(settings.connection, str(folder), timeout=10)
        self._gates = GateWatch(folder, gate_client, watched.client.now, namespace=settings.run.namespace)
        self._announcer = receiver and Announcer(receiver, log, lambda how: self.metrics.notices.labels(how).inc())
        self._batcher = StatusBatcher(watched, self.assessor, self._journal)
        self._prompt = Client(settings.connection, str(folder), timeout=3)
        self.election = Election(self._prompt, settings.run.namespace, log, watched.ring)
        self.stall, self.conditions = Stall(watched), HealthConditions(watched, log)
        self._false_starts: list[str] = []
        self._run: PlaybookRun | None = None
        self._due: set[str] = set()
        self._permit: object = None
        self._noticed: set[tuple[str, str]] = set()
        self._ticked_at, self._no_run_before, self._vain_runs = time.monotonic(), 0.0, 0
        self._run_has_spoken = self._has_looked = False
        self.stopping = False
        watched.start(*self.vendor.caches, self.conditions.unready_agents)

    @property
    def is_idle(self) -> bool:
        """Whether it leads, has looked, and found nothing to do."""
        return self._has_looked and not (self._run or self._due or self.watched.jobs.copy())

    def unhealthy(self) -> str:
        stuck = time.monotonic() > self._ticked_at + _STUCK_SECONDS
        return f"the main loop has not moved for {_STUCK_SECONDS} s" if stuck else ""

    def wait(self) -> bool:
        """Wait for news, or a second at most. Returns whether the view can be trusted."""
        self.watched.wait(0.1 if self._run else 1 if self._batcher.is_flushed else 0.2)
        self._ticked_at, problem = time.monotonic(), self.watched.problem
        self.metrics.track_policies()
        self._gates.poll(
            (stored.policy for stored in self.watched.policies()), PERIOD_SECONDS if self._run else _IDLE_GATE_SECONDS
        )
        self.metrics.standing_down.set(bool(self.vendor.objection()))
        if not self.watched.is_starting:
            advice = "; `ttfleet install-crds` installs the CRDs" if self.watched.reports.is_missing else ""
            self._log.once("view", "error", problem and f"cannot watch the cluster: {problem}{advice}")
        return not problem

    def tick(self, *, winding_down: bool = False) -> None:
        is_current, lease = self.wait(), self.election.lease
        objection = self.vendor.objection()
        if is_current:
            self._log.once("vendor", "warning", objection and f"standing down: {objection}")
            self.election.want(winding_down or bool(self._run) or not self.vendor.has_controller, force=winding_down)
        self.metrics.leader.set(lease.is_held)
        if not lease.is_held:
            self.metrics.reconciled_at = 0
            self._false_starts.clear()
            self._start_afresh()
        if self._announcer and (objection or not lease.is_held):
            self._announcer.stand_by()
        elif self._announcer and is_current:
            self._announcer.follow(self.watched.policies(), time.time())
        # Nodes that ttfleet has out of service are seen through, whoever else has turned up.
        if self.assessor.run.winding_down != (winding_down or bool(objection)):
            self.assessor.run = replace(self.assessor.run, winding_down=not self.assessor.run.winding_down)
            self._start_afresh()
        if is_current and lease.is_held and not self.assessor.run.winding_down:
            self._write_conditions()
        try:
            if self._run:
                self._watch_over(self._run)
            elif is_current:
                reap_orphans()
                if objection and not winding_down:
                    self._stand_down(objection)
                if lease.is_held:
                    self._look()
            self._log.once("error", "error", "")
        except Exception as error:  # a crash would leave every policy saying that it moves
            self._log.once("error", "error", str(error) if isinstance(error, FleetError | OSError) else repr(error))
            self.metrics.count("error", stage="status")
            self.assessor.review_all()
            time.sleep(1)
        self._explain_stall(is_standing_down=bool(objection))

    def close(self, *, block_for: int = 0) -> None:
        if self._run:
            self._end(self._run, "the controller is stopping")
        self.election.close(block_for=block_for)
        if self._announcer:
            self._announcer.close()

    def _write_conditions(self) -> None:
        try:
            self.conditions.write()
            self._log.once("conditions", "error", "")
        except FleetError as error:  # the rollouts go on without them
            self._log.once("conditions", "error", f"cannot write a Node's condition: {error}")

    def _explain_stall(self, *, is_standing_down: bool) -> None:
        blindness = self.watched.problem and f"cannot watch the cluster: {self.watched.problem}"
        self.stall.note(blindness or self.election.trouble or self._log.troubles.get("error") or self._run_trouble)
        if is_standing_down or not self.stall.is_due:
            return
        try:
            if self.election.lease.is_held or self.election.is_vacant():
                self.stall.publish()
        except FleetError as error:
            self._log.once("stall", "error", f"cannot tell the policies why nothing moves: {error}")

    @property
    def _run_trouble(self) -> str:
        is_lasting = len(self._false_starts) >= _MOST_FALSE_STARTS
        return f"every run fails as it starts: {self._false_starts[-1]}" if is_lasting else ""

    # Between runs

    def _start_afresh(self) -> None:
        self.assessor.review_all()
        self._batcher.reset()
        self._due.clear()
        self._has_looked = False

    def _look(self) -> None:
        began = time.monotonic()
        for name in self.assessor.news():
            self._ticked_at = time.monotonic()
            if self.stopping or not self.election.lease.is_held:
                return
            try:
                self._look_at(name)
            except Exception as error:  # one node's trouble must not stop the others
                self._batcher.publish_error(name, error)
                self.assessor.recheck(name)
            if time.monotonic() > began + _FIRST_STATUS_SECONDS:  # a large fleet takes a while
                self._flush()
        has_work = bool(self._due or self.watched.jobs.copy())
        if not has_work:
            self._false_starts.clear()
        if has_work and time.monotonic() >= self._no_run_before:
            self._flush(now=True)
            self._start()
        else:
            self._flush()
        self.metrics.reconciled_at, self._has_looked = time.time(), True

    def _flush(self, *, now: bool = False) -> None:
        if not self._run_trouble:  # the planner knows nothing of that stall, and would say that the nodes move
            self._batcher.flush(now=now)

    def _look_at(self, name: str) -> None:
        self._due.discard(name)
        assessment = self.assessor.assess(name)
        if assessment is None:
            self._batcher.forget(name)
        elif assessment.decision.step is Step.CLEAR_FAILURE and assessment.decision.ledger:
            if not self.watched.store.swap(assessment.decision.ledger, assessment.ledger_version):
                self.watched.reread(name)
            self.watched.tell(name)
        else:
            if assessment.needs_run:
                self._due.add(name)
            # What the planner would say of a node in mid-turn depends on what only a run knows.
            in_turn = assessment.needs_run and (assessment.snapshot.slot or self.watched.job_on(name))
            stand_in = replace(assessment.decision, verdicts=(), patch=None) if in_turn else None
            if not self._batcher.show(assessment, stand_in):
                self.watched.tell(name)

    def _stand_down(self, objection: str) -> None:
        """Tell each policy once, in a condition of its own: the rest of the status may still be the vendor's."""
        news = Status(State.PENDING, Reason.VENDOR_OPERATOR_RUNNING, f"ttfleet stands down: {objection}")
        cluster, stored = self.watched.cluster, self.watched.policies()
        self._noticed &= {(one.policy.uid, objection) for one in stored}
        for policy in (one.policy for one in stored if (one.policy.uid, objection) not in self._noticed):
            manifest = cluster.manifest(policy.kind, policy.name) or {}
            old = manifest.get("status", {})
            new = policy_status.with_standing_down(old, news, self.watched.client.now())
            if manifest and new != old:
                if not cluster.replace_status(policy.kind, manifest, new):
                    continue
                cluster.raise_event(policy, "", news)
            self._noticed.add((policy.uid, objection))
        if self.election.lease.is_held:
            for name in self.vendor.remove_daemon_sets():
                self._log("info", "removed the vendor's DaemonSet; its driver stays loaded", daemonSet=name)

    # A run

    def _start(self) -> None:
        run = replace(self.assessor.run, id=f"{RUN_PREFIX}{uuid.uuid4().hex[:8]}", started=self.watched.client.now())
        self._run_files.open(replace(self._settings, run=run, unreported=self.assessor.unreported()))
        self._renew_permit()
        self._log("info", "starting a run", run=run.id, due=len(self._due))
        self._run, self._run_has_spoken = PlaybookRun(self._run_files, run.id, self._run_deadline), False

    def _watch_over(self, run: PlaybookRun) -> None:
        self._renew_permit()
        self._relay(run)
        if time.monotonic() > run.began + _SOUND_RUN_SECONDS:
            self._false_starts.clear()
        if not self.election.lease.is_held:
            self._end(run, "the controller no longer leads")
        elif run.has_ended or run.lateness():
            self._end(run, "" if run.has_ended else run.lateness())
        elif not self.watched.problem:
            self.metrics.reconciled_at = time.time()

    def _end(self, run: PlaybookRun, why: str) -> None:
        self._run_files.permit(0, winding_down=True)
        if not run.has_ended:
            run.stop(why)
        self._relay(run)
        self._run = self._permit = None
        seconds = round(time.monotonic() - run.began, 1)
        said = f"the run was ended: {run.error}" if run.error else "the run has ended"
        self._log("error" if run.error and not self.stopping else "info", said, run=run.id, seconds=seconds)
        self.metrics.runs.labels("failed" if run.error else "success").inc()
        self._false_starts = [*self._false_starts[-_MOST_FALSE_STARTS:], run.error] if run.error and not why else []
        # Runs that do nothing must not follow each other at full speed.
        self._vain_runs = 0 if self._run_has_spoken and not run.error else self._vain_runs + 1
        self._no_run_before = time.monotonic() + min(2 ** min(self._vain_runs, 10) / 4, _LONGEST_PAUSE)
        self.assessor.was_read(self.assessor.unreported())
        self._start_afresh()
        if run.error:
            self._abandon_slots(run.id)

    def _abandon_slots(self, run_id: str) -> None:
        """Mark a run's slots as silent, so that the next run, wherever it is, need not wait for them."""
        if self.watched.problem:
            return
        store = ClusterLedgerStore(self._prompt)
        with suppress(FleetError):
            for _ in range(3):
                ledger, version = store.read()
                silent = ledger.with_heartbeat(run_id, 0)
                if silent == ledger or store.swap(silent, version):
                    return

    def _renew_permit(self) -> None:
        if (permit := (self.election.lease.valid_until, self.assessor.run.winding_down)) != self._permit:
            self._run_files.permit(permit[0], winding_down=permit[1])
            self._permit = permit

    def _relay(self, run: PlaybookRun) -> None:
        for entry in self._run_files.entries():
            self._run_has_spoken = True
            self._journal(**entry, run=run.id)

    def _journal(self, level: str, message: str, **fields: Any) -> None:
        if event := fields.pop("count", ""):
            self.metrics.count(event, **fields)
        self._log(level, message, **fields)
