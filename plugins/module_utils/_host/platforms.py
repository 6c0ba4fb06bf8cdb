"""What differs between Linux distributions, as data, and installing their packages."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from .._errors import HostError
from .system import Host

_INSTALL_SECONDS = 1800
_IMAGE_BASED = {"talos": "Talos", "flatcar": "Flatcar", "bottlerocket": "Bottlerocket", "nixos": "NixOS"}


@dataclass(frozen=True)
class Family:
    """A family of distributions. In its texts, {kernel} is a release, and {compiler} and {major} make up gcc-13."""

    ids: tuple[str, ...]
    install: tuple[str, ...]
    refresh: tuple[str, ...]
    owner: tuple[str, ...]
    """Prints the name of the package that owns a file, up to a colon."""
    version: tuple[str, ...]
    remove: tuple[str, ...]
    """Removes one package and nothing else."""
    rehearse: str
    """The option that makes `remove` only check."""
    dependencies: tuple[str, ...]
    """Prints, a name on each line, at least the packages that were installed only for another's sake."""
    keep: tuple[tuple[str, ...], ...]
    """Marks packages as wanted for their own sake. The first command that works counts."""
    header_followers: str
    """A pattern for the packages that bring each new kernel's headers."""
    pin: str
    headers: str
    compiler: str
    build_tools: tuple[str, ...]
    python: tuple[str, ...]
    """Packages for virtual environments; the first that gives a new enough Python is used."""
    initramfs: str
    list_initramfs: str
    rebuild_initramfs: tuple[str, ...]
    kernel_hooks: tuple[str, ...]


FAMILIES = (
    Family(
        ids=("debian", "ubuntu"),
        install=("apt-get", "--yes", "--no-install-recommends", "--option=DPkg::Lock::Timeout=300", "install"),
        refresh=("apt-get", "update"),
        owner=("dpkg-query", "--search"),
        version=("dpkg-query", "--show", "--showformat=${Version}"),
        remove=("dpkg", "--purge"),
        rehearse="--no-act",
        dependencies=("apt-mark", "showauto"),
        keep=(("apt-mark", "manual"),),
        header_followers=r"(linux|pve|proxmox(-default)?)-headers(-[a-z].*|-686.*)?",
        pin="=",
        headers="linux-headers-{kernel}",
        compiler="{compiler}-{major}",
        build_tools=("make", "gcc", "kmod"),
        python=("python3-venv",),
        initramfs="/boot/initrd.img-{kernel}",
        list_initramfs="lsinitramfs",
        rebuild_initramfs=("update-initramfs", "-u", "-k", "{kernel}"),
        kernel_hooks=("/etc/kernel/postinst.d/ttfleet", "/etc/kernel/header_postinst.d/ttfleet"),
    ),
    Family(
        ids=("rhel", "fedora", "centos"),
        install=("dnf", "--assumeyes", "install"),
        refresh=("dnf", "makecache"),
        owner=("rpm", "--query", "--queryformat=%{NAME}:", "--file"),
        version=("rpm", "--query", "--queryformat=%{VERSION}-%{RELEASE}"),
        remove=("rpm", "--erase"),
        rehearse="--test",
        dependencies=("rpm", "--query", "--all", "--queryformat=%{NAME}\\n"),
        keep=(("dnf", "--assumeyes", "mark", "install"), ("dnf", "--assumeyes", "mark", "user")),  # dnf 4, and 5
        header_followers=r"kernel(-\w+)?-devel(-matched)?",
        pin="-",
        headers="kernel-devel-{kernel}",
        compiler="{compiler}",
        build_tools=("make", "gcc", "kmod", "elfutils-libelf-devel"),
        python=("python3.12", "python3.11"),
        initramfs="/boot/initramfs-{kernel}.img",
        list_initramfs="lsinitrd",
        rebuild_initramfs=("dracut", "--force", "--kver", "{kernel}"),
        kernel_hooks=("/etc/kernel/install.d/40-ttfleet.install",),
    ),
)


def family(host: Host) -> Family | None:
    release = _os_release(host)
    ids = {release.get("ID"), *release.get("ID_LIKE", "").split()}
    return next((one for one in FAMILIES if ids.intersection(one.ids)), None)


def why_unsupported(host: Host) -> str:
    """Why no module can be built and installed here; empty if one can."""
    name = _IMAGE_BASED.get(_os_release(host).get("ID", ""))
    tree = f"/lib/modules/{host.kernel}"
    if name:
        return f"{name} takes kernel modules only from its own image; add the driver there"
    if not host.is_dir(tree):
        return f"{tree} is missing; if the kernel was upgraded, reboot first"
    if os.statvfs(host.path(tree)).f_flag & os.ST_RDONLY:
        return f"{tree} is read-only, as on an image-based system; add the driver to the image"
    return ""


def install(host: Host, packages: Sequence[str]) -> None:
    known = family(host)
    if known is None:
        raise HostError(f"this distribution's packages are unknown to ttfleet; install {', '.join(packages)} by hand")
    if not host.run(*known.install, *packages, timeout=_INSTALL_SECONDS).ok:
        host.run(*known.refresh, timeout=_INSTALL_SECONDS)  # a fresh or stale index is the usual cause
        host.check(*known.install, *packages, timeout=_INSTALL_SECONDS)


def keep_build_packages(host: Host, known: Family) -> None:
    """Keep the build tools and headers from an autoremove, which would leave later kernels without a driver.

    Call it before the package that pulled them in is removed.
    """
    listed = host.run(*known.dependencies)
    names = set(listed.output.split() if listed.ok else ())
    needed = sorted(name for name in names if name in known.build_tools or re.fullmatch(known.header_followers, name))
    if needed and not any(host.run(*command, *needed).ok for command in known.keep[:-1]):
        host.check(*known.keep[-1], *needed)


def _os_release(host: Host) -> dict[str, str]:
    lines = (host.read("/etc/os-release") or host.read("/usr/lib/os-release") or "").splitlines()
    return {key: value.strip("\"'") for key, _, value in (line.partition("=") for line in lines)}
