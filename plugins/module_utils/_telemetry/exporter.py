"""A host's metrics, read afresh for each scrape. It opens no device, so it goes on through an upgrade."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from .._fabric.chips import GALAXY_TRAYS, Chip
from .._fabric.pulse import Pulse
from .._fabric.sysfs import motherboard, topology_of
from .._host import resets
from .._host.devices import PCI, Card, Device, blankness, other_cards, read_devices
from .._host.system import Host, ReadError
from .sensors import Files, read
from .series import Family, Page
from .users import Users

_GALAXY_CHIPS = 32
_SURVEY_SECONDS = 60

_INITIALIZED = Family("tt_driver_initialized", "1 if the driver is loaded and has bound a chip.")
_KMD = Family("tt_kmd_info", "The loaded driver; 0.0.0 if there is none.")
_ARCHITECTURE = Family("tt_architecture_info", "The chips' architecture.")
_EXPORTER = Family("tt_telemetry_info", "The release of ttfleet that exports this.")
_FUNCTIONS = Family("tt_pci_device_count", "Tenstorrent PCI functions, whoever drives them.")
_OTHERS = Family("ttfleet_other_card_info", "A card that ttfleet leaves alone, and why.")
_RESETTING = Family("ttfleet_resetting", "1 while ttfleet flashes or resets the chips, when none is read.")
_BOUND = Family("tt_chip_count", "Devices that the driver has made.")
_EXPECTED = Family("tt_expected_chip_count", "The chips of a whole Galaxy.")
_ALL_ACCESSIBLE = Family("tt_all_devices_accessible", "1 if every chip is accessible.")
_ALL_READABLE = Family("tt_all_devices_metrics_readable_percent", "The mean of the chips' readable shares.", "%")
_PROCESSES = Family("tt_process_count", "Processes that have a device open.")
_ACCESSIBLE = Family(
    "tt_device_accessible", "1 if the chip is bound, all its files read, and its heart has not stopped."
)
_READABLE = Family("tt_device_metrics_readable_percent", "The share of the chip's files that gave a reading.", "%")
_HEARTBEAT = Family("tt_arc_heartbeat", "1 while the firmware's counter moves.")
_DEVICE = Family("ttfleet_device_info", "Where the chip is, and on which board.")
_HOLDERS = Family("ttfleet_device_holders", "Processes that have this device open.")
_HOLDER = Family("ttfleet_device_holder_info", "A program that has this device open, and its pod.")


@dataclass(frozen=True)
class _Watched:
    chip: Chip
    device: Device
    files: Files
    listings: list[list[str]]


class Exporter:
    def __init__(
        self, host: Host, version: str, identity: Callable[[], Mapping[str, str]], warn: Callable[[str, str], None]
    ) -> None:
        """`warn` is told of each chip at each scrape, with its trouble or with nothing."""
        self._host, self._version, self._identity, self._warn = host, version, identity, warn
        self._lock, self._pulse, self._users = threading.Lock(), Pulse(), Users(host)
        self._watched: list[_Watched] = []
        self._functions: list[str] = []
        self._devices: list[Device] = []
        self._others: list[Card] = []
        self._survey_at = 0.0

    def scrape(self) -> bytes:
        with self._lock:
            identity = self._identity()
            try:
                page, trouble = self._page(identity), ""
            except ReadError as error:  # no count at all, since a zero would say that there are no chips
                page, trouble, self._survey_at = Page(), str(error), 0
                page.add(_EXPORTER, identity, 1, version=self._version)
                page.add(_ALL_ACCESSIBLE, identity, False)
            self._warn("host", trouble)
        return page.text()

    def _page(self, identity: Mapping[str, str]) -> Page:
        self._survey()
        page = Page()
        # Asked for each chip, since a reset may begin in mid-scrape.
        shares = [
            self._add_readings(page, identity, one) for one in self._watched if not resets.must_keep_off(self._host)
        ]
        is_resetting = len(shares) < len(self._watched) or resets.must_keep_off(self._host)
        if is_resetting:
            self._survey_at = 0
        else:
            has_cards = bool(shares or self._others)
            page.add(_ALL_ACCESSIBLE, identity, has_cards and all(is_accessible for _, is_accessible in shares))
            page.add(_ALL_READABLE, identity, sum(share for share, _ in shares) / len(shares) if shares else None)
        page.add(_RESETTING, identity, is_resetting)
        self._add_holders(page, identity)
        self._add_host(page, identity)
        return page

    def _survey(self) -> None:
        functions = self._host.entries(PCI)
        is_as_before = functions == self._functions and all(
            watched.files.listings() == watched.listings for watched in self._watched
        )
        if is_as_before and time.monotonic() < self._survey_at:
            return
        self._functions, self._survey_at = functions, time.monotonic() + _SURVEY_SECONDS
        self._devices, self._others = read_devices(self._host), other_cards(self._host)
        devices = {device.address: device for device in self._devices}
        for gone in (watched.device.address for watched in self._watched if watched.device.address not in functions):
            self._warn(gone, f"chip {gone} has left the PCI bus")
        chips = [chip for chip in topology_of(self._devices, motherboard(self._host)).chips if chip.address]
        files = (Files.of(self._host, devices[chip.address]) for chip in chips)
        self._watched = [
            _Watched(chip, devices[chip.address], own, own.listings()) for chip, own in zip(chips, files, strict=True)
        ]

    def _add_readings(self, page: Page, identity: Mapping[str, str], watched: _Watched) -> tuple[float, bool]:
        """Returns the share that could be read, and whether the chip is accessible."""
        chip, sensors, unread = watched.chip, watched.files.sensors, []
        own = chip_identity(identity, chip)
        texts = {sensor.path.rpartition("/")[2]: read(sensor.path) for sensor in sensors}
        beat = watched.files.heartbeat and (read(watched.files.heartbeat) or "")
        blank = blankness(texts.get("tt_fw_bundle_ver"), read(watched.files.serial), beat)
        for sensor, (name, text) in zip(sensors, texts.items(), strict=True):
            value, labels = (None, {}) if blank or text is None else sensor.sample(text)
            page.add(sensor.family, own, value, **labels)
            if blank or text is None or (value is None and sensor.is_vital):
                unread.append(name)
        trouble = f"it answers with {blank}" if blank else f"cannot read {', '.join(unread[:5])}"
        self._warn(chip.address, f"chip {chip.address}: {trouble}" if unread else "")
        share = 100 * (1 - len(unread) / len(sensors)) if sensors else 0
        is_alive = not blank and self._pulse.is_alive(chip.address, beat, time.monotonic())
        is_accessible = share == 100 and is_alive is not False
        for family, number in ((_HEARTBEAT, is_alive), (_READABLE, share), (_ACCESSIBLE, is_accessible)):
            page.add(family, own, number)
        names = {"board": watched.device.board or "unknown", "serial": watched.device.serial or ""}
        page.add(_DEVICE, own, 1, pci_address=chip.address, device=chip.path, **names)
        return share, is_accessible

    def _add_holders(self, page: Page, identity: Mapping[str, str]) -> None:
        bound = {watched.device.number: watched for watched in self._watched if watched.device.number is not None}
        listed = ((number, read(watched.files.pids)) for number, watched in bound.items())
        pids = {
            number: set(map(int, filter(str.isdecimal, text.split()))) for number, text in listed if text is not None
        }
        users = self._users.of(pids)
        page.add(_PROCESSES, identity, len({one.pid for found in users.values() for one in found}) if pids else None)
        for number, found in users.items():
            own = chip_identity(identity, bound[number].chip)
            page.add(_HOLDERS, own, len(found))
            # Prometheus gives each series the labels pod and namespace of the exporter itself.
            for command, pod in {(holder.command, holder.pod or holder.pod_uid or "") for holder in found}:
                namespace, _, name = pod.rpartition("/")
                page.add(_HOLDER, own, 1, command=command, holder_namespace=namespace, holder_pod=name)

    def _add_host(self, page: Page, identity: Mapping[str, str]) -> None:
        chips, driver = [watched.chip for watched in self._watched], self._host.read("/sys/module/tenstorrent/version")
        bound = sum(chip.number is not None for chip in chips)
        add = partial(page.add, identity=identity)
        add(_INITIALIZED, value=bool(driver and bound))
        add(_KMD, value=1, version=driver or "0.0.0")
        add(_EXPORTER, value=1, version=self._version)
        add(_FUNCTIONS, value=len(self._devices) + len(self._others))
        add(_BOUND, value=bound)
        add(_EXPECTED, value=_GALAXY_CHIPS if any(chip.board in GALAXY_TRAYS for chip in chips) else None)
        for card in self._others:
            add(_OTHERS, value=1, pci_address=card.address, reason=card.reason)
        for arch in sorted({chip.arch for chip in chips}) or ["unknown"]:
            add(_ARCHITECTURE, value=1, architecture=arch)


def chip_identity(identity: Mapping[str, str], chip: Chip) -> dict[str, str]:
    return {**identity, "tray": str(chip.tray), "chip": str(chip.location)}
