"""Taking ttfleet off a host. It removes only what it can tell is its own, unless the vendor's is asked for too."""

from __future__ import annotations

from .._errors import HostError
from . import (
    dkms,
    flash_record,
    hugepages,
    kmd,
    kmd_boot,
    kmd_swap,
    platforms,
    services,
    slurm,
    slurm_checks,
    telemetry_unit,
    tools,
)
from .facts import read_driver
from .firmware import BUNDLES
from .holders import require_idle
from .kmd_records import FAILURE, INSTALLED, SWAP
from .system import STATE, Host

_LOCK_SECONDS = 900
# Folders that a host may not have had before. One goes if it is empty and no package's.
_PARENTS = ("/etc/depmod.d", "/etc/motd.d", "/etc/kernel/header_postinst.d", "/var/cache/ttfleet")


def clean(host: Host, *, vendor_too: bool, check_mode: bool) -> list[str]:
    """Returns what was removed, or would be."""
    record = flash_record.load(host, writer_may_live=True)
    if record and record.needs_rewrite:
        raise HostError(f"a flash is running or must be written again, and {flash_record.PATH} is its only record")
    if services.stopped(host):
        raise HostError("a rollout has stopped services here; run it to its end first")
    if host.exists(slurm.HOLD.path):
        raise HostError("a rollout has drained this host in Slurm; run it to its end first")
    if host.exists(slurm_checks.FOLDER) and slurm.read(host):  # a site's own script may call them
        advice = "take them out of slurm.conf and of your scripts, and remove that folder"
        raise HostError(f"Slurm would fail every job without the programs in {slurm_checks.FOLDER}; {advice}")
    paths, owner = _paths(host, vendor_too), dkms.package(host) if vendor_too else None
    loaded = kmd.loaded_version(host)
    ours = _is_ours(host, loaded or "") and not dkms.signals(host)
    unloads = bool(loaded) and (ours or vendor_too)
    removed = [f"the loaded module {kmd.MODULE}"] if unloads else []
    if owner:
        removed.append(f"the package {owner[0]}")
    removed += paths
    if check_mode or not removed:
        return removed
    with host.device_lock(_LOCK_SECONDS):
        if vendor_too:
            dkms.check_removable(host)
        if unloads:
            require_idle(host)
            kmd_swap.unload(host)
        hugepages.undo(host)
        telemetry_unit.remove(host, check_mode=False)
        if vendor_too:
            dkms.retire(host)
        _remove(host, [*paths, STATE])
        tools.restore_displaced(host, discard=vendor_too)
    return removed


def remove_driver(host: Host, *, kill: bool, check_mode: bool) -> bool:
    """Unload the driver, and let nothing load it at boot. Builds, tools and the record of the last flash stay."""
    driver = read_driver(host)
    if check_mode:
        return driver.is_managed or bool(driver.failed_version)
    if not driver.is_managed:
        host.remove(FAILURE.path)
        return bool(driver.failed_version)
    with host.device_lock(_LOCK_SECONDS):
        if kmd.loaded_version(host):
            require_idle(host, kill=kill)
            kmd_swap.unload(host)
        _remove(host, [*_boot_paths(host), kmd.OPTIONS_FILE, SWAP.path, INSTALLED.path, FAILURE.path])
    return True


def hand_back(host: Host, *, check_mode: bool) -> bool:
    """Give the driver back to DKMS. The loaded module stays until the next reboot."""
    if not dkms.was_retired(host):
        if dkms.signals(host):
            return False
        raise HostError("this host was not moved from DKMS by ttfleet, so there is nothing to go back to")
    if not check_mode:
        with host.device_lock(_LOCK_SECONDS):
            dkms.reinstate(host)
            _remove(host, [*_boot_paths(host), dkms.BACKUP, INSTALLED.path, FAILURE.path])
    return True


def _remove(host: Host, paths: list[str]) -> None:
    for path in paths:
        host.remove(path)
    touched = {path.split("/")[3] for path in paths if path.startswith("/lib/modules/")}
    for kernel in sorted(touched & {host.kernel, *kmd.installed_kernels(host)}):
        kmd_boot.reindex(host, kernel)
    family, caches = platforms.family(host), [f"{kmd.CACHE}/{name}" for name in host.entries(kmd.CACHE)]
    for folder in (*caches, kmd.CACHE, *_PARENTS):
        if host.is_dir(folder) and not host.entries(folder) and not (family and host.run(*family.owner, folder).ok):
            host.path(folder).rmdir()


def _is_ours(host: Host, version: str) -> bool:
    module = kmd.describe(host, kmd.own_copy(host.kernel))
    is_built = host.is_file(kmd.build_record(host.kernel, version).path)
    return is_built or (module is not None and module.version == version)


def _own_cache(host: Host) -> list[str]:
    """The paths in the build cache that are ttfleet's. The vendor's operator keeps its builds in the same place."""
    entries = [
        (kernel, version) for kernel in host.entries(kmd.CACHE) for version in host.entries(f"{kmd.CACHE}/{kernel}")
    ]
    builds = [kmd.cache_folder(*entry) for entry in entries if host.is_file(kmd.build_record(*entry).path)]
    return [*builds, *(f"{kmd.CACHE}/{name}" for name in ("sources", "build", "build.lock"))]


def _boot_paths(host: Host) -> list[str]:
    hooks = [hook for family in platforms.FAMILIES for hook in family.kernel_hooks]
    copies = [f"/lib/modules/{kernel}/{kmd.FOLDER}" for kernel in host.entries("/lib/modules")]
    return [path for path in (*hooks, *copies, *kmd_boot.BOOT_FILES) if host.exists(path)]


def _paths(host: Host, vendor_too: bool) -> list[str]:
    paths = [
        kmd.OPTIONS_FILE,
        *hugepages.own_files(host),
        telemetry_unit.UNIT_FILE,
        tools.FOLDER,
        *([kmd.CACHE] if vendor_too else _own_cache(host)),
        BUNDLES,
        STATE,
    ]
    if vendor_too or kmd_boot.owns_udev_rules(host):
        paths.append(kmd_boot.UDEV_RULES)
    if vendor_too:
        paths += [path.replace("/dkms.conf", "") for path in dkms.signals(host)]
        paths += [*dkms.copies(host), f"/etc/modules-load.d/{kmd.MODULE}.conf", "/opt/tt", f"{tools.BIN}/tt-smi"]
    found = [*_boot_paths(host), *tools.links(host), *(path for path in paths if host.exists(path))]
    return list(dict.fromkeys(found))
