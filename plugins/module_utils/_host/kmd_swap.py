"""The short half of a driver upgrade: unload, load, verify, and only then install for the next boot."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from .._errors import HostError
from .._files import sha256_of
from . import dkms, kmd, kmd_boot, kmd_previous, resets, signing, space
from .devices import (
    ATTRIBUTE_SECONDS,
    BIND_SECONDS,
    bound_addresses,
    has_only_other_cards,
    other_cards,
    read_devices,
    running_firmware,
    still_ours,
)
from .facts import is_current, read_driver
from .holders import GRACE_SECONDS, require_idle
from .kmd_records import FAILURE, SWAP, Before, Failure
from .system import Host, wait_until

_LOCK_SECONDS = 900


@dataclass(frozen=True)
class Swap:
    wanted: kmd.Wanted
    unload: bool = True
    force_unload: bool = False
    rollback: bool = True
    holder_grace: float = GRACE_SECONDS
    keep_previous: bool = False
    """Leave a copy of the old driver, for `go_back`."""


def activate(host: Host, swap: Swap, *, check_mode: bool) -> bool:
    """Returns whether the host changed, or would. A driver that DKMS owns is taken over."""
    if has_only_other_cards(host) and not SWAP.load(host):
        return False
    if check_mode:
        return _is_due(host, _as_prepared(host, swap))
    if not host.busy and not _is_due(host, _as_prepared(host, swap)):
        failure = FAILURE.load(host)
        if failure == Failure(swap.wanted.version) and is_current(host, _as_prepared(host, swap).wanted):
            host.remove(FAILURE.path)  # it was another build of this version, or other parameters
        return False
    with host.device_lock(_LOCK_SECONDS):
        swap = _as_prepared(host, swap)
        if not _is_due(host, swap):  # another run did it while we waited
            return False
        wanted, module = swap.wanted, _prepared_module(host, swap.wanted)
        space.require(host, space.FOR_RECORDS)  # the drain may have taken hours
        kmd_boot.install_udev_rules(host, wanted.version)  # before the load, so that the new nodes get their mode
        driver = read_driver(host)
        unloads = driver.needs_unload(wanted)
        if unloads:
            require_idle(host, grace=swap.holder_grace, kill=swap.force_unload)
        elif driver.loaded and not bound_addresses(host):
            raise HostError(f"tt-kmd {wanted.version} is loaded and binds no device; see dmesg")
        if unloads and swap.keep_previous and not SWAP.load(host):
            kmd_previous.keep(host, kmd.fallback(host, wanted.version))
        reloads = unloads or not driver.loaded
        before = _remember(host, wanted, driver, reloads=reloads)
        with _noting_failure(host, wanted.version), resets.announced(host):
            if reloads:
                _replace(host, module, swap, before)
            kmd_boot.install(host, wanted)
            for kernel in dkms.retire(host):
                kmd_boot.reindex(host, kernel)
            kmd_boot.install_udev_rules(host, wanted.version)  # those that DKMS left are ours by now
        host.remove(FAILURE.path)
        host.remove(SWAP.path)
    return True


def go_back(host: Host, version: str, *, force_unload: bool = False) -> None:
    """Load the driver that the last swap replaced, which must be `version`, and install it for the next boot."""
    with host.device_lock(_LOCK_SECONDS):
        previous, old = kmd_previous.RECORD.load(host), kmd.describe(host, kmd_previous.MODULE_FILE)
        if not (previous and old and (previous.version, previous.kernel) == (version, host.kernel)):
            raise HostError(f"the host has no copy of tt-kmd {version} for kernel {host.kernel}")
        require_idle(host, kill=force_unload)
        wanted = kmd.Wanted(version, previous.parameters)
        before = _remember(host, wanted, read_driver(host), reloads=True)
        with resets.announced(host):
            _replace(host, old, Swap(wanted, rollback=False), before)
        kmd_previous.install(host, previous)
        host.remove(SWAP.path)


def _as_prepared(host: Host, swap: Swap) -> Swap:
    """The swap, wanting the source that was prepared, unless the caller names another."""
    build = kmd.build_record(host.kernel, swap.wanted.version).load(host)
    if not build or build.custom is None or swap.wanted.source_sha256:
        return swap
    source = build.source if build.custom else ""
    return replace(swap, wanted=replace(swap.wanted, source_sha256=source, stock=not build.custom))


def _prepared_module(host: Host, wanted: kmd.Wanted) -> kmd.ModuleFile:
    path = kmd.cached_module(host.kernel, wanted.version)
    module, build = kmd.describe(host, path), kmd.build_record(host.kernel, wanted.version).load(host)
    is_whole = module is not None and (not build or build.module == sha256_of(host.path(path)))
    if not module or not is_whole or not wanted.accepts(build.source if build else "", custom=False):
        raise HostError(f"tt-kmd {wanted.version} is not built for kernel {host.kernel}: prepare it first")
    return module


def _remember(host: Host, wanted: kmd.Wanted, driver: kmd.Driver, *, reloads: bool) -> Before:
    before, on_bus = SWAP.load(host), running_firmware(host)
    if before:  # less any board that has been taken out since
        bound = tuple(address for address in before.bound if address in on_bus)
        readable = tuple(address for address in before.readable if address in on_bus)
        before = replace(before, bound=bound, readable=readable)
    else:
        # No driver can be blamed for a chip that was blank already.
        bound = tuple(device.address for device in read_devices(host) if device.number is not None and not device.blank)
        old = kmd.fallback(host, wanted.version)
        before = Before(old.path if old else None, bound, tuple(address for address in on_bus if on_bus[address]))
    if reloads:
        before = replace(before, reloads=True, custom=driver.custom_source or bool(wanted.source_sha256))
    SWAP.save(host, before)
    return before


@contextmanager
def _noting_failure(host: Host, version: str) -> Iterator[None]:
    """Store a failure on the host, as evidence from which a rollout's lost record is rebuilt."""
    try:
        yield
    except (HostError, OSError):
        with suppress(OSError):  # the cause matters more, and so does the way back
            FAILURE.save(host, Failure(version))
        raise


