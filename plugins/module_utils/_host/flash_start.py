"""Starting firmware that has been written: the reset, a reload of the driver if need be, and the read-back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from .._errors import HostError
from .._versions import same_firmware
from . import kmd, remote_chips, tt_smi
from .devices import ATTRIBUTE_SECONDS, BIND_SECONDS, bound_addresses, read_devices, running_firmware
from .firmware_checks import is_galaxy
from .flash_record import FlashRecord
from .holders import require_idle
from .system import Host, wait_until


class HungError(HostError):
    """A reset never returned."""


def start(host: Host, record: FlashRecord, *, is_reset: bool, was_silent: bool) -> None:
    """Does all that may make the chips on the bus show the record's version. Raises if one is lost.

    `is_reset` if tt-flash has reset the chips that it wrote, and `was_silent` if a chip showed no version before.
    """
    if not is_reset:
        _reset(host)
    _await_return(host, record, attributes=not was_silent)
    if not wait_until(lambda: not _behind(host, record), 0 if was_silent else BIND_SECONDS):
        reload_driver(host, record)
    if lost := sorted(record.local_chips - bound_addresses(host)):
        raise HostError(f"{', '.join(lost)} did not return after the reset")
    if is_reset and _behind(host, record):  # tt-flash resets no chip whose flash was already right
        start(host, record, is_reset=False, was_silent=False)


def reload_driver(host: Host, record: FlashRecord) -> None:
    """Refresh the driver's view of the firmware. It can be stale after a failed reset, and before 2.9.0 after any."""
    if reload_module(host):
        _await_return(host, record, attributes=True)


def reload_module(host: Host) -> bool:
    """Unload the driver and load the same again. False, with nothing done, if its file is gone."""
    loaded, boots = kmd.loaded_version(host), kmd.describe(host)
    module = kmd.fallback(host, "")
    if not module or module.version != loaded:
        return False
    require_idle(host)
    host.check("rmmod", kmd.MODULE)
    if module == boots:
        host.check("modprobe", kmd.MODULE)
    else:  # the vendor's operator loads from its cache
        host.check("insmod", module.path, *kmd.own_parameters(host))
    return True


def read_back(host: Host, record: FlashRecord) -> None:
    remote_chips.refresh(host)
    if behind := strays(remote_chips.every_chip(host), record, record.chips):
        raise HostError(f"{', '.join(behind)} instead of {record.readback}; a reboot may start the new firmware")


def strays(chips: Mapping[str, str | None], record: FlashRecord, addresses: Iterable[str]) -> list[str]:
    behind = (address for address in addresses if not same_firmware(chips.get(address), record.readback))
    return [f"{address} reads {chips.get(address) or 'nothing'}" for address in behind]


def _behind(host: Host, record: FlashRecord) -> list[str]:
    return strays(running_firmware(host), record, record.local_chips)


def _reset(host: Host) -> None:
    require_idle(host)
    outcome = tt_smi.reset(host, galaxy=is_galaxy(read_devices(host)))
    if outcome.code < 0:
        raise HungError(f"the reset did not return within {tt_smi.SECONDS} s; reboot the host")
    if not outcome.ok:
        raise HostError(f"the chips need a reset or a reboot to run it ({outcome.tail(1)})")


def _await_return(host: Host, record: FlashRecord, *, attributes: bool) -> None:
    patience = ATTRIBUTE_SECONDS if is_galaxy(read_devices(host)) else BIND_SECONDS
    if wait_until(lambda: record.local_chips <= bound_addresses(host), patience) and attributes:
        wait_until(lambda: all(running_firmware(host).values()), ATTRIBUTE_SECONDS)
