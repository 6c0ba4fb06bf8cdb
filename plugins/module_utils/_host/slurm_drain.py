"""Draining the host in Slurm, and returning it. Another's drain is never lifted or overwritten."""

from __future__ import annotations

import time
from collections.abc import Sequence

from .._errors import HostError
from . import slurm
from .slurm import HOLD, SICK_REASON, TURN_REASON, Client, Hold, SlurmNode
from .system import Host

DRAIN, CANCEL, RESUME, QUARANTINE = "drain", "cancel", "resume", "quarantine"
ACTIONS = (DRAIN, CANCEL, RESUME, QUARANTINE)
FAILED = "SlurmFailed"
PATIENCE_SECONDS = 300  # for the controller to answer, and for slurmd to register after a reboot
_LONGEST_REASON = 150


def carry_out(host: Host, action: str, *, now: float = 0, sickness: str = "") -> None:
    """`now` is by the run's clock. `sickness` says what is wrong with the chips, if anything is."""
    found = _answer(host, after_boot=action == RESUME)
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
        _update(host, client, "State=DRAIN", f"Reason={SICK_REASON}{sickness[:_LONGEST_REASON]}")


def lift(host: Host, client: Client, node: SlurmNode) -> None:
    """Slurm marks a node DOWN that has rebooted or gone silent. RESUME ends that too, but would cancel a reboot."""
    _update(host, client, "State=RESUME" if "DOWN" in node.state else "State=UNDRAIN")


def _drain(host: Host, client: Client, node: SlurmNode, now: float) -> None:
    if node.is_closed and not node.is_closed_by_us:
        return
    if not node.drained_at:  # first, so that a killed run cannot forget it
        HOLD.save(host, Hold(client, now, host.boot_id, node.slurmd_started))
    if "DRAIN" not in node.state:
        _update(host, client, "State=DRAIN", f"Reason={TURN_REASON}")


def _answer(host: Host, *, after_boot: bool) -> tuple[Client, SlurmNode] | None:
    """A node that is resumed before its slurmd has registered is marked DOWN when it does, as unexpectedly rebooted."""
    hold, deadline = HOLD.load(host), time.monotonic() + PATIENCE_SECONDS
    stale: Sequence[str] = ("", hold.slurmd_started) if after_boot and hold and hold.boot_id != host.boot_id else ()
    while found := slurm.find(host):
        node = found[1]
        is_absent = node.is_closed_by_us and node.slurmd_started in stale
        if not (why := node.error or "slurmd has not registered since the reboot" * is_absent):
            break
        if time.monotonic() > deadline:
            raise HostError(f"{why}; gave up after {PATIENCE_SECONDS} s", reason=FAILED)
        time.sleep(1)
    return found


def _update(host: Host, client: Client, *settings: str) -> None:
    _tell(host, client, "scontrol", "update", f"NodeName={client.node}", *settings)


def _tell(host: Host, client: Client, program: str, *arguments: str) -> None:
    if not (outcome := client.run(host, program, *arguments)).ok:
        raise HostError(slurm.complaint(program, outcome), reason=FAILED)
