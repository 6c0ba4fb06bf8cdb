"""One simulated host: a root that looks like a real one, and beside it what real hardware would remember."""

from __future__ import annotations

import fcntl
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .asic import AICLK_MHZ, Asic
from .hardware import Hardware, replace_file

KERNEL = "6.8.0-51-generic"
COMPILER = "gcc-13"
HOST_ENVIRONMENT = {"PATH": os.environ.get("PATH", os.defpath)}  # a process of the host's is in no container
HARMLESS_MINORS = (3, 5)  # those of /dev/null and /dev/zero
_ALL_ONES = {
    "tt_card_type": "unknown",
    "tt_serial": "F" * 16,
    "tt_asic_id": "F" * 16,
    "tt_aiclk": "4294967295",
    "tt_heartbeat": "4294967295",
    "tt_fw_bundle_ver": "255.255.255.255",
}
_ALL_ONES_SCALED = {"temp1_input": "65535999", "power1_input": "4293967296", "curr1_input": "4294966296"}


class Machine(Hardware):
    def __init__(self, lab: Path, name: str) -> None:
        super().__init__(lab, name)
        self.root = lab / "hosts" / name

    def path(self, name: str) -> Path:
        return self.root / os.path.normpath(f"/{name}").lstrip("/")

    def read(self, name: str) -> str | None:
        return self.path(name).read_text().strip() if self.path(name).is_file() else None

    def write(self, name: str, text: str) -> None:
        replace_file(self.path(name), f"{text}\n" if text else "")

    def remove(self, name: str) -> None:
        path = self.path(name)
        if path.is_dir() and not path.is_symlink():
            for entry in path.iterdir():
                self.remove(f"{name}/{entry.name}")
            path.rmdir()
        else:
            path.unlink(missing_ok=True)

    def link(self, name: str, target: str) -> None:
        self.remove(name)
        self.path(name).parent.mkdir(parents=True, exist_ok=True)
        self.path(name).symlink_to(os.path.relpath(self.path(target), self.path(name).parent))

    @contextmanager
    def lock(self) -> Iterator[None]:
        with (self.hardware / "lock").open("w") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX)
            yield

    @property
    def driver(self) -> str | None:
        return self.read("/sys/module/tenstorrent/version")

    @property
    def use_count(self) -> int:
        return int(self.read("/sys/module/tenstorrent/refcnt") or 0)

    @property
    def kernel(self) -> str:
        return self.read("/proc/sys/kernel/osrelease") or KERNEL

    @property
    def boot_id(self) -> str | None:
        return self.read("/proc/sys/kernel/random/boot_id")

    @property
    def chips(self) -> list[Chip]:
        return [Chip(self, number) for number in range(self.chip_count)]

    @property
    def live_chips(self) -> list[Chip]:
        """The chips that the driver can bind."""
        return [chip for chip in self.chips if self.path(chip.pci).exists() and not chip.is_taken]

    def load_driver(self, version: str) -> None:
        self.write("/sys/module/tenstorrent/refcnt", "0")
        for chip in self.live_chips:
            chip.bind(version)
            if chip.is_hung and not self.has_fault("chip-dead"):
                chip.show_nothing()  # the driver cannot find its telemetry
        self.write("/sys/module/tenstorrent/version", version)

    def unload_driver(self) -> None:
        self.remove("/sys/module/tenstorrent/version")
        for chip in self.live_chips:
            chip.unbind()
            chip.stale.unlink(missing_ok=True)
        self.remove("/sys/module/tenstorrent")

    def rescan(self) -> None:
        self.log("rescan", holders=self.use_count)
        for chip in self.chips:
            chip.return_to_bus()
            if not (chip.is_lost or self.path(chip.pci).exists()):
                chip.plug()

    def reset_chips(self, *, power: bool = False) -> None:
        """Reset the chips, so that each starts what its flash holds."""
        self.log("reset", holders=self.use_count)
        chips = [chip for chip in self.chips if not chip.is_taken]
        goes_stale = self.has_fault("stale-attributes") and () < numbers(self.driver) < (2, 9)
        for chip in chips:
            chip.unplug()
            if goes_stale and not chip.stale.exists():
                chip.stale.write_text(chip.running)
        if self.has_fault("renumbers"):
            (self.hardware / "reversed").touch()
        for chip in (self.chips[one.number] for one in chips):  # anew, for their numbers
            chip.reset(power=power)
            if not chip.is_lost:
                chip.plug()


