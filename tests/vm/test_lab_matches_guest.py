"""One script of commands, with one set of answers, for the lab's simulated host and for the real kernel."""

import shlex
import subprocess

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim import kmod
from ansible_collections.ttfleet.tenstorrent.apps.lab._sim.machine import KERNEL

# A step is a command or an action of the host's, its exit code, a part of its output, and the version loaded after it.
OLD, NEW, FOREIGN = "/root/old.ko", "/root/new.ko", "/root/foreign.ko"
SCRIPT = [
    ("rmmod tenstorrent", 1, "rmmod: ERROR: Module tenstorrent is not currently loaded", ""),
    ("modinfo tenstorrent", 1, "modinfo: ERROR: Module tenstorrent not found.", ""),
    ("modprobe tenstorrent", 1, "modprobe: FATAL: Module tenstorrent not found in directory /lib/modules/", ""),
    ("insmod /root/none.ko", 1, "could not load module /root/none.ko: No such file or directory", ""),
    (f"insmod {FOREIGN}", 1, "Invalid module format", ""),
    (f"insmod {OLD} power_policy=x", 1, "Invalid parameters", ""),
    (f"modinfo {OLD}", 0, "version:        2.7.0", ""),
    (f"modinfo {OLD}", 0, "parm:           power_policy:int", ""),
    (f"insmod {OLD} unknown=1", 0, "", "2.7.0"),
    (f"insmod {NEW}", 1, f"insmod: ERROR: could not insert module {NEW}: File exists", "2.7.0"),
    (f"insmod {FOREIGN}", 1, "Invalid module format", "2.7.0"),
    ("modprobe -r tenstorrent", 1, "modprobe: FATAL: Module tenstorrent not found", "2.7.0"),
    (f"copy {NEW} updates/dkms", 0, "", "2.7.0"),
    (f"copy {OLD} extra", 0, "", "2.7.0"),
    (f"copy {OLD} ttfleet", 0, "", "2.7.0"),
    ("modinfo tenstorrent", 1, "not found", "2.7.0"),
    ("depmod -a", 0, "", "2.7.0"),
    ("modinfo tenstorrent", 0, "/updates/dkms/tenstorrent.ko", "2.7.0"),
    ("modprobe tenstorrent", 0, "", "2.7.0"),
    ("write /etc/depmod.d/x.conf 'override tenstorrent * ttfleet'", 0, "", "2.7.0"),
    ("depmod -a", 0, "", "2.7.0"),
    ("modinfo tenstorrent", 0, "/ttfleet/tenstorrent.ko", "2.7.0"),
    ("write /etc/modprobe.d/x.conf 'options tenstorrent power_policy=0'", 0, "", "2.7.0"),
    ("modprobe --showconfig", 0, "options tenstorrent power_policy=0", "2.7.0"),
    ("rmmod tenstorrent", 0, "", ""),
    ("modprobe tenstorrent", 0, "", "2.7.0"),
    ("hold", 0, "", "2.7.0"),
    ("rmmod tenstorrent", 1, "rmmod: ERROR: Module tenstorrent is in use", "2.7.0"),
    ("write /sys/module/module/parameters/sig_enforce Y", 0, "", "2.7.0"),
    (f"insmod {NEW}", 1, "Key was rejected by service", "2.7.0"),
]


class InTheLab:
    def __init__(self, rig):
        self.rig, self.machine = rig, rig.lab.machine("bare-0001")
        self.machine.unload_driver()
        for path in (f"{kmod.TREE}/ttfleet", f"{kmod.TREE}/modules.dep", "/etc/depmod.d"):
            self.machine.remove(path)
        for path, version, kernel in ((OLD, "2.7.0", KERNEL), (NEW, "2.8.0", KERNEL), (FOREIGN, "2.8.0", "other")):
            self.machine.write(path, kmod.module_file(version, kernel))
        self.write = self.machine.write

    def copy(self, module, folder):
        self.write(f"{kmod.TREE}/{folder}/tenstorrent.ko", self.machine.read(module))

    def hold(self):
        self.rig.fault("bare-0001", "device-held")

    def run(self, command):
        return subprocess.run(
            [self.rig.lab.bin / "on-host", "bare-0001", *command.split()], capture_output=True, text=True
        )

    def driver(self):
        return self.machine.driver or ""


class InTheGuest:
    def __init__(self, guest):
        self.guest, self.run, self.hold = guest, guest.run, guest.hold_device
        for path, version in ((OLD, "2.7.0"), (NEW, "2.8.0")):
            guest.sh(f"cp /opt/sources/tenstorrent-{version}/prebuilt/{guest.kernel} {path}")
        guest.sh(f"sed 's/SMP preempt/UP  preempt/' {NEW} >{FOREIGN}")

    def copy(self, module, folder):
        self.guest.sh(f"install -D {module} /lib/modules/{self.guest.kernel}/{folder}/tenstorrent.ko")

    def write(self, path, text):
        self.guest.sh(f"mkdir -p {path.rpartition('/')[0]}; echo {shlex.quote(text)} >{path}")

    def driver(self):
        return self.guest.driver


@pytest.mark.parametrize("where", ["lab", "guest"])
def test_commands_answer_alike(request, make_rig, where):
    host = (
        InTheLab(make_rig(cluster=False, bare_hosts=1))
        if where == "lab"
        else InTheGuest(request.getfixturevalue("guest"))
    )
    for command, code, says, loaded in SCRIPT:
        name, *args = shlex.split(command)
        if name in ("copy", "write", "hold"):
            getattr(host, name)(*args)
            continue
        done = host.run(command)
        output = done.stdout + done.stderr
        assert (done.returncode, says in output, host.driver()) == (code, True, loaded), f"{command}: {output[:300]}"
