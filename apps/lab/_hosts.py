"""Making simulated hosts, breaking them, and letting Ansible reach them."""

from __future__ import annotations

import os
import shlex
import signal
import sys
from contextlib import suppress
from pathlib import Path

import yaml

from ...plugins.module_utils._errors import InputError
from ...plugins.module_utils._host import kmd_boot, known_chips
from ...plugins.module_utils._host.kmd import FOLDER, SHIPPED_RULES
from ...plugins.module_utils._host.system import Host
from ...plugins.module_utils._versions import readback_of
from ._layout import Lab, write_script
from ._sim import commands, containers, holders, kmod, modinfo, slurm, system
from ._sim.faults import parse_fault
from ._sim.machine import KERNEL, Chip, Machine

_CHIPS = 2
_HANGS = ("chip-hung", "chip-dead")
_DKMS_RULES = 'KERNEL=="tenstorrent*", MODE="0666"'


def create(lab: Lab, name: str, *, in_cluster: bool, kmd: str | None, firmware: str | None, board: str) -> None:
    """Make a simulated host, and boot it. With no `firmware` it has no device."""
    machine = Machine(lab.folder, name)
    machine.hardware.mkdir(parents=True)
    machine.write("/proc/sys/kernel/hostname", name)
    machine.write("/proc/sys/kernel/osrelease", KERNEL)
    machine.write("/etc/os-release", 'ID=ubuntu\nVERSION_ID="24.04"\nID_LIKE=debian')
    machine.write("/proc/sys/kernel/arch", "x86_64")
    (machine.hardware / "board").write_text(board)
    kmod.add_kernel(machine, KERNEL)
    machine.path("/sys/bus/pci/devices").mkdir(parents=True)
    machine.path("/run").mkdir()
    machine.link("/var/run", "/run")
    if in_cluster:
        machine.path("/var/lib/kubelet/pods").mkdir(parents=True)
    if firmware:
        for number in range(_CHIPS):
            Chip(machine, number).manufacture(readback_of(firmware))
    if kmd:
        machine.write(f"{kmod.TREE}/{FOLDER}/tenstorrent.ko", kmod.module_file(kmd))
        for path, text in kmd_boot.BOOT_FILES.items():
            machine.write(path, text.strip())
    kmod.depmod(machine, [])
    system.boot(machine)
    known_chips.remember(Host(str(machine.root)))  # as any earlier run would have
    # Ansible's real ssh plugin, with this in place of ssh: its last argument is the command.
    write_script(
        machine.hardware / "ssh",
        f"if [ -e {shlex.quote(str(machine.hardware / 'faults/unreachable'))} ]; then\n"
        f"  echo 'ssh: connect to host {name} port 22: No route to host' >&2; exit 255\n"
        # ssh would not pass it on, and with it Python reads a module from its pipe one byte at a time.
        'fi\nunset PYTHONUNBUFFERED\nfor command; do :; done\nexec sh -c "$command"',
    )


def connect(lab: Lab, flasher: Path) -> None:
    """Write the command prefix and the inventory."""
    # A path that holds this collection and nothing else, for Pythons that must not see our other packages.
    collection = lab.folder / "sim/python/ansible_collections/ttfleet/tenstorrent"
    collection.parent.mkdir(parents=True)
    collection.symlink_to(Path(__file__).parents[2])
    write_script(lab.tt_smi / "bin/tt-smi", "echo This stands in for tt-smi. Run it with on-host.")
    (lab.folder / "sim/flasher-python").write_text(str(flasher))
    search_path, dispatcher = collection.parents[2], [sys.executable, "-SP", "-m", commands.__name__, str(lab.folder)]
    quick = f'{shlex.join([sys.executable, "-SI", modinfo.__file__, str(lab.folder / "hosts")])}/"$host"'
    write_script(
        lab.bin / "on-host",
        f'[ "$2" = modinfo ] && host=$1 && shift 2 && exec {quick} "$@"\n'
        f'PYTHONPATH={shlex.quote(str(search_path))} exec {shlex.join(dispatcher)} "$@"',
    )

    groups: dict[str, dict[str, dict[str, object]]] = {name: {"hosts": {}} for name in ("nodes", "plain", "bare")}
    for machine in lab.machines():
        group = {"tt": "nodes", "cpu": "plain", "bare": "bare"}[machine.name.partition("-")[0]]
        groups[group]["hosts"][machine.name] = {
            "ansible_ssh_executable": str(machine.hardware / "ssh"),
            "ttfleet_host_root": str(machine.root),
            "ttfleet_command_prefix": [str(lab.bin / "on-host"), machine.name],
        }
    shared = {
        "ansible_become": False,
        "ansible_pipelining": True,
        "ansible_python_interpreter": sys.executable,
        "ansible_ssh_transfer_method": "piped",
    }
    lab.inventory.write_text(yaml.safe_dump({"all": {"vars": shared, "children": groups}}, sort_keys=False))


