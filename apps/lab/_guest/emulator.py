"""QEMU and the cards' processes. The guest is emulated in software, and is reached by SSH from loopback."""

from __future__ import annotations

import socket
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from subprocess import Popen

from .._card import proxy
from .._layout import GUEST, Lab
from .._sim.hardware import Hardware
from . import debian

SAVED = "ready"
KERNEL_ARGUMENTS = (
    "root=/dev/vda rw console=ttyS0 quiet mitigations=off net.ifnames=0 fsck.mode=skip panic=-1 cryptomgr.notests"
)
_MACHINE = (
    # The cards' windows need the 2 GiB below 4 GiB. tt-smi needs AVX2. Most of the memory is hugepages, never touched.
    *("-accel", "tcg", "-machine", "pc,max-ram-below-4g=2G,memory-backend=ram", "-cpu", "max,la57=off"),
    *("-m", "16G", "-object", "memory-backend-ram,id=ram,size=16G,reserve=off", "-nodefaults", "-display", "none"),
    *("-serial", "file:guest/console.log", "-monitor", "unix:guest/monitor,server,nowait"),
    *("-drive", "file=guest/disk.qcow2,if=none,id=disk,format=qcow2,cache=unsafe"),
    *("-device", "virtio-blk-pci,drive=disk,addr=2", "-device", "virtio-net-pci,netdev=net,romfile=,addr=3"),
    *("-device", "virtio-rng-pci,addr=4"),
)
_FIRST_SLOT = 0x10
_MONITOR_SECONDS = 300


def direct_boot(kernel: Path, initramfs: Path) -> list[str]:
    """With no boot loader. A reboot starts the same kernel again."""
    return ["-kernel", str(kernel), "-initrd", str(initramfs), "-append", KERNEL_ARGUMENTS]


def start(lab: Lab, options: Sequence[str]) -> Popen[bytes]:
    with ExitStack() as stack:
        cards = []
        for number in range(Hardware(lab.folder, GUEST).chip_count):
            ours, theirs = (stack.enter_context(end).fileno() for end in socket.socketpair())
            card = [sys.executable, "-P", "-m", proxy.__name__, str(lab.folder), GUEST, str(number), str(ours)]
            lab.start(f"card{number}", card, keep=[ours])
            cards.append(theirs)
        command = [*debian.qemu("qemu-system-x86_64"), *_MACHINE, *options]
        for number, descriptor in enumerate(cards):
            command += ["-device", f"x-pci-proxy-dev,id=card{number},fd={descriptor},addr={_FIRST_SLOT + number:x}"]
        return lab.start(GUEST, command, keep=cards)


def complaints(log: Path) -> str:
    """Less QEMU's many failures to share the guest's memory with a card, which has no use for it."""
    return "\n".join(line for line in log.read_text().splitlines() if "Unable to write to socket" not in line)[-1000:]


def tell(lab: Lab, command: str) -> None:
    """A command of QEMU's monitor."""
    with closing(socket.socket(socket.AF_UNIX)) as monitor:
        monitor.settimeout(_MONITOR_SECONDS)
        monitor.connect(f"/proc/{lab.pid(GUEST)}/cwd/guest/monitor")  # a socket's path must be short
        monitor.sendall(f"{command}\n".encode())
        heard = b""
        while heard.count(b"(qemu)") < 2 and (more := monitor.recv(4096)):
            heard += more
