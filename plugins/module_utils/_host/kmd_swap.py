"""The short half of a driver upgrade: unload, load, verify, and only then install for the next boot."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from .._errors import HostError
from . import dkms, kmd, kmd_boot, signing
from .devices import ATTRIBUTE_SECONDS, BIND_SECONDS, bound_addresses, running_firmware
from .facts import is_current, read_driver
from .holders import require_idle
from .system import Host, wait_until

_LOCK_SECONDS = 900


@dataclass(frozen=True)
class Swap:
    wanted: kmd.Wanted
    unload: bool = True
    force_unload: bool = False
    rollback: bool = True
    holder_grace: float = 10


@dataclass(frozen=True)
class _Before:
    """The host as it was. It stays on disk until a swap has ended one way or the other, so that the run after a
    kill or a failure neither takes a half-working driver for a good one nor forgets the way back."""

    module: str | None
    bound: list[str]
    readable: list[str]

    @classmethod
    def remember(cls, host: Host, new_version: str) -> _Before:
        record, on_bus = host.load_record(kmd.SWAP_RECORD), running_firmware(host)
        if record:  # less any board that has been taken out since
            return cls(
                record["module"], *([one for one in record[key] if one in on_bus] for key in ("bound", "readable"))
            )
        old = kmd.fallback(host, new_version)
        before = cls(old.path if old else None, sorted(bound_addresses(host)), [one for one in on_bus if on_bus[one]])
        host.save_record(kmd.SWAP_RECORD, asdict(before))
        return before


def activate(host: Host, swap: Swap, *, check_mode: bool) -> bool:
    """Returns whether the host changed, or would. A driver that DKMS owns is taken over."""
    wanted = swap.wanted
    if check_mode:
        return _is_due(host, swap)
    if not host.busy and not _is_due(host, swap):
        return False
    with host.device_lock(_LOCK_SECONDS):
        if not _is_due(host, swap):  # another run did it while we waited
            return False
        module = kmd.describe(host, kmd.cached_module(host.kernel, wanted.version))
        if not module:
            raise HostError(f"tt-kmd {wanted.version} is not built for kernel {host.kernel}: prepare it first")
        kmd_boot.install_udev_rules(host, wanted.version)  # before the load, so that the new nodes get their mode
        driver = read_driver(host)
        unloads = driver.needs_unload(wanted)
        if unloads:
            require_idle(host, grace=swap.holder_grace, kill=swap.force_unload)
        elif driver.loaded and not bound_addresses(host):
            raise HostError(f"tt-kmd {wanted.version} is loaded and binds no device; see dmesg")
        before = _Before.remember(host, wanted.version)
        if unloads or not driver.loaded:
            _replace(host, module, swap, before)
        kmd_boot.install(host, wanted)
        for kernel in dkms.retire(host):
            kmd_boot.reindex(host, kernel)
        host.remove(kmd.SWAP_RECORD)
    return True


def _is_due(host: Host, swap: Swap) -> bool:
    return not is_current(host, swap.wanted) and (swap.unload or not read_driver(host).needs_unload(swap.wanted))


def _replace(host: Host, module: kmd.ModuleFile, swap: Swap, before: _Before) -> None:
    load = _Loader(host, before)
    if kmd.loaded_version(host):
        unload(host)
    try:
        load(module, swap.wanted.parameters)
    except HostError as error:
        old = kmd.describe(host, before.module) if before.module else None
        if swap.rollback and old:
            _roll_back(host, load, old, cause=error)
        if before.bound:
            why = "no older file is on disk to go back to" if swap.rollback else "rollback is off"
            raise HostError(f"{error}; {why}", changed=True) from error
        host.run("rmmod", kmd.MODULE)  # as it was, so that the next try loads afresh
        host.remove(kmd.SWAP_RECORD)
        raise


def unload(host: Host) -> None:
    host.check("rmmod", kmd.MODULE)  # never -f, which crashes a kernel with an open device
    if still := kmd.loaded_version(host):
        raise HostError(f"the driver seemed to unload, but the kernel runs {still}")


def _roll_back(host: Host, load: _Loader, old: kmd.ModuleFile, cause: HostError) -> None:
    try:
        if kmd.loaded_version(host):
            unload(host)
        load(old, None)
        if old.path.startswith(kmd.CACHE) and not dkms.signals(host):  # as the vendor's operator leaves it
            kmd_boot.install_file(host, host.kernel, old.path, old.version)
    except HostError as error:
        raise HostError(f"{cause}; going back to {old.version} failed too: {error}", changed=True) from error
    host.remove(kmd.SWAP_RECORD)
    raise HostError(f"{cause}; {old.version} is loaded again", reason="RolledBack", changed=True)


class _Loader:
    """Loads a module, and demands every device that was there before."""

    def __init__(self, host: Host, before: _Before) -> None:
        self._host = host
        self._bound = set(before.bound)
        self._readable = before.readable

    def __call__(self, module: kmd.ModuleFile, parameters: Sequence[str] | None) -> None:
        host, name = self._host, f"tt-kmd {module.version}"
        if module.depends:
            host.check("modprobe", "-a", *module.depends)
        outcome = host.run("insmod", module.path, *self._options(parameters))
        if not outcome.ok:
            raise HostError(f"{name} does not load: {signing.explain(outcome.tail())}")
        loaded = kmd.loaded_version(host)
        if loaded != module.version:
            raise HostError(f"{name} seemed to load, but the kernel runs {loaded or 'none'}")
        if not wait_until(lambda: not self._unbound(), BIND_SECONDS):
            raise HostError(f"{name} does not bind {', '.join(self._unbound())}")
        if not wait_until(lambda: not self._silent(), ATTRIBUTE_SECONDS):
            raise HostError(f"{name} cannot read the firmware of {', '.join(self._silent())}")

    def _unbound(self) -> list[str]:
        now = bound_addresses(self._host)
        return sorted(self._bound - now) or ([] if now else ["any device"])

    def _silent(self) -> list[str]:
        now = running_firmware(self._host)
        return sorted(address for address in self._readable if not now.get(address))

    def _options(self, parameters: Sequence[str] | None) -> list[str]:
        """What modprobe would pass, which insmod does not, with `parameters` in place of ours."""
        prefix = f"options {kmd.MODULE} "
        lines = self._host.run("modprobe", "--showconfig").output.splitlines()
        words = [word for line in lines if line.startswith(prefix) for word in shlex.split(line[len(prefix) :])]
        replaced = () if parameters is None else kmd.own_parameters(self._host)
        return [*(word for word in words if word not in replaced), *(parameters or ())]
