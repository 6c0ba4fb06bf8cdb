"""What can be made to go wrong on a simulated host."""

from __future__ import annotations

import math
from contextlib import suppress

from ....plugins.module_utils._errors import InputError

FAULTS = {
    "no-headers": "the running kernel's headers are gone",
    "no-compiler": "the compiler that built the kernel is gone",
    "build-fails": "the driver does not compile",
    "load-fails": "no driver version loads but the one loaded now",
    "load-ignored": "rmmod and insmod exit 0 and do nothing",
    "device-held": "a process outside any pod holds a device",
    "device-inherited": "its opener has left a device to a child, and its pid to a bystander",
    "blacklisted": "a line in /etc/modprobe.d keeps the driver from loading at boot",
    "vendor-hugepages": "the vendor's hugepage package is installed, and its units are not enabled",
    "iommu": "an IOMMU translates for every card",
    "dkms": "DKMS owns the driver",
    "flash-fails": "tt-flash fails before it writes",
    "flash-skips": "tt-flash exits 0 and writes nothing",
    "flash-corrupts": "what tt-flash writes does not read back",
    "flash-refused": "tt-flash refuses the last chip, and writes the others",
    "copy-fails": "the copy to an n300's second chip does not start until a reset",
    "stale-attributes": "after a reset, a driver before 2.9.0 shows the old firmware until it is reloaded",
    "new-python": "the only Python is 3.14, for which tt-smi cannot be installed",
    "reset-fails": "tt-flash's own reset fails after a good write",
    "reset-hangs": "tt-smi's reset never returns",
    "needs-reboot": "no reset starts new firmware, or ends a hang",
    "reboot-ignored": "a reboot exits 0 and does nothing",
    "reboot-hangs": "the host turns unreachable at its next reboot",
    "reboot-required": "the host asks for a reboot",
    "patch-fails": "apt-get upgrade fails",
    "slurm-unreachable": "Slurm's commands on the host get no answer",
    "slurmd-stays-down": "slurmd does not start after a reboot",
    "renumbers": "device numbers change at a reset",
    "remote-stale": "an n300's second chip misses the flash",
    "chip-hung": "the first chip reads all ones until a reset",
    "chip-dead": "the first chip reads all ones for good",
    "chip-off-bus": "the last chip is gone until a rescan",
    "link-narrow": "the first chip's PCIe link has 4 of its 16 lanes until a reset",
    "needs-power-cycle": "neither a reset nor a reboot ends a hang",
    "card-vfio": "the last card is bound to vfio-pci",
    "chip-lost": "one chip does not return from a reset",
    "no-heartbeat": "one chip's heartbeat stands still",
    "heartbeat-stops": "it does so from the next load or reset",
    "burn-in-fails": "the command burn-in fails on any driver or firmware but what runs now",
    "burn-in-hangs": "burn-in does not end",
    "unreachable": "Ansible cannot connect, no Job starts, and the agent is silent",
    "no-image": "the image of a Job cannot be pulled",
    "late-attributes=SECONDS": "sysfs shows the firmware that long after a load or reset",
    "slow-links=SECONDS": "tt-smi waits that long for Ethernet after its reset",
    "slow-build=SECONDS": "the build takes that long",
    "slow-patch=SECONDS": "apt-get takes that long",
    "slow-load=SECONDS": "the load takes that long",
    "slow-flash=SECONDS": "the write takes that long",
}
OF_CARDS = (
    *("chip-hung", "chip-dead", "chip-off-bus", "no-heartbeat", "late-attributes", "flash-corrupts", "needs-reboot"),
)
"""The faults that the guest's emulated cards have too."""


def parse_fault(text: str, *, clear: bool) -> tuple[str, str]:
    """A fault's name and its value."""
    kind, equals, value = text.partition("=")
    if f"{kind}=SECONDS" not in FAULTS:
        if kind not in FAULTS or equals:
            raise InputError(f"{text} is not a fault; the faults are {', '.join(FAULTS)}")
        return kind, ""
    with suppress(ValueError):
        if clear or 0 <= float(value) < math.inf:
            return kind, value
    raise InputError(f"{kind} needs a number of seconds, as in {kind}=20")
