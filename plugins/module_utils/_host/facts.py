"""Everything that a rollout needs to know about a host, read without opening a device."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .._codec import FLAG, NUMBER, TEXT, TEXTS, Many, Maybe, Struct, UnreadableError
from .._files import sha256_of
from . import (
    broker,
    bundle_record,
    dkms,
    flash_record,
    hugepages,
    kmd,
    kmd_bans,
    kmd_origin,
    known_chips,
    maintenance_record,
    pcie_links,
    platforms,
    remote_chips,
    repair_record,
    services,
    slurm,
    symptoms,
    tools,
)
from .bundle_record import WrittenBundle
from .devices import Card, Device, bound_addresses, read_cards, read_devices, stalled_addresses
from .flash_record import FlashRecord
from .holders import Holder, read_holders, use_count
from .kmd import Driver, Kernel
from .kmd_records import FAILURE, SWAP
from .known_chips import KnownChips
from .maintenance_record import MaintenanceRecord
from .repair_record import RepairRecord
from .slurm import SlurmNode
from .symptoms import Symptom
from .system import Host

KUBELET_PODS = "/var/lib/kubelet/pods"


@dataclass(frozen=True)
class Facts:
    hostname: str = ""
    kernel: str = ""
    headers: bool = True
    unsupported: str = ""
    boot_id: str = ""
    kubelet: bool = False
    busy: bool = False
    driver: Driver = field(default_factory=Driver)
    devices: tuple[Device, ...] = ()
    holders: tuple[Holder, ...] = ()
    flash: FlashRecord | None = None
    bundle: WrittenBundle | None = None
    stopped_services: tuple[str, ...] = ()
    tt_smi: str = ""
    stalled: tuple[str, ...] = ()
    """Chips whose heartbeat stands still, or that are blank."""
    other_cards: tuple[Card, ...] = ()
    """The cards that are not among `devices`, since they are not ttfleet's."""
    hugepages: str = ""
    """Why workloads cannot map the pages that the host is set up for."""
    broker: bool = False
    """The vendor's device broker is installed, and may reboot the host."""
    known: KnownChips = field(default_factory=KnownChips)
    links: tuple[Symptom, ...] = ()
    """The PCIe links that are below what their ends allow, also those that always were."""
    repair: RepairRecord | None = None
    accepted: tuple[str, ...] = ()
    """The chips whose absence or slow link an admin has accepted. The host does not know; the control node adds it."""
    maintenance: MaintenanceRecord = field(default_factory=MaintenanceRecord)
    reboot_required: bool = False
    slurm: SlurmNode | None = None

    @cached_property
    def symptoms(self) -> tuple[Symptom, ...]:
        """What is wrong with the chips. Empty while the host is busy: our own reset is no fault."""
        if self.busy:
            return ()
        return symptoms.find(
            self.devices,
            self.other_cards,
            known=self.known,
            stalled=self.stalled,
            links=self.links,
            accepted=self.accepted,
            has_driver=bool(self.driver.loaded),
        )

    @property
    def lacks_driver(self) -> bool:
        """Whether it has chips that cannot be judged, since no driver is loaded."""
        return bool(self.devices and not (self.driver.loaded or self.busy))

    @property
    def has_only_other_cards(self) -> bool:
        return bool(self.other_cards) and not self.devices

    @property
    def bound(self) -> frozenset[str]:
        return frozenset(device.address for device in self.devices if device.number is not None)

    @property
    def firmware(self) -> dict[str, str | None]:
        return remote_chips.chips_of(self.devices)

    def to_dict(self) -> dict[str, Any]:
        return FACTS.to_dict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Facts:
        """The facts in a reading. A newer agent may say more than this release knows; the API server drops a null."""
        try:
            facts = FACTS.from_dict(data, "a host's reading", skips_unknown=True)
        except UnreadableError as error:
            raise BadFactsError(str(error)) from None
        if lacking := {"driver", "devices", "holders"} - data.keys():  # or it would read as a host with none
            raise BadFactsError(f"a host's reading is damaged ({min(lacking)} is missing)")
        return facts


class BadFactsError(UnreadableError, ValueError):
    """What was given for a host's facts is not that."""