def set_fault(machine: Machine, text: str, *, clear: bool) -> None:
    kind, value = parse_fault(text, clear=clear)
    if kind.startswith(("chip-", "card-", "link-")) and not machine.chips:
        raise InputError(f"{machine.name} has no card")
    with machine.lock():
        if kind in _HANGS:
            chip = machine.chips[0]
            chip.note_running(chip.running)  # before sysfs stops telling it
        if kind == "load-fails":
            value = machine.driver or "none"
        elif kind == "burn-in-fails":
            value = commands.software(machine)
        machine.set_fault(kind, None if clear else value)
        _apply(machine, kind, clear=clear)
    if kind == "slurmd-stays-down" and clear:
        slurm.stop(machine)
        slurm.start(machine, rebooted=True)


def power_off(machine: Machine) -> None:
    containers.end_all(machine)
    slurm.stop(machine)
    _cut_flash(machine)
    with machine.lock():
        holders.end_all(machine)


def power_cycle(machine: Machine) -> None:
    containers.end_all(machine)
    _cut_flash(machine)
    machine.set_fault("needs-power-cycle", None)
    system.restart(machine)


def _cut_flash(machine: Machine) -> None:
    """End a running tt-flash and the process that waits for it, as a power cut would."""
    with suppress(OSError):
        pid = int((machine.hardware / "flasher.pid").read_text())
        if f"TTFLEET_LAB_HOST={machine.hardware}\0".encode() in Path(f"/proc/{pid}/environ").read_bytes():
            parent = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
            held = (os.readlink(link) for link in Path(f"/proc/{parent}/fd").iterdir())
            if any(target.startswith(f"{machine.root}/") for target in held):
                os.kill(parent, signal.SIGKILL)
            os.killpg(pid, signal.SIGKILL)


def _apply(machine: Machine, kind: str, *, clear: bool) -> None:
    """Set or clear what a fault shows before any command runs."""
    if kind == "no-headers":
        machine.remove(f"{kmod.TREE}/build")
        if clear:
            kmod.add_headers(machine, KERNEL)
    elif kind in ("device-held", "device-inherited") and clear:
        holders.end(machine, kind)
        holders.end(machine, f"{kind}.opener")
    elif kind in ("device-held", "device-inherited"):
        holders.hold(machine, kind, "train-model", opener="bystander" if kind == "device-inherited" else "")
    elif kind == "link-narrow":
        machine.chips[0].train_link()
    elif kind == "dkms":
        _install_by_dkms(machine, undo=clear)
    elif kind in ("no-heartbeat", "heartbeat-stops") and clear:
        machine.remove(machine.chips[0].heartbeat)
    elif kind == "no-heartbeat" and machine.driver:
        machine.write(machine.chips[0].heartbeat, "1")
    elif kind in (*_HANGS, "chip-lost", "chip-off-bus", "card-vfio"):
        _apply_to_chip(machine.chips[0 if kind in _HANGS else -1], kind, clear=clear)
    for path, text in _files_of(machine, kind).items():
        if clear:
            machine.remove(path)
        else:
            machine.write(path, text)


def _files_of(machine: Machine, kind: str) -> dict[str, str]:
    """The files that make up a fault, by path."""
    return {
        "blacklisted": {"/etc/modprobe.d/blacklist-tenstorrent.conf": "blacklist tenstorrent"},
        "vendor-hugepages": dict.fromkeys(system.VENDOR_HUGEPAGE_FILES, "# from tenstorrent-tools"),
        "reboot-required": {system.REBOOT_REQUIRED: "*** System restart required ***"},
        "iommu": {f"{chip.pci}/iommu_group/type": "DMA-FQ" for chip in machine.chips},
    }.get(kind, {})


def _apply_to_chip(chip: Chip, kind: str, *, clear: bool) -> None:
    machine = chip.machine
    if kind == "card-vfio":
        chip.unbind()
        machine.write(f"{chip.pci}/driver_override", "(null)" if clear else "vfio-pci")
        machine.remove(f"{chip.pci}/driver")
        if not clear:
            machine.path("/sys/bus/pci/drivers/vfio-pci").mkdir(parents=True, exist_ok=True)
            machine.link(f"{chip.pci}/driver", "/sys/bus/pci/drivers/vfio-pci")
    if clear and kind in _HANGS:
        chip.show_nothing()
    if clear and not (chip.is_taken or chip.is_lost):
        chip.plug()
    elif kind in _HANGS:
        chip.hang()
    elif kind == "chip-off-bus":
        chip.unplug()


def _install_by_dkms(machine: Machine, *, undo: bool) -> None:
    """The loaded version moves from ttfleet's folder to DKMS's, or back."""
    ours, theirs = f"{kmod.TREE}/{FOLDER}", f"{kmod.TREE}/updates/dkms"
    sources = (f"/usr/src/{path.name}" for path in machine.path("/usr/src").glob("tenstorrent-*"))
    for path in (ours, theirs, "/var/lib/dkms/tenstorrent", *sources):
        machine.remove(path)
    machine.write(f"{ours if undo else theirs}/tenstorrent.ko", kmod.module_file(machine.driver or "2.7.0"))
    if not undo:
        machine.write(f"/usr/src/tenstorrent-{machine.driver}/dkms.conf", 'PACKAGE_NAME="tenstorrent"')
        machine.path(f"/var/lib/dkms/tenstorrent/{machine.driver}").mkdir(parents=True)
        for path in (f"/usr/src/tenstorrent-{machine.driver}/{SHIPPED_RULES}", kmd_boot.UDEV_RULES):
            machine.write(path, _DKMS_RULES)
    kmod.depmod(machine, [])