class Chip(Asic):
    """A Wormhole as the driver shows it in the host's files."""

    def __init__(self, machine: Machine, number: int) -> None:
        super().__init__(machine, number)
        self.machine = machine
        self.address = f"0000:{number + 1:02x}:00.0"
        self.pci = f"/sys/devices/pci0000:00/{self.address}"
        self.minor = 1 - number if (machine.hardware / "reversed").exists() else number
        self.entry = f"{self.pci}/tenstorrent/tenstorrent!{self.minor}"
        self.heartbeat = f"{self.entry}/tt_heartbeat"
        """The heartbeat's file. It is there only while that stands still, since a plain file cannot count."""
        self.stale = self.flash.with_suffix(".stale")
        """What sysfs goes on showing, though the chip runs something else."""
        self.remote_flash = machine.hardware / f"remote{number}.stored"

    @property
    def is_lost(self) -> bool:
        is_last = self.number == self.machine.chip_count - 1
        return self.is_off_bus or (is_last and self.machine.has_fault("chip-lost"))

    @property
    def is_taken(self) -> bool:
        """Whether another driver has it, now or from its next bind."""
        override = self.machine.read(f"{self.pci}/driver_override") or "(null)"
        is_promised = override not in ("(null)", "tenstorrent") and not self.machine.path(self.entry).exists()
        return is_promised or self.machine.path(f"{self.pci}/driver").resolve().name not in ("driver", "tenstorrent")

    @property
    def running(self) -> str:
        # sysfs first, so that editing it is a way to make a chip drift.
        shown = None if self.stale.exists() or self.is_hung else self.machine.read(f"{self.entry}/tt_fw_bundle_ver")
        return shown or super().running

    def start_stored(self) -> None:
        super().start_stored()
        self.remote_flash.with_suffix(".running").write_bytes(self.remote_flash.read_bytes())

    def store(self, firmware: str) -> None:
        super().store(firmware)
        self.remote_flash.write_text(firmware)

    def manufacture(self, firmware: str) -> None:
        super().manufacture(firmware)
        self.plug()

    def plug(self) -> None:
        identity = {"vendor": "0x1e52", "device": "0x401e", "class": "0x120000", "numa_node": "0"}
        subsystem = {"subsystem_vendor": "0x1e52", "subsystem_device": f"{self.board_type:#06x}"}
        for name, value in (identity | subsystem).items():
            self.machine.write(f"{self.pci}/{name}", value)
        self.machine.link(f"/sys/bus/pci/devices/{self.address}", self.pci)
        self.train_link()
        if self.machine.has_fault("iommu"):
            self.machine.write(f"{self.pci}/iommu_group/type", "DMA-FQ")
        if self.machine.driver:
            self.bind()

    def train_link(self) -> None:
        """Show the PCIe link's width. The root's folder stands for the bridge."""
        self.machine.write(f"{self.pci}/current_link_width", "4" if self._has("link-narrow") else "16")
        for end in (self.pci, f"{self.pci}/.."):
            self.machine.write(f"{end}/max_link_width", "16")

    def unplug(self) -> None:
        self.unbind()
        self.machine.remove(f"/sys/bus/pci/devices/{self.address}")
        self.machine.remove(self.pci)

    def bind(self, driver: str | None = None) -> None:
        machine = self.machine
        attributes = {
            "tt_card_type": machine.board,
            "tt_serial": f"{self.board_id:016X}",
            "tt_asic_id": f"{self.asic_id:016X}",
            "tt_aiclk": str(AICLK_MHZ),
            "tt_fw_bundle_ver": self.stale.read_text() if self.stale.exists() else self.running,
        }
        if numbers(driver or machine.driver) >= (2, 2) and self.has_only_old_telemetry:
            attributes = {}
        delay = machine.fault("late-attributes")
        for name, value in attributes.items():
            machine.write(f"{self.entry}/{'.' if delay else ''}{name}", value)
        if delay:
            script = 'sleep "$0"; for name; do mv ".$name" "$name"; done'
            spawn(["sh", "-c", script, delay, *attributes], machine.path(self.entry))
        if not self.number and any(machine.has_fault(name) for name in ("no-heartbeat", "heartbeat-stops")):
            machine.write(self.heartbeat, "1")
        if self.is_hung:
            self.hang()
        machine.link(f"{self.entry}/device", self.pci)
        machine.link(f"/sys/class/tenstorrent/tenstorrent!{self.minor}", self.entry)
        machine.write(node := f"/dev/tenstorrent/{self.minor}", "")
        if (machine.hardware / "real-nodes").exists():  # a container runtime takes no plain file for a device
            machine.remove(node)
            os.mknod(machine.path(node), stat.S_IFCHR | 0o666, os.makedev(1, HARMLESS_MINORS[self.number]))
        machine.write(f"/proc/driver/tenstorrent/{self.minor}/pids", "")

    def hang(self) -> None:
        """Make its files show what the driver makes of all ones."""
        if self.machine.path(self.entry).exists():
            for name, value in _ALL_ONES.items():
                self.machine.write(f"{self.entry}/{name}", value)
            for name, value in _ALL_ONES_SCALED.items():
                self.machine.write(f"{self.pci}/hwmon/hwmon{self.number}/{name}", value)

    def show_nothing(self) -> None:
        for path in self.machine.path(self.entry).glob("tt_*"):
            path.unlink()
        self.machine.remove(f"{self.pci}/hwmon")

    def unbind(self) -> None:
        self.note_running(self.running)
        for name in ("/sys/class/tenstorrent/tenstorrent!", "/dev/tenstorrent/", "/proc/driver/tenstorrent/"):
            self.machine.remove(f"{name}{self.minor}")
        self.machine.remove(f"{self.pci}/tenstorrent")
        self.machine.remove(f"{self.pci}/hwmon")


def numbers(version: str | None) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", version or "")))


def spawn(command: list[str], folder: Path | None = None) -> int:
    """Start a process of the host's own, and return its pid."""
    from subprocess import DEVNULL, Popen  # late: each simulated command is a new Python, and few need this

    return Popen(
        command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, cwd=folder, env=HOST_ENVIRONMENT, start_new_session=True
    ).pid
