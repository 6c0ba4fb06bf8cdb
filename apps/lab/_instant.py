"""A Job's effect without Ansible, for fleets of thousands. The host code is the real one, all but the flash."""

from __future__ import annotations

import threading
import time
from dataclasses import replace
from pathlib import Path

from ...plugins.module_utils._errors import FleetError, HostError
from ...plugins.module_utils._flash_options import flash_from
from ...plugins.module_utils._host import (
    bundle_record,
    cleanup,
    dkms,
    firmware,
    flash_record,
    kmd_build,
    kmd_swap,
    maintenance,
    remote_chips,
    repair,
    services,
    shutdown,
    slurm_drain,
    user_command,
    validation,
)
from ...plugins.module_utils._host.facts import gather
from ...plugins.module_utils._host.holders import require_idle
from ...plugins.module_utils._host.kmd import Wanted
from ...plugins.module_utils._host.system import Host, Outcome, uptime
from ...plugins.plugin_utils._downloads.artifacts import fetch
from ...plugins.plugin_utils._jobs.protocol import Answer, Order, Work
from ...plugins.plugin_utils._rules.components.registry import DRIVER, MAINTENANCE, REPAIR
from ...plugins.plugin_utils._rules.objects.node_report import Reading
from ...plugins.plugin_utils._rules.snapshot import Fault
from ...plugins.plugin_utils._text import Json
from ._programs import TT_FLASH
from ._sim import commands
from ._sim.machine import Machine

_AT_ONCE = threading.BoundedSemaphore(64)


class _InProcess(Host):
    def __init__(self, machine: Machine) -> None:
        super().__init__(str(machine.root))
        self.machine = machine

    def run(self, *command: str, timeout: float = 0) -> Outcome:
        if command[0] == "tt-flash":
            return Outcome(0, TT_FLASH)
        return Outcome(*commands.dispatch(self.machine, *command))


def carry_out(machine: Machine, order: Order, scratch: Path) -> Answer:
    host, fault = _InProcess(machine), None
    with _AT_ONCE:
        try:
            _work(host, order, scratch)
        except (FleetError, OSError) as error:
            fault = Fault(str(error), reason=getattr(error, "reason", ""))
        outcome = fault.message if fault else "done"
        (scratch / "log").write_text(f"[lab] {order.work} {order.kind}, instantly: {outcome}\n")
        return Answer(Reading(gather(host), uptime()), fault)


def _work(host: _InProcess, order: Order, scratch: Path) -> None:
    inputs = order.inputs
    source = fetch(inputs["url"], inputs["sha256"], scratch) if order.work is Work.PREPARE and "url" in inputs else None
    validation.require_programs(host, order.programs)
    if order.work is Work.VALIDATE:
        _validate(host, inputs)
    elif order.work is Work.ROLL_BACK:
        kmd_swap.go_back(host, inputs["version"])
    elif order.kind == DRIVER.name:
        _driver(host, inputs, source)
    elif order.kind == REPAIR.name:
        with host.device_lock(repair.LOCK_SECONDS):  # as `repair.run`, which forks
            repair.begin(host, repair.Repair.from_options(inputs))
            repair.climb(host, repair.Repair.from_options(inputs))
    elif order.kind == MAINTENANCE.name:
        _maintain(host, order)
    elif order.kind:
        flash = flash_from(
            {"bundle_sha256": "", "stock_bundle": False, "allow_downgrade": False, **inputs, "tt_flash": "tt-flash"}
        )
        firmware.prepare(host, flash, source=source, sha256=None, check_mode=False)
        if order.is_flash:
            _flash(host, flash)
    elif order.work is Work.REBOOT:
        shutdown.reboot(host, check_mode=False, power_cycle=inputs.get("power_cycle", ()))
    elif order.work is Work.SLURM:
        slurm_drain.carry_out(host, **inputs)
    elif order.work is Work.RESUME:
        services.resume(host, check_mode=False)
    elif order.work is Work.CLEAN:
        cleanup.clean(host, vendor_too=inputs["vendor_too"], check_mode=False)


def _validate(host: _InProcess, inputs: Json) -> None:
    """Do what `validation.run` does, without its fork."""
    with host.device_lock(user_command.LOCK_SECONDS):
        require_idle(host)
        if host.machine.has_fault("burn-in-hangs"):
            host.machine.log("burn-in", args=inputs["command"][1:], holders=0)
            time.sleep(inputs["timeout"])
            raise HostError(f"{inputs['command'][0]} did not finish within {inputs['timeout']} s")
        host.check(*inputs["command"])


def _maintain(host: _InProcess, order: Order) -> None:
    """Do what `maintenance.run` does, without its fork."""
    wanted = maintenance.Maintenance.from_options(order.inputs)
    maintenance.check(host, wanted)
    if order.work is Work.PREPARE:
        return

    def command() -> str:
        outcome = host.run(*wanted.command)
        return "" if outcome.ok else f"{wanted.command[0]} exited with code {outcome.code}: {outcome.tail(1)}"

    with host.device_lock(user_command.LOCK_SECONDS):
        require_idle(host)
        if failure := maintenance.carry_out(host, wanted, command):
            raise HostError(failure)
    maintenance.require_driver_at_boot(host, wanted)


def _driver(host: Host, inputs: Json, source: Path | None) -> None:
    wanted = Wanted(inputs["version"])
    if inputs["state"] == "absent":
        cleanup.remove_driver(host, kill=inputs["force_unload"], check_mode=False)
    elif inputs["take_over"] or not dkms.signals(host):
        if source:
            custom = inputs.get("custom_source", False)
            exact = replace(wanted, source_sha256=inputs["sha256"] if custom else "", stock=not custom)
            kmd_build.prepare(host, kmd_build.Build(exact, source), check_mode=False, warn=lambda _: None)
        swap = kmd_swap.Swap(wanted, source is None, inputs["force_unload"], inputs["rollback"])
        swap = replace(swap, keep_previous=inputs.get("keep_previous", False))
        kmd_swap.activate(host, swap, check_mode=False)


def _flash(host: _InProcess, flash: firmware.Flash) -> None:
    machine, readback = host.machine, flash.rules.readback
    chips = tuple(sorted(remote_chips.every_chip(host)))
    with host.device_lock(flash.timeout):
        require_idle(host, grace=flash.holder_grace)
        remote_chips.refresh(host)
        last = flash_record.load(host, writer_may_live=False)
        written = bundle_record.RECORD.load(host)
        if not flash_record.is_due(remote_chips.every_chip(host), last, written, flash.rules, flash.token):
            return
        machine.dawdle("slow-flash")
        if machine.has_fault("flash-fails") or machine.has_fault("flash-skips"):
            raise HostError("nothing was flashed")
        with machine.lock():
            for chip in machine.live_chips:
                chip.store(readback)
            machine.reset_chips()
        remote_chips.refresh(host)
        whole = remote_chips.every_chip(host) == dict.fromkeys(chips, readback)
        state = flash_record.VERIFIED if whole else flash_record.UNVERIFIED
        bundle_record.RECORD.save(host, firmware.staged_bundle(host, flash))
        flash_record.save(host, flash_record.FlashRecord(state, readback, flash.token, chips, host.boot_id))
