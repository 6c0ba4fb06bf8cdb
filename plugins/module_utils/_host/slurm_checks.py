"""Slurm's Prolog and HealthCheckProgram, which keep jobs off a sick chip. They read sysfs, and open no device."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .._errors import FleetError
from . import known_chips, slurm, slurm_drain, tools
from .facts import gather
from .system import Host

FOLDER = f"{tools.FOLDER}/slurm"
PROLOG, HEALTH_CHECK = "prolog", "health-check"


def install(host: Host, archive: Path, *, check_mode: bool) -> bool:
    """Returns whether anything changed, or would. The programs run under the Python that runs this."""
    program = f"#!{sys.executable} -I\n".encode() + archive.read_bytes()
    paths = [f"{FOLDER}/{name}" for name in (PROLOG, HEALTH_CHECK)]
    stale = [path for path in paths if not host.is_file(path) or host.path(path).read_bytes() != program]
    if not check_mode:
        for path in stale:
            host.write(path, program, mode=0o755)
    return bool(stale)


def main(host_root: str, command_prefix: Sequence[str], accepted: Sequence[str]) -> None:
    """Run either check. Only the prolog fails, and only for a sick chip: a broken check must not drain a fleet."""
    is_prolog, sickness = Path(sys.argv[0]).name == PROLOG, ""
    try:
        host = Host(host_root, command_prefix)
        found = _sickness(host, accepted)
        sickness = found or ""
        has_recovered = found == "" and not is_prolog and host.exists(slurm_drain.SICK_MARK)
        if sickness or has_recovered:
            _tell_slurm(host, sickness)
    except Exception as error:
        print(f"ttfleet: {error}", file=sys.stderr)
    if sickness:
        print(f"ttfleet: {sickness}", file=sys.stderr)
    sys.exit(1 if is_prolog and sickness else 0)


def _sickness(host: Host, accepted: Sequence[str]) -> str | None:
    """What is wrong with the chips; empty if nothing. None during work of ttfleet's, whose resets are no fault."""
    known_chips.remember(host)
    facts = replace(gather(host, with_workloads=False), accepted=tuple(accepted))
    if facts.busy:
        return None
    if facts.flash and facts.flash.needs_rewrite:
        return "its last flash did not end well"
    return "no driver is loaded" if facts.lacks_driver else "; ".join(map(str, facts.symptoms))


def _tell_slurm(host: Host, sickness: str) -> None:
    if (found := slurm.find(host)) is None:
        return
    client, node = found
    if node.error:
        raise FleetError(node.error)
    if sickness:
        slurm_drain.keep_jobs_off(host, client, node, sickness)
    elif not node.is_held:
        if node.is_sick:
            slurm_drain.lift(host, client, node)
        host.remove(slurm_drain.SICK_MARK)
