"""Stopping a host's services for an upgrade, and starting again exactly those that were running."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .._codec import TEXTS, Format, Struct
from .._errors import HostError
from . import space
from .system import STATE, Host, Record

_STOP_SECONDS = 900


@dataclass(frozen=True)
class Stopped:
    names: tuple[str, ...]


RECORD = Record(f"{STATE}/services.json", Format(Struct(Stopped, {"stopped": TEXTS}, attributes={"stopped": "names"})))


def stopped(host: Host) -> list[str]:
    record = RECORD.load(host)
    return list(record.names) if record else []


def stop(host: Host, names: Sequence[str], *, check_mode: bool) -> list[str]:
    running = [name for name in names if _is_running(host, name)]
    if running:
        space.require(host, space.FOR_RECORDS)
    if running and not check_mode:
        # Stored first, so that a killed run cannot forget one.
        RECORD.save(host, Stopped(tuple(dict.fromkeys([*stopped(host), *running]))))
        host.check("systemctl", "stop", "--", *running, timeout=_STOP_SECONDS)
    return running


def resume(host: Host, *, check_mode: bool) -> list[str]:
    names = stopped(host)[::-1]
    if names and not check_mode:
        host.check("systemctl", "start", "--", *names, timeout=_STOP_SECONDS)
        host.remove(RECORD.path)
    return names


def _is_running(host: Host, name: str) -> bool:
    lines = host.check("systemctl", "show", "--property=LoadState,ActiveState", "--", name).output.splitlines()
    if "LoadState=not-found" in lines:
        raise HostError(f"the host has no service named {name}")
    return not {"ActiveState=inactive", "ActiveState=failed"} & set(lines)
