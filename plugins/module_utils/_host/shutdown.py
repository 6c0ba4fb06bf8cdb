"""Keeping a host up while its flash may hold half an image, and rebooting it when that is safe."""

from __future__ import annotations

import os
import signal
from collections.abc import Sequence

from .._errors import HostError
from .._urls import scrubbed
from . import slurm_drain
from .holders import require_idle
from .system import STATE, Host

MARK = f"{STATE}/do-not-reboot"
MOTD = "/etc/motd.d/ttfleet"
_INHIBITOR = "ttfleet-do-not-reboot"
_WHY = "A Tenstorrent firmware write is running or has failed. A reboot now may leave a board unable to start."
_OUTWAIT_MICROSECONDS = 3600 * 1_000_000
_BMC_SECONDS = 120
_NO_SECRETS = {"chassis", "power", "cycle", "lanplus"}
_SYSTEMD = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager")


def forbid(host: Host) -> None:
    """Warn off a reboot: with a file for tools such as kured, a login message, and a lock for any logind."""
    for name in (MARK, MOTD):
        host.write(name, f"DO NOT REBOOT. {_WHY}\nSee {STATE}/flash.log, and run the rollout again.\n".encode())
    inhibit = ("systemd-inhibit", "--what=shutdown:sleep", "--who=ttfleet", f"--why={_WHY}", "sleep", "infinity")
    host.run("systemd-run", "--collect", f"--unit={_INHIBITOR}", *inhibit, timeout=30)


def permit(host: Host) -> None:
    host.run("systemctl", "stop", _INHIBITOR, timeout=30)
    for name in (MOTD, MARK):
        host.remove(name)


def outlast_shutdown(host: Host) -> None:
    """Root can overrule logind's lock. So move this process, and the children to come, out of the login session
    into a scope that systemd stops with a harmless signal, and then waits for."""
    properties = [
        ("PIDs", "au", "1", str(os.getpid())),
        ("KillSignal", "i", str(int(signal.SIGCONT))),
        ("TimeoutStopUSec", "t", str(_OUTWAIT_MICROSECONDS)),
        ("After", "as", "2", "basic.target", "dbus.service"),
    ]
    scope = (f"ttfleet-flash-{os.getpid()}.scope", "fail", str(len(properties)), *sum(properties, ()), "0")
    host.run("busctl", "call", *_SYSTEMD, "StartTransientUnit", "ssa(sv)a(sa(sv))", *scope, timeout=30)


def reboot(host: Host, *, check_mode: bool, power_cycle: Sequence[str] = ()) -> None:
    """Reboot the host, or raise if that is not safe.

    `power_cycle` is a command that has the BMC cut and restore the power, in place of an orderly reboot.
    """
    if host.busy or host.exists(MARK):
        raise HostError(f"the host must not be rebooted: {_WHY}")
    if check_mode:
        return
    require_idle(host)
    slurm_drain.note_slurmd(host)
    if not power_cycle:
        host.check("systemctl", "reboot", "--no-block")
        return
    host.check("sync")
    outcome = host.run(*power_cycle, timeout=_BMC_SECONDS)
    if not outcome.ok:  # the arguments may hold a password
        said = scrubbed(outcome.tail(2), set(power_cycle[1:]) - _NO_SECRETS)
        raise HostError(f"{power_cycle[0]} did not cycle the power: {said}")