_KERNEL = Struct(Kernel, {"release": TEXT, "headers": FLAG, "driver": Maybe(TEXT), "other_source": FLAG})
_DRIVER = Struct(
    Driver,
    {
        "loaded": Maybe(TEXT),
        "installed": Maybe(TEXT),
        "ours": FLAG,
        "signed": FLAG,
        "unbound": TEXTS,
        "parameters": TEXTS,
        "cached": TEXTS,
        "use_count": NUMBER,
        "newer_kernels": Many(_KERNEL),
        "dkms": TEXTS,
        "package": Maybe(TEXT),
        "own_copy": FLAG,
        "loaded_source": TEXT,
        "installed_source": TEXT,
        "custom_source": FLAG,
        "certificate": TEXT,
        "failed_version": TEXT,
        "ban": TEXT,
    },
)
_DEVICE = Struct(
    Device,
    {
        "address": TEXT,
        "architecture": TEXT,
        "board": Maybe(TEXT),
        "number": Maybe(NUMBER),
        "firmware": Maybe(TEXT),
        "serial": Maybe(TEXT),
        "asic_id": Maybe(TEXT),
        "remote_firmware": Maybe(TEXT),
        "blank": TEXT,
    },
    since={"blank": 1},  # a Galaxy's facts must fit a Job's answer
)
_CARD = Struct(Card, {"address": TEXT, "architecture": TEXT, "board": Maybe(TEXT), "reason": TEXT})
_HOLDER = Struct(
    Holder,
    {"pid": NUMBER, "command": TEXT, "pod_uid": Maybe(TEXT), "pod": Maybe(TEXT), "service": TEXT},
    since={"service": 1},
)
FACTS = Struct(
    Facts,
    {
        "hostname": TEXT,
        "kernel": TEXT,
        "headers": FLAG,
        "unsupported": TEXT,
        "boot_id": TEXT,
        "kubelet": FLAG,
        "busy": FLAG,
        "driver": _DRIVER,
        "devices": Many(_DEVICE),
        "holders": Many(_HOLDER),
        "flash": Maybe(flash_record.FLASH),
        "bundle": Maybe(bundle_record.BUNDLE),
        "stopped_services": TEXTS,
        "tt_smi": TEXT,
        "stalled": TEXTS,
        "other_cards": Many(_CARD),
        "hugepages": TEXT,
        "broker": FLAG,
        "known": known_chips.KNOWN,
        "links": Many(symptoms.SYMPTOM),
        "repair": Maybe(repair_record.REPAIR),
        "accepted": TEXTS,
        "maintenance": maintenance_record.MAINTENANCE,
        "reboot_required": FLAG,
        "slurm": Maybe(slurm.SLURM_NODE),
    },
    # A report is written as a merge patch, in which a key that a host sets and later leaves out would keep its value.
    since={"accepted": 1},
)


def read_driver(host: Host) -> Driver:
    running, loaded = host.kernel, kmd.loaded_version(host)
    newer = [kernel for kernel in kmd.installed_kernels(host) if kmd.is_newer(kernel, than=running)]
    package, boots, swap, failure = dkms.package(host), kmd.describe(host), SWAP.load(host), FAILURE.load(host)
    build = kmd.build_record(running, boots.version).load(host) if boots else None
    is_own = boots is not None and kmd.is_own_copy(host, boots, running)
    origin, reloads = kmd_origin.of_installed(host, running), swap is not None and swap.reloads
    unbound: set[str] = set()
    if swap:
        unbound = {device.address for device in read_devices(host) if device.number is None} & set(swap.bound)
    return Driver(
        loaded=loaded,
        installed=boots.version if boots else None,
        ours=is_own and not swap and (not build or build.module == sha256_of(host.path(kmd.own_copy(running)))),
        signed=bool(origin.certificate),
        unbound=tuple(sorted(unbound)),
        parameters=kmd.own_parameters(host),
        cached=tuple(kmd.cached_versions(host)),
        use_count=use_count(host),
        newer_kernels=tuple(_read_kernel(host, kernel, origin.source) for kernel in newer),
        dkms=tuple(dkms.signals(host)),
        package=" ".join(package) if package else None,
        own_copy=host.is_file(kmd.own_copy(running)),
        loaded_source=origin.source if loaded == origin.version and not reloads else "",
        installed_source=origin.source,
        custom_source=origin.custom or (swap is not None and swap.custom),
        certificate=origin.certificate,
        failed_version=failure.version if failure else "",
        ban=kmd_bans.find(host),
    )


def _read_kernel(host: Host, kernel: str, running_source: str) -> Kernel:
    other_source = bool(running_source) and kmd_origin.of_installed(host, kernel).source not in ("", running_source)
    return Kernel(kernel, kmd.has_headers(host, kernel), kmd.installed_version(host, kernel), other_source)


def is_current(host: Host, wanted: kmd.Wanted) -> bool:
    quick = kmd.loaded_version(host) == wanted.version and bool(bound_addresses(host))
    return quick and read_driver(host).is_in_place(wanted)


def gather(host: Host, *, with_workloads: bool = True) -> Facts:
    """Read the host's facts. Only `with_workloads` does it look at processes, and ask Slurm."""
    was_busy = host.busy
    flash = flash_record.load(host, writer_may_live=True)
    driver, cards = read_driver(host), read_cards(host)
    devices = tuple(remote_chips.with_remote(host, cards))
    busy = was_busy or host.busy  # asked on both sides, so that a half-seen swap or flash is never taken as settled
    link_flaws = {} if busy else pcie_links.flaws(host, devices)
    return Facts(
        hostname=host.read("/proc/sys/kernel/hostname") or "",
        kernel=host.kernel,
        headers=kmd.has_headers(host, host.kernel),
        unsupported=platforms.why_unsupported(host),
        boot_id=host.boot_id,
        kubelet=host.is_dir(KUBELET_PODS),
        busy=busy,
        driver=driver,
        devices=devices,
        holders=tuple(read_holders(host)) if with_workloads else (),
        flash=flash if busy else flash_record.load(host, writer_may_live=False),
        bundle=bundle_record.RECORD.load(host),
        stopped_services=tuple(services.stopped(host)),
        tt_smi=tools.linked_version(host, "tt-smi"),
        other_cards=tuple(card for card in cards if card.reason),
        hugepages="; ".join(hugepages.broken_setup(host, cards)),
        known=known_chips.load(host).updated(KnownChips.present(devices, link_flaws)),
        links=symptoms.of_links(link_flaws),
        repair=repair_record.load(host),
        stalled=() if busy else stalled_addresses(host, devices),  # after what uses `cards`, since it may wait
        broker=broker.may_reboot(host),
        maintenance=maintenance_record.recent(host),
        reboot_required=maintenance_record.asks_for_reboot(host),
        slurm=slurm.read(host) if with_workloads else None,
    )
