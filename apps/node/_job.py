"""`ttfleet node`: carries out one order on the mounted host, tells the story in its log, and leaves an answer."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from ...plugins.module_utils._errors import FleetError, HostError, InputError
from ...plugins.module_utils._host import flash_record, known_chips, slurm_drain, validation
from ...plugins.module_utils._host.facts import Facts, gather
from ...plugins.module_utils._host.system import Host, uptime
from ...plugins.plugin_utils._jobs.job_manifest import ANSWER_FILE, HOST_MOUNT
from ...plugins.plugin_utils._jobs.protocol import ORDER_VARIABLE, Answer, Cue, Order, Work
from ...plugins.plugin_utils._rules.components.registry import DRIVER, FIRMWARE, KINDS, kind_named
from ...plugins.plugin_utils._rules.objects.node_report import Reading
from ...plugins.plugin_utils._rules.snapshot import Fault
from ...plugins.plugin_utils._text import Json
from .. import _own_ansible
from ._prompter import Prompter

_POLL_SECONDS = 0.05
_ENDED_BY_SHUTDOWN = (Work.REBOOT, Work.VALIDATE)
_WITHOUT_ANSIBLE = (Work.OBSERVE, Work.VALIDATE, Work.SLURM)
_WITH_OWN_TAGS = ("", DRIVER.name, FIRMWARE.name)  # in playbooks/_node.yml


def node(_: argparse.Namespace) -> int:
    if ORDER_VARIABLE not in os.environ:
        raise InputError(f"{ORDER_VARIABLE} is not set: `ttfleet node` runs in a Job that the controller makes")
    # Everything in a container dies with its first process, a flash too. A handler, since children inherit SIG_IGN.
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: signals.append(received))
    answer_file = Path(os.environ.get("TTFLEET_ANSWER_FILE", ANSWER_FILE))
    answer_file.write_text(Answer().dumps())
    try:
        answer = _Job(Order.loads(os.environ[ORDER_VARIABLE]), lambda: bool(signals)).run()
    except (FleetError, OSError) as error:
        answer = Answer(fault=Fault(str(error)))
    answer_file.write_text(answer.dumps())
    if answer.fault:
        _say(f"FAILED: {answer.fault.message}")
        return 1
    _say("done" if answer.reading else "ended with no result")
    return 0


class _Job:
    def __init__(self, order: Order, is_dismissed: Callable[[], bool]) -> None:
        self._order, self._is_dismissed = order, is_dismissed
        self._prompter: Prompter | None = None
        self._root = os.environ.get("TTFLEET_HOST_ROOT", HOST_MOUNT)
        self._prefix = shlex.split(os.environ.get("TTFLEET_COMMAND_PREFIX", ""))
        if not self._prefix:  # the container's own rmmod and reboot would reach the real kernel
            raise InputError("TTFLEET_COMMAND_PREFIX is not set; the image must be built from ttfleet-node")
        self._host = Host(self._root, self._prefix)
        self._log_before, self._lines_shown = self._log_time(), 0

    def run(self) -> Answer:
        order = self._order
        versioned = f"{order.kind} {order.inputs.get('version', '')}".strip()
        subject = order.inputs["name"] if order.work is Work.VALIDATE else versioned
        what = f"{subject} of policy {order.policy}" if order.kind else "the host"
        _say(f"{order.node}: {order.work} {what}")
        if order.work is Work.ACTIVATE:
            self._read("before")
        failure = self._work_directly() if order.work in _WITHOUT_ANSIBLE else self._play()
        if (self._prompter and self._prompter.told is Cue.OFF) or (failure and self._was_cut_off(failure)):
            return Answer()
        reading = self._read("found" if order.work is Work.OBSERVE else "after")
        if failure is None:
            return Answer(reading)
        fault = Fault(str(failure.get("msg") or "a task failed"), reason=str(failure.get("reason") or ""))
        return Answer(reading, fault, download_failed=bool(failure.get("artifact_needed")))

    def _work_directly(self) -> Json | None:
        """Do work that needs no Ansible. Returns the failure, as `_play` does."""
        order = self._order
        try:
            validation.require_programs(self._host, order.programs)
            if order.work is Work.VALIDATE:
                validation.run(self._host, order.inputs["command"], order.inputs["timeout"])
            elif order.work is Work.SLURM:
                _say(f"telling Slurm: {order.inputs['action']}")
                slurm_drain.carry_out(self._host, **order.inputs)
        except HostError as error:
            return {"msg": str(error), "reason": error.reason}
        return None

    def _was_cut_off(self, failure: Json) -> bool:
        """Whether the failure says nothing of the work. A shutdown signals every process of a container."""
        exit_code = failure.get("exit_code", 0)
        return bool(exit_code < 0 or (self._is_dismissed() and (exit_code or self._order.work in _ENDED_BY_SHUTDOWN)))

    def _read(self, when: str) -> Reading:
        if self._order.work is not Work.CLEAN:
            known_chips.remember(self._host)
        reading = Reading(gather(self._host), uptime())
        for line in _describe(reading.facts):
            _say(f"{when}: {line}")
        return reading

    def _play(self) -> Json | None:
        """Run the node's playbook. Returns the result of the task that failed, if one did."""
        order = self._order
        key = order.inputs.get("signing_key") if order.work is Work.PREPARE else None
        if key and not (os.path.isfile(key) and os.path.isfile(order.inputs["signing_cert"])):
            return {"msg": "spec.signing.secretRef: the Secret must exist and hold tls.key and tls.crt"}
        with tempfile.TemporaryDirectory(prefix="ttfleet-") as scratch:
            folder, failure = Path(scratch), Path(scratch, "failure.json")
            _own_ansible.isolate(folder)
            self._prompter = Prompter(folder / "cue", self._is_dismissed) if order.on_cue else None
            tag = "-".join(filter(None, (order.work, order.kind))) if order.kind in _WITH_OWN_TAGS else "other"
            playbook = _own_ansible.playbook_command("_node.yml", self._variables(failure), folder)
            command = [*playbook, f"--tags={tag}", *_own_ansible.LOCALHOST]
            ansible = subprocess.Popen(command, stdin=subprocess.DEVNULL, cwd=folder, start_new_session=True)
            # A flash that outlasts its timeout outlasts Ansible too.
            while ansible.poll() is None or (order.is_flash and self._host.busy):
                time.sleep(_POLL_SECONDS)
                self._relay_flasher()
                if self._prompter and (news := self._prompter.look()):
                    _say(news)
            self._relay_flasher()
            if failure.exists():
                return dict(json.loads(failure.read_bytes()))
            code = ansible.returncode
            return {"msg": f"ansible-playbook ended with exit code {code}", "exit_code": code} if code else None

    def _variables(self, failure_file: Path) -> Json:
        order = self._order
        turn = {**{kind.name: {} for kind in KINDS}, order.kind: order.inputs}
        turn["power_cycle"] = order.inputs.get("power_cycle", [])
        return {
            "_turn": {**turn, "granted": order.work is Work.ACTIVATE, "rebooted": order.rebooted},
            "_role": kind_named(order.kind).role if order.kind else "",
            "_work": order.work,
            "_tt_smi": os.environ.get("TTFLEET_TT_SMI", ""),
            "_cue": str(self._prompter.pipe) if self._prompter else "",
            "_failure_file": str(failure_file),
            "ttfleet_host_root": self._root,
            "ttfleet_command_prefix": self._prefix,
            "clean_vendor_too": bool(order.inputs.get("vendor_too")),
        }

    def _relay_flasher(self) -> None:
        if self._order.is_flash and self._log_time() != self._log_before:
            lines = self._host.path(flash_record.LOG).read_text(errors="replace").split("\n")[:-1]
            for line in filter(str.strip, lines[self._lines_shown :]):
                _say(line, "flasher")
            self._lines_shown = len(lines)

    def _log_time(self) -> int:
        with suppress(OSError):
            return self._host.path(flash_record.LOG).stat().st_mtime_ns
        return 0


def _describe(facts: Facts) -> Iterator[str]:
    yield f"driver {facts.driver.loaded or 'not loaded'} on kernel {facts.kernel}"
    for address, version in facts.firmware.items():
        yield f"chip {address} runs firmware {version or 'that cannot be read'}"
    yield from map(str, facts.symptoms)
    if slurm := facts.slurm:
        yield f"in Slurm: {slurm.error or ', '.join(['+'.join(slurm.state), *map(str, slurm.jobs)])}"
    if facts.holders:
        yield f"in use by {', '.join(map(str, facts.holders))}"


def _say(text: str, speaker: str = "ttfleet") -> None:
    with suppress(OSError):  # a log that has gone must not end a flash
        print(f"[{speaker}] {text}", flush=True)
