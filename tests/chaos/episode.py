"""One rollout under faults: the storm, a first rest, the mending of what the faults left, and a last rest."""

import math
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack

from .actors import Controller, Playbook
from .admin import Admin
from .auditor import at_rest
from .auditor.promises import audit
from .auditor.recorder import Recorder
from .faults import FAULTS, GROUPS
from .plan import CLOCK, PATCHING, REBOOTING, START, VALIDATING, WRITING
from .proxy import Proxy, Weather

_TICK_SECONDS, _QUIET_SECONDS, _IDLE_SECONDS = 0.1, 0.7, 2
_WRITE_SECONDS = 2
_RETRIES = 3
_HOST_CUES = {WRITING: "write-begins", VALIDATING: "burn-in", PATCHING: "apt-get", REBOOTING: "reboot"}


class Episode:
    def __init__(self, stage, plan, *, env=None, patience=240):
        """`patience` is how long ttfleet may take to come to rest after the last fault."""
        self.stage, self.plan, self.weather = stage, plan, Weather()
        self.injected, self.actors = [], []
        self._env, self._patience = env or {}, patience
        self._armed = [[fault, fault.skip] for fault in plan.faults]
        self._timers, self._mendings, self._lock = [], [], threading.Lock()
        self._began = self._disturbed_at = time.time()
        self._injecting = 0

    def play(self, *, mend=True):
        self.stage.set_up(self.plan)
        self.recorder = Recorder(self.stage.api, self.stage.rig.lab.folder, self.plan.nodes)
        self.history = self.recorder.history
        self.admin = Admin(self.stage.api, self.history.calls)
        with ExitStack() as self._cleanup:
            self._cleanup.callback(self.recorder.stop)
            self._storm()
            if self._settle(mended=False) and mend and self._mend() and self.plan.checks_idle:
                self._idle()
            self.recorder.catch_up()
        for actor in self.actors:
            if actor.proxy.errors:
                raise actor.proxy.errors[0]
        self.findings = audit(self.history)
        return self

    # For the faults

    @property
    def leader(self):
        names = [call.actor for call in self.history.calls if call.step == "lease" and call.ok][-1:]
        return next((actor for actor in self._alive(Controller) if actor.name in names), None)

    def later(self, seconds, action):
        self._timers.append((time.time() + seconds, action))

    def on_mending(self, action):
        self._mendings.append(action)

    def command(self, *args):
        rig = self.stage.rig
        done = subprocess.run(["ttfleet", *args], env=rig.env, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode == 0

    # The phases

    def _storm(self):
        if any(fault.cue == WRITING for fault in self.plan.faults):
            for node in self.plan.nodes:
                self.stage.rig.fault(node, f"slow-flash={_WRITE_SECONDS}")
        for node in self.plan.nodes if any(fault.cue == PATCHING for fault in self.plan.faults) else ():
            self.stage.rig.fault(node, "slow-patch=1")
        self._events_seen = Counter()
        while fault := self._take(START):
            self._inject(fault)
        self._began = time.time()
        for _ in range(self.plan.playbooks):
            self._start(Playbook, self.plan)

    def _mend(self):
        # Kills and API faults stay armed: some steps come only now.
        with self._lock:
            self._armed = [one for one in self._armed if GROUPS[one[0].kind] in ("kill", "api")]
        for node in self.plan.nodes:
            self.stage.clear_host_faults(node)
        for action in reversed(self._mendings):
            action()
        for _ in range(_RETRIES):
            self._disturbed_at = time.time()
            self.recorder.catch_up()
            if not self._settle(mended=False):
                return False
            if not self.recorder.cluster.ledger["failures"]:
                break
            self.command("retry")
        self._disturbed_at = time.time()
        return self._settle(mended=True)

    def _idle(self):
        self._armed = []
        for actor in self._alive(Controller):
            actor.run.kill()
        self.history.idle_from = time.time()
        actor = self._start(Controller) if self.plan.controllers else self._start(Playbook, self.plan)
        deadline = time.time() + self._patience
        while actor.is_alive and self.leader is not actor and time.time() < deadline:
            time.sleep(_TICK_SECONDS)
        time.sleep(_IDLE_SECONDS * bool(self.plan.controllers))
        while self.plan.controllers and actor.is_busy and time.time() < deadline:
            time.sleep(_TICK_SECONDS)

    def _settle(self, *, mended):
        """Keeps ttfleet running until the auditor has nothing to object to, or time is up. Returns which."""
        while True:
            time.sleep(_TICK_SECONDS)
            self._tick()
            is_late = time.time() > self._disturbed_at + self._patience
            if not (is_late or self._is_quiet()):
                continue
            rest = self.recorder.rest(mended=mended)
            is_settled = not any(at_rest.findings(self.history, rest))
            # With no controller, one playbook that nothing disturbed must be enough.
            had_its_run = not self.plan.controllers and self.actors[-1].began > self._disturbed_at
            if is_late and self._alive(Playbook):
                self.history.hung.append(self._alive(Playbook)[0].name)
                is_settled = False
            if is_settled or is_late or had_its_run:
                self.history.rests.append(rest)
                return is_settled
            if not self.plan.controllers:
                self._start(Playbook, self.plan)

    def _is_quiet(self):
        if self._timers or self._injecting or any(fault.cue == CLOCK for fault, _ in self._armed):
            return False
        changes = self.history.changes
        if time.time() < max(self._disturbed_at, changes[-1].seen if changes else 0) + _QUIET_SECONDS:
            return False
        return not self._alive(Playbook) and not any(actor.is_busy for actor in self._alive(Controller))

    def _tick(self):
        while len(self._alive(Controller)) < self.plan.controllers:  # as its Deployment would
            self._start(Controller)
        for timer in [timer for timer in self._timers if timer[0] <= time.time()]:
            timer[1]()
            self._timers.remove(timer)
            self._disturbed_at = time.time()
        if fault := self._take(CLOCK, elapsed=time.time() - self._began):
            self._inject(fault)
        for cue, name in _HOST_CUES.items():
            for node in self.plan.nodes if any(fault.cue == cue for fault, _ in self._armed) else ():
                count = sum(event["event"] == name for event in self.recorder.events(node))
                if count > self._events_seen[cue, node] and (fault := self._take(cue)):
                    self._inject(fault, node=node)
                self._events_seen[cue, node] = count

    # Actors and faults

    def _alive(self, role):
        return [actor for actor in self.actors if isinstance(actor, role) and actor.is_alive]

    def _start(self, role, *args):
        name = f"{role.__name__.lower()}-{len(self.actors) + 1}"
        proxy = Proxy(self.stage.api, name, self.weather, self.history.calls, self._intercept)
        self.actors.append(actor := role(self.stage, proxy, self._env, *args))
        self._cleanup.callback(actor.close)
        return actor

    def _intercept(self, call, side):
        actor = next(actor for actor in self.actors if actor.name == call.actor)
        fault = self._take(call.step, side) if actor.is_alive else None
        return fault and self._inject(fault, actor, call.node)

    def _take(self, cue, side="after", elapsed=math.inf):
        """At most one fault for each cue, so that each finds something left to hit."""
        with self._lock:
            for entry in self._armed:
                fault, skip = entry
                if (fault.cue, fault.side) != (cue, side):
                    continue
                if skip <= (elapsed if cue == CLOCK else 0):
                    self._armed.remove(entry)
                    self._injecting += 1
                    return fault
                entry[1] -= cue != CLOCK
        return None

    def _inject(self, fault, actor=None, node=""):
        actor = actor or next(iter(self._alive(Playbook)), None) or self.leader or next(reversed(self.actors), None)
        node, began = fault.node or node or self.plan.nodes[0], time.time()
        try:
            outcome = FAULTS[fault.kind](self, fault, actor, node)
            if outcome is not False:
                self.injected.append((began, fault, actor.name if actor else "", node))
            return None if isinstance(outcome, bool) else outcome
        finally:
            with self._lock:
                self._disturbed_at, self._injecting = time.time(), self._injecting - 1
