"""The broker of the vendor's tt-device-mcp: a daemon that resets chips and reboots its host by itself."""

from __future__ import annotations

import re

from .system import Host

UNIT = "tt-device-broker.service"
OPT_OUTS = ("TT_DEVICE_MCP_AUTO_REBOOT=0", "TT_DEVICE_MCP_AUTO_POWER_CYCLE=0")
_UNITS = "/etc/systemd/system"
_SIGNS = ((_UNITS, UNIT), ("/opt", "tt-device-broker"), ("/usr/local/bin", "tt-device-mcp"))


def may_reboot(host: Host) -> bool:
    """Whether it is installed, and its unit does not turn off both the reboot and the power cycle."""
    if not any(name in host.entries(folder) for folder, name in _SIGNS):
        return False
    drop_ins = (f"{_UNITS}/{UNIT}.d/{name}" for name in host.entries(f"{_UNITS}/{UNIT}.d") if name.endswith(".conf"))
    text = "\n".join(host.read(path) or "" for path in (f"{_UNITS}/{UNIT}", *drop_ins))
    settings = dict(re.findall(r"(\w+)=(\w*)", " ".join(re.findall(r"(?m)^Environment=(.*)", text))))
    return not {f"{name}={value}" for name, value in settings.items()}.issuperset(OPT_OUTS)
