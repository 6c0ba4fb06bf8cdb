"""The telemetry exporter as a service of systemd."""

from __future__ import annotations

from pathlib import Path

from .._errors import HostError
from .._files import sha256_of
from . import tools
from .system import Host

UNIT = "ttfleet-telemetry.service"
UNIT_FILE = f"/etc/systemd/system/{UNIT}"
_ARCHIVE = f"{tools.FOLDER}/telemetry.pyz"
_TEXT = """\
# Installed by ttfleet.
[Unit]
Description=Metrics of the Tenstorrent devices
After=network.target

[Service]
Type=notify
ExecStart=/usr/bin/env {python} -I {archive}
Restart=always
RestartSec=5
DynamicUser=yes
PrivateDevices=yes
ProtectHome=yes
MemoryMax=128M

[Install]
WantedBy=multi-user.target
"""


def install(host: Host, archive: Path, *, check_mode: bool) -> bool:
    """Returns whether anything changed, or would. The old exporter stays until the new one has run."""
    installed = host.path(_ARCHIVE)
    is_current = installed.is_file() and sha256_of(installed) == sha256_of(archive) and host.exists(UNIT_FILE)
    if is_current and host.run("systemctl", "is-active", UNIT).ok and host.run("systemctl", "is-enabled", UNIT).ok:
        return False
    if check_mode:
        return True
    trial = f"{_ARCHIVE}.new"
    host.write(trial, archive.read_bytes())
    host.path(tools.FOLDER).chmod(0o755)  # whatever root's umask: the service is not root
    try:
        python = _python_for(host, trial)
        host.path(trial).replace(installed)
    finally:
        host.remove(trial)
    host.write(UNIT_FILE, _TEXT.format(python=python, archive=_ARCHIVE).encode())
    host.check("systemctl", "daemon-reload")
    host.check("systemctl", "enable", UNIT)
    if not host.run("systemctl", "restart", UNIT).ok:
        said = host.run("journalctl", "--no-pager", "--output=cat", "--lines=5", f"--unit={UNIT}").tail()
        raise HostError(f"{UNIT} does not start: {said}")
    return True


def remove(host: Host, *, check_mode: bool) -> bool:
    is_there = host.exists(UNIT_FILE)
    if is_there and not check_mode:
        host.check("systemctl", "disable", "--now", UNIT)
        host.remove(UNIT_FILE)
        host.remove(_ARCHIVE)
    return is_there


def _python_for(host: Host, archive: str) -> str:
    causes = []
    for python in tools.PYTHONS:
        outcome = host.run(python, "-I", archive, "--once")
        if outcome.ok:
            return python
        causes.append(f"{python}: {outcome.tail(1)}")
    raise HostError(f"the exporter needs Python 3.10 or later, and ran on none of this host's ({causes[0]})")
