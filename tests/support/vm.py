"""A QEMU guest under software emulation. Its only network is one SSH port forwarded from loopback."""

import socket
import subprocess
import time
from contextlib import closing

BOOT = "root=/dev/vda rw console=ttyS0 quiet mitigations=off net.ifnames=0 fsck.mode=skip panic=-1 cryptomgr.notests"


class Guest:
    def __init__(self, image, folder):
        self.image, self.folder, self.process = image, folder, None
        self.ssh_options = ["-F", "none", "-i", str(image.key), "-o", "IdentitiesOnly=yes", "-o", "LogLevel=ERROR"]
        self.ssh_options += ["-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"]

    def start(self, kernel=0, saved=True):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = getattr(self, "port", probe.getsockname()[1])
        self.kernel = self.image.kernels[kernel]
        self.process = subprocess.Popen(
            [
                *("qemu-system-x86_64", "-accel", "tcg", "-machine", "q35", "-cpu", "qemu64,+pdpe1gb", "-m", "8192"),
                *(
                    "-nodefaults",
                    "-display",
                    "none",
                    "-serial",
                    "file:console.log",
                    "-monitor",
                    "unix:monitor,server,nowait",
                ),
                *("-kernel", self.image.folder / f"vmlinuz-{self.kernel}", "-append", BOOT),
                *("-initrd", self.image.folder / f"initrd-{self.kernel}", "-device", "virtio-rng-pci"),
                *("-drive", "file=disk.qcow2,if=virtio,format=qcow2,cache=unsafe"),
                *("-netdev", f"user,id=n,restrict=on,hostfwd=tcp:127.0.0.1:{self.port}-:22"),
                *("-device", "virtio-net-pci,netdev=n,romfile=", *(("-loadvm", "ready") if saved else ())),
            ],
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
        )
        self.wait("systemctl is-system-running --wait; udevadm settle")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def power_cycle(self, kernel=0):
        self.sh("sync")
        self._monitor("stop")  # which flushes the disk
        self.stop()
        self.start(kernel, saved=False)

    def save(self):
        self._monitor("savevm ready")

    def run(self, script, timeout=300):
        command = ["ssh", *self.ssh_options, "-o", "ConnectTimeout=10", "-p", str(self.port), "root@127.0.0.1", script]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout)

    def sh(self, script):
        done = self.run(f"set -e; {script}")
        assert done.returncode == 0, f"{script}: {done.stdout}{done.stderr}"
        return done.stdout.strip()

    @property
    def driver(self):
        return self.sh("cat /sys/module/tenstorrent/version 2>/dev/null || true")

    @property
    def boots_from(self):
        """The folder of the copy that modprobe would load."""
        return self.sh("modinfo -n tenstorrent").rpartition("/")[0].split("/", 4)[4]

    def install_by_hand(self, version):
        module = f"/opt/sources/tenstorrent-{version}/prebuilt/{self.kernel}"
        self.sh(f"install -D {module} /lib/modules/{self.kernel}/extra/tenstorrent.ko; depmod; modprobe tenstorrent")

    def add_newer_kernel(self):
        self.sh(f"mv /opt/newer-kernel /lib/modules/{self.image.kernels[1]}")

    def hold_device(self):
        return self.sh("sleep 3000 </dev/tenstorrent/0 >/dev/null 2>&1 & echo $!")

    def wait(self, script):
        deadline = time.monotonic() + 400
        while self.run(script).returncode:
            assert self.process.poll() is None, "QEMU stopped"
            assert time.monotonic() < deadline, (self.folder / "console.log").read_text()[-2000:]
            time.sleep(2)

    def _monitor(self, command):
        with closing(socket.socket(socket.AF_UNIX)) as monitor:
            monitor.settimeout(120)
            monitor.connect(f"/proc/{self.process.pid}/cwd/monitor")  # a socket's path must be short
            monitor.sendall(f"{command}\n".encode())
            heard = b""
            while heard.count(b"(qemu)") < 2:
                heard += monitor.recv(4096)


def boot_and_save(image):
    guest = Guest(image, image.folder)
    try:
        guest.start(saved=False)
        guest.sh("python3 -c 'import json, subprocess'; sync")
        guest.save()
    finally:
        guest.stop()
