"""Draining the host in Slurm, and returning it. Another's drain is never lifted or overwritten."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace

from .._errors import HostError
from . import slurm
from .slurm import HOLD, SICK_REASON, TURN_REASON, Client, Hold, SlurmNode
from .system import STATE, Host

DRAIN, CANCEL, RESUME, QUARANTINE = "drain", "cancel", "resume", "quarantine"
ACTIONS = (DRAIN, CANCEL, RESUME, QUARANTINE)
FAILED = "SlurmFailed"
PATIENCE_SECONDS = 300  # for the controller to answer, and for slurmd to register after a reboot
SICK_MARK = f"{STATE}/drained-as-sick"
"""Left by a drain for a sick chip. Without it, healthy nodes' checks would keep Slurm's controller busy."""
_LONGEST_REASON = 150


def carry_out(host: Host, action: str, *, now: float = 0, sickness: str = "") -> None:
    """Take one of ACTIONS. `now` is by the run's clock. `sickness` says what is wrong with the chips, if anything."""
    found = _answer(host, is_returning=action == RESUME)
    if found is None:
        return
    client, node = found
    if action == DRAIN:
        _drain(host, client, node, now or time.time())
    elif action == CANCEL:
        _tell(host, client, "scancel", f"--nodelist={client.node}")
    elif action == QUARANTINE:
        keep_jobs_off(host, client, node, sickness)
    else:
        if node.is_closed_by_us and not (node.is_sick and sickness):
            lift(host, client, node)
        host.remove(HOLD.path)


def keep_jobs_off(host: Host, client: Client, node: SlurmNode, sickness: str) -> None:
    """Drain a sick node, unless it is out of service already."""
    if not node.is_closed:
        with suppress(OSError):  # a full disk must not keep it in service
            host.write(SICK_MARK, b"")
        _update(host, client, "State=DRAIN", f"Reason={SICK_REASON}{sickness[:_LONGEST_REASON]}")


def lift(host: Host, client: Client, node: SlurmNode) -> None:
    """End the drain. RESUME also ends the DOWN of a node that rebooted or went silent, but would cancel a reboot."""
    _update(host, client, "State=RESUME" if "DOWN" in node.state else "State=UNDRAIN")


def note_slurmd(host: Host) -> None:
    """Store slurmd's start time before a reboot, or its restart by a patch would pass for its start after that."""
    if (hold := HOLD.load(host)) and (node := slurm.read(host)) and node.slurmd_started:
        HOLD.save(host, replace(hold, boot_id=host.boot_id, slurmd_started=node.slurmd_started))


def _drain(host: Host, client: Client, node: SlurmNode, now: float) -> None:
    if node.is_closed and not node.is_closed_by_us:
        return
    if not node.drained_at:  # first, so that a killed run cannot forget it
        HOLD.save(host, Hold(client, now, host.boot_id, node.slurmd_started))
    if "DRAIN" not in node.state:
        _update(host, client, "State=DRAIN", f"Reason={TURN_REASON}")


def _answer(host: Host, *, is_returning: bool) -> tuple[Client, SlurmNode] | None:
    """As `slurm.find`, once Slurm answers and, if the node `is_returning`, it can be resumed."""
    hold = HOLD.load(host) if is_returning else None
    deadline = time.monotonic() + PATIENCE_SECONDS
    while found := slurm.find(host):
        _, node = found
        why = node.error or (_why_not_back(host, node, hold) if hold else "")
        if not why:
            break
        if time.monotonic() > deadline:
            raise HostError(f"{why}; gave up after {PATIENCE_SECONDS} s", reason=FAILED)
        time.sleep(1)
    return found


def _why_not_back(host: Host, node: SlurmNode, hold: Hold) -> str:
    """Why the node cannot be resumed yet; empty if it can.

    A node that is resumed before its slurmd has registered is marked DOWN when it does, as unexpectedly rebooted.
    """
    if "INVALID_REG" in node.state:  # as when a new kernel leaves less memory than slurm.conf says
        return f"Slurm refuses the node as it now is: {node.reason}"
    if node.is_closed_by_us and hold.boot_id != host.boot_id and node.slurmd_started in (0, hold.slurmd_started):
        return "slurmd has not registered since the reboot"
    return ""


def _update(host: Host, client: Client, *settings: str) -> None:
    _tell(host, client, "scontrol", "update", f"NodeName={client.node}", *settings)


def _tell(host: Host, client: Client, program: str, *arguments: str) -> None:
    if not (outcome := client.run(host, program, *arguments)).ok:
        raise HostError(slurm.complaint(program, outcome), reason=FAILED)
