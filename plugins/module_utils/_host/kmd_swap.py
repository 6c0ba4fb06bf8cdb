"""The short half of a driver upgrade: unload, load, verify, and only then install for the next boot."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

from .._errors import HostError
from . import kmd
from .devices import ATTRIBUTE_SECONDS, BIND_SECONDS, bound_addresses, running_firmware
from .holders import require_idle
from .kmd_build import UDEV_RULES
from .system import Host, wait_until

_LOCK_SECONDS = 900


@dataclass(frozen=True)
class Swap:
    version: str
    unload: bool = True
    force_unload: bool = False
    rollback: bool = True
    holder_grace: float = 10


def activate(host: Host, swap: Swap, *, check_mode: bool) -> bool:
    """Returns whether the host changed, or would."""
    if not host.busy and not _is_due(host, swap):
        return False
    if check_mode:
        return True
    with host.device_lock(_LOCK_SECONDS):
        if not _is_due(host, swap):  # another run did it while we waited
            return False
        module = kmd.describe(host, kmd.cached_module(host, swap.version))
        if not module:
            raise HostError(f"tt-kmd {swap.version} is not built for kernel {host.kernel}: prepare it first")
        _install_udev_rules(host, swap.version)
        if kmd.loaded_version(host) != swap.version:
            _replace(host, module, swap)
        elif not bound_addresses(host):
            raise HostError(f"tt-kmd {swap.version} is loaded and binds no device; see dmesg")
        _install_for_boot(host, module)
    return True


def _is_due(host: Host, swap: Swap) -> bool:
    allowed = swap.unload or kmd.loaded_version(host) in (None, swap.version)
    return allowed and not kmd.is_current(host, swap.version)


def _replace(host: Host, module: kmd.ModuleFile, swap: Swap) -> None:
    old_version = kmd.loaded_version(host)
    old_module = _find_file(host, old_version) if old_version else None
    bound = bound_addresses(host)
    readable = {address for address, version in running_firmware(host).items() if version}
    if old_version:
        require_idle(host, grace=swap.holder_grace, kill=swap.force_unload)
        host.check("rmmod", kmd.MODULE)  # never -f, which crashes a kernel with an open device
    try:
        _load(host, module, bound, readable)
    except HostError as error:
        if not old_version or kmd.loaded_version(host) == old_version:
            raise
        if not swap.rollback or not old_module:
            why = f"no file of {old_version} is on disk to go back to" if swap.rollback else "rollback is off"
            raise HostError(f"{error}; {why}", changed=True) from error
        _roll_back(host, old_module, bound, readable, cause=error)


def _roll_back(host: Host, old: kmd.ModuleFile, bound: set[str], readable: set[str], cause: HostError) -> None:
    try:
        if kmd.loaded_version(host):
            host.check("rmmod", kmd.MODULE)
        _load(host, old, bound, readable)
    except HostError as error:
        raise HostError(f"{cause}; going back to {old.version} failed too: {error}", changed=True) from error
    raise HostError(f"{cause}; {old.version} is loaded again", reason="RolledBack", changed=True)


def _find_file(host: Host, version: str) -> kmd.ModuleFile | None:
    files = (kmd.describe(host, name) for name in (kmd.MODULE, kmd.cached_module(host, version)))
    return next((file for file in files if file and file.version == version), None)


def _load(host: Host, module: kmd.ModuleFile, bound: set[str], readable: set[str]) -> None:
    if module.depends:
        host.check("modprobe", "-a", *module.depends)
    host.check("insmod", module.path, *_parameters(host))
    loaded = kmd.loaded_version(host)
    if loaded != module.version:
        raise HostError(f"tt-kmd {module.version} seemed to load, but the kernel runs {loaded or 'none'}")

    def unbound() -> list[str]:
        now = bound_addresses(host)
        return sorted(bound - now) or ([] if now else ["any device"])

    def silent() -> list[str]:
        now = running_firmware(host)
        return sorted(address for address in readable if not now.get(address))

    if not wait_until(lambda: not unbound(), BIND_SECONDS):
        raise HostError(f"tt-kmd {module.version} does not bind {', '.join(unbound())}")
    if not wait_until(lambda: not silent(), ATTRIBUTE_SECONDS):
        raise HostError(f"tt-kmd {module.version} cannot read the firmware of {', '.join(silent())}")


def _parameters(host: Host) -> list[str]:
    """The admin's module options, which insmod would otherwise drop."""
    prefix = f"options {kmd.MODULE} "
    lines = host.run("modprobe", "--showconfig").output.splitlines()
    return [word for line in lines if line.startswith(prefix) for word in shlex.split(line[len(prefix) :])]


def _install_udev_rules(host: Host, version: str) -> None:
    """Before the load, so that the new device nodes get their mode. An admin's own rules stay."""
    shipped = host.path(f"{kmd.cache_folder(host, version)}/{UDEV_RULES}")
    rules = "/etc/udev/rules.d/50-tenstorrent.rules"
    if shipped.is_file() and not host.path(rules).exists():
        host.write(rules, shipped.read_bytes())
        host.run("udevadm", "control", "--reload")


def _install_for_boot(host: Host, module: kmd.ModuleFile) -> None:
    host.write(f"/lib/modules/{host.kernel}/ttfleet/{kmd.MODULE}.ko", host.path(module.path).read_bytes())
    # Without the override, which copy wins depends on its folder and on scan order.
    host.write("/etc/depmod.d/ttfleet.conf", f"override {kmd.MODULE} * ttfleet\n".encode())
    host.check("depmod", "-a", host.kernel)
    installed = kmd.describe(host)
    if not installed or installed.version != module.version:
        winner = installed.path if installed else "no module"
        raise HostError(f"tt-kmd {module.version} is loaded, but the next boot would load {winner}", changed=True)
