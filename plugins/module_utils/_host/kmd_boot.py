"""Making a driver the one that loads at boot, with no network, whatever other copies are on disk."""

from __future__ import annotations

import os
import shlex
from collections import Counter

from .._errors import HostError
from .._files import write_atomically
from . import certificates, dkms, kmd, kmd_origin, platforms, space
from .system import STATE, Host

UDEV_RULES = "/etc/udev/rules.d/50-tenstorrent.rules"
UDEV_MARK = b"# Installed by ttfleet.\n"
# Without the override, which copy wins depends on its folder and on the order of a scan.
BOOT_FILES = {
    "/etc/depmod.d/ttfleet.conf": f"override {kmd.MODULE} * {kmd.FOLDER}\n",
    "/etc/modules-load.d/ttfleet.conf": f"{kmd.MODULE}\n",
}
_INITRAMFS_SECONDS = 900
_HOOK = """\
#!/bin/sh
# Installed by ttfleet: builds the Tenstorrent driver for a new kernel. It never fails the kernel's installation.
source={source} key={key} certificate={certificate} log={log}
[ "$1" = add ] && shift
tree=/lib/modules/$1
[ -f "$tree/build/Makefile" ] || exit 0
cc=$(command -v "$(grep ^CONFIG_CC_VERSION_TEXT= "$tree/build/.config" | cut -d '"' -f 2 | cut -d ' ' -f 1)")
work=$(mktemp -d) || exit 0
(
    tar -xzf "$source" -C "$work" && cd "$work" && {{ [ -f Makefile ] || cd ./*/; }} &&
    make KDIR="$tree/build" ${{cc:+"CC=$cc"}} modules &&
    {{ [ -z "$key" ] || "$tree/build/scripts/sign-file" sha256 "$key" "$certificate" tenstorrent.ko; }} &&
    install -D -m 644 tenstorrent.ko "$tree/ttfleet/.new" && mv "$tree/ttfleet/.new" "$tree/ttfleet/tenstorrent.ko" &&
    depmod -a "$1"
) >"$log" 2>&1 || echo "ttfleet: kernel $1 has no Tenstorrent driver; see $log" >&2
rm -rf "$work"
"""


def room(host: Host, version: str) -> dict[str, int]:
    """What an installation writes, for `space.require`. depmod and the initramfs tools write beside the old files."""
    family = platforms.family(host)
    settings = (UDEV_RULES, kmd.OPTIONS_FILE, *BOOT_FILES, *(family.kernel_hooks if family else ()))
    needs = Counter({os.path.dirname(name): space.FOR_SETTINGS for name in settings})
    for kernel in {host.kernel, *kmd.installed_kernels(host)}:
        tree, module = f"/lib/modules/{kernel}", kmd.cached_module(kernel, version)
        if kernel == host.kernel or host.is_file(module):
            indexes = (f"{tree}/{name}" for name in host.entries(tree) if name.startswith("modules."))
            needs[tree] += sum(space.size_of(host, name) for name in (module, *indexes))
            if image := _initramfs_with_copy(host, kernel):  # one at a time
                folder = os.path.dirname(image)
                needs[folder] = max(needs[folder], space.size_of(host, image))
    return needs


def owns_udev_rules(host: Host) -> bool:
    """Whether they are ttfleet's, or the unchanged copy of a DKMS driver that it has taken over."""
    rules = host.read(UDEV_RULES)
    return rules is not None and (rules.startswith(UDEV_MARK.decode().strip()) or rules in dkms.retired_rules(host))


def install_udev_rules(host: Host, version: str) -> None:
    """Install the build's udev rules, unless someone else's are there."""
    shipped = host.path(f"{kmd.cache_folder(host.kernel, version)}/{kmd.SHIPPED_RULES}")
    ours = not host.exists(UDEV_RULES) or owns_udev_rules(host)
    if shipped.is_file() and ours and host.write(UDEV_RULES, UDEV_MARK + shipped.read_bytes()):
        host.run("udevadm", "control", "--reload")
        host.run("udevadm", "trigger", f"--subsystem-match={kmd.MODULE}")


def install(host: Host, wanted: kmd.Wanted) -> None:
    """Make the wanted version the one that boots, with each kernel that it is built for."""
    if wanted.parameters:
        host.write(kmd.OPTIONS_FILE, f"options {kmd.MODULE} {' '.join(wanted.parameters)}\n".encode())
    elif wanted.parameters is not None:
        host.remove(kmd.OPTIONS_FILE)
    kmd_origin.note(host, hook=kmd_origin.of_cached(host, host.kernel, wanted.version))
    _install_hook(host, wanted.version)
    kernels = kmd.installed_kernels(host)
    for kernel in (name for name in host.entries("/lib/modules") if name != host.kernel):
        if kernel not in kernels:  # so that the folder of a removed kernel can go
            host.remove(f"/lib/modules/{kernel}/{kmd.FOLDER}")
        elif host.is_file(kmd.cached_module(kernel, wanted.version)):
            install_file(host, kernel, kmd.cached_module(kernel, wanted.version), wanted.version)
    install_file(host, host.kernel, kmd.cached_module(host.kernel, wanted.version), wanted.version)
    kmd_origin.note(host)  # the cache may be emptied at any time
    host.remove(kmd.displaced_module(host.kernel, wanted.version))


def install_file(host: Host, kernel: str, module: str, version: str) -> None:
    host.write(kmd.own_copy(kernel), host.path(module).read_bytes())
    for name, text in BOOT_FILES.items():
        host.write(name, text.encode())
    reindex(host, kernel)
    winner = kmd.describe(host, kernel=kernel)
    if not winner or winner.version != version:
        loads = winner.path if winner else "no driver"
        raise HostError(f"tt-kmd {version} is installed, but kernel {kernel} would load {loads}", changed=True)


def reindex(host: Host, kernel: str) -> None:
    """Update the module index after a copy came or went, and any initramfs with a copy, which would load first."""
    host.check("depmod", "-a", kernel)
    family = platforms.family(host)
    if family and _initramfs_with_copy(host, kernel):
        host.check(*(word.format(kernel=kernel) for word in family.rebuild_initramfs), timeout=_INITRAMFS_SECONDS)
    host.run("sync", "--file-system", f"/lib/modules/{kernel}")


def _initramfs_with_copy(host: Host, kernel: str) -> str:
    family = platforms.family(host)
    if not family or not host.is_file(image := family.initramfs.format(kernel=kernel)):
        return ""
    return image if f"/{kmd.MODULE}.ko" in host.run(family.list_initramfs, image).output else ""


def _install_hook(host: Host, version: str) -> None:
    build, family = kmd.build_record(host.kernel, version).load(host), platforms.family(host)
    settings = {
        "source": kmd.custom_source(build.source) if build and build.custom else kmd.cached_source(version),
        "key": build.key if build else "",
        "certificate": certificates.ON_HOST,
        "log": f"{STATE}/kernel-hook.log",
    }
    script = _HOOK.format(**{name: shlex.quote(value) for name, value in settings.items()})
    for path in map(host.path, family.kernel_hooks if family else ()):
        if build and build.certificate and not build.key:
            path.unlink(missing_ok=True)  # the key is not on the host, so the next run must build
        else:
            write_atomically(path, script.encode(), mode=0o755)
