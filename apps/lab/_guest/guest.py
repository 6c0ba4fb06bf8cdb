"""A guest in a lab's folder: its cards, its start and its shell."""

from __future__ import annotations

import shlex
import shutil
import socket
import subprocess
import tempfile
import time

from ....plugins.module_utils._errors import FleetError
from .._layout import GUEST, Lab, kill
from .._sim.asic import Asic
from .._sim.hardware import Hardware
from . import emulator
from .image import USER, Image

_START_SECONDS = 600
_IS_UP = "systemctl is-system-running --wait; udevadm settle"


class Guest:
    def __init__(self, lab: Lab, image: Image) -> None:
        self.lab = lab
        self.image = image
        self.choose_kernel(image.kernels[0])
        self.hardware = Hardware(lab.folder, GUEST)
        self.network = "restrict=on"
        """Settings of QEMU's user network. With this one, nothing leaves the guest."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.ssh_options = [
            *("-F", "none", "-i", str(image.key), "-o", "IdentitiesOnly=yes", "-o", "LogLevel=ERROR"),
            *("-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"),
        ]
        for folder in (lab.guest, lab.control_plane, self.hardware.hardware):
            folder.mkdir(parents=True, exist_ok=True)

    @property
    def ssh(self) -> list[str]:
        """The command that logs in as root."""
        return ["ssh", *self.ssh_options, "-o", "ConnectTimeout=10", "-p", str(self.port), "root@127.0.0.1"]

    @property
    def inventory(self) -> dict[str, object]:
        """The guest's inventory. Ansible logs in as an ordinary user, who has sudo."""
        variables = {
            "ansible_host": "127.0.0.1",
            "ansible_port": self.port,
            "ansible_user": USER,
            "ansible_ssh_common_args": shlex.join(self.ssh_options),
            "ansible_python_interpreter": "/usr/bin/python3",
            "ansible_pipelining": True,
            "ansible_timeout": 60,
        }
        return {"all": {"hosts": {GUEST: variables}}}

    def choose_kernel(self, kernel: str) -> None:
        """Choose the kernel of the next start."""
        self.kernel = kernel
        self.loader = emulator.direct_boot(*(self.image.folder / f"{name}-{kernel}" for name in ("vmlinuz", "initrd")))

    def fit_cards(self, board: str, firmware: str, count: int = 2) -> None:
        (self.hardware.hardware / "board").write_text(board)
        for number in range(count):
            Asic(self.hardware, number).manufacture(firmware)

    def resume(self) -> None:
        """Start from the image's saved state. That has no cards, since QEMU cannot save one."""
        shutil.copy(self.image.disk, self.lab.guest)
        self.boot("-loadvm", emulator.SAVED)
        self.sh(f"date -s @{time.time():.0f}; echo 1 >/sys/bus/pci/rescan; udevadm settle")

    def boot(self, *options: str) -> None:
        network = f"user,id=net,hostfwd=tcp:127.0.0.1:{self.port}-:22,{self.network}"
        own = ["-smp", str(self.image.cpus), "-netdev", network]
        self._process = emulator.start(self.lab, [*own, *self.loader, *options])
        self.wait(_IS_UP)

    def stop(self) -> None:
        """Kill QEMU. The cards end with it."""
        self._process.kill()
        self._process.wait()

    def run(self, script: str, timeout: float = 300) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [*self.ssh, script], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout
        )

    def sh(self, script: str) -> str:
        done = self.run(f"set -e; {script}")
        if done.returncode:
            raise FleetError(f"in the guest, `{script}` failed: {done.stdout}{done.stderr}")
        return done.stdout.strip()

    def wait(self, script: str) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while self.run(script).returncode:
            if self._process.poll() is not None:
                log = self.lab.control_plane / f"{GUEST}.log"
                raise FleetError(f"QEMU stopped; the end of {log} says:\n{emulator.complaints(log)}")
            if time.monotonic() > deadline:
                console = (self.lab.guest / "console.log").read_text(errors="replace")
                raise FleetError(f"waited {_START_SECONDS} s for `{script}`; the console says:\n{console[-2000:]}")
            time.sleep(1)


def boot_and_save(image: Image) -> None:
    """Boot the image once and save its state, so that every guest starts in seconds."""
    with tempfile.TemporaryDirectory(dir=image.folder) as folder:
        guest = Guest(Lab.at(folder), image)
        disk = shutil.copy(image.disk, guest.lab.guest)
        try:
            guest.boot()
            guest.sh("python3 -c 'import json, subprocess'; sync")
            emulator.tell(guest.lab, f"savevm {emulator.SAVED}")
            emulator.tell(guest.lab, "stop")  # which flushes the disk
        finally:
            kill(guest.lab.running())
        shutil.move(disk, image.disk)
