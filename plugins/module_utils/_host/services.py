"""Stopping a host's services for an upgrade, and starting again exactly those that were running."""

from __future__ import annotations

from collections.abc import Sequence

from .._errors import HostError
from .system import STATE, Host

_RECORD = f"{STATE}/services.json"
_STOP_SECONDS = 900


def stopped(host: Host) -> list[str]:
    record = host.load_record(_RECORD)
    return list(record["stopped"]) if record else []


def stop(host: Host, names: Sequence[str], *, check_mode: bool) -> list[str]:
    running = [name for name in names if _is_running(host, name)]
    if running and not check_mode:
        # Stored first, so that a killed run cannot forget one.
        host.save_record(_RECORD, {"stopped": list(dict.fromkeys([*stopped(host), *running]))})
        host.check("systemctl", "stop", "--", *running, timeout=_STOP_SECONDS)
    return running


def resume(host: Host, *, check_mode: bool) -> list[str]:
    names = stopped(host)[::-1]
    if names and not check_mode:
        host.check("systemctl", "start", "--", *names, timeout=_STOP_SECONDS)
        host.path(_RECORD).unlink()
    return names


def _is_running(host: Host, name: str) -> bool:
    lines = host.check("systemctl", "show", "--property=LoadState,ActiveState", "--", name).output.splitlines()
    if "LoadState=not-found" in lines:
        raise HostError(f"the host has no service named {name}")
    return not {"ActiveState=inactive", "ActiveState=failed"} & set(lines)