def _is_due(host: Host, swap: Swap) -> bool:
    return not is_current(host, swap.wanted) and (swap.unload or not read_driver(host).needs_unload(swap.wanted))


def _replace(host: Host, module: kmd.ModuleFile, swap: Swap, before: Before) -> None:
    load = _Loader(host, before)
    if kmd.loaded_version(host):
        unload(host)
    try:
        with _noting_failure(host, module.version):  # before the rollback, which leaves no other trace
            load(module, swap.wanted.parameters)
    except HostError as error:
        old = kmd.describe(host, before.module) if before.module else None
        if swap.rollback and old:
            _roll_back(host, load, old, cause=error)
        if before.bound:
            why = "no older file is on disk to go back to" if swap.rollback else "rollback is off"
            raise HostError(f"{error}; {why}", changed=True) from error
        host.run("rmmod", kmd.MODULE)  # as it was, so that the next try loads afresh
        host.remove(SWAP.path)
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
    host.remove(SWAP.path)
    raise HostError(f"{cause}; {old.version} is loaded again", reason="RolledBack", changed=True)


class _Loader:
    """Loads a module, and demands every device that was there before."""

    def __init__(self, host: Host, before: Before) -> None:
        self._host = host
        self._bound = set(before.bound)
        self._readable = before.readable
        self._may_bind_none = {bool(device.blank) for device in read_devices(host)} == {True}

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
        if lost := sorted(self._ours(self._bound) - now):
            return lost
        return [] if now or self._bound or self._may_bind_none else ["any device"]

    def _silent(self) -> list[str]:
        now = running_firmware(self._host)
        return sorted(address for address in self._ours(self._readable) if not now.get(address))

    def _ours(self, addresses: Iterable[str]) -> set[str]:
        """The addresses, less any card that was promised to another driver, and so goes over to it at the unload."""
        return still_ours(addresses, other_cards(self._host))

    def _options(self, parameters: Sequence[str] | None) -> list[str]:
        """What modprobe would pass, which insmod does not, with `parameters` in place of ours."""
        prefix = f"options {kmd.MODULE} "
        lines = self._host.run("modprobe", "--showconfig").output.splitlines()
        words = [word for line in lines if line.startswith(prefix) for word in shlex.split(line[len(prefix) :])]
        replaced = () if parameters is None else kmd.own_parameters(self._host)
        return [*(word for word in words if word not in replaced), *(parameters or ())]
