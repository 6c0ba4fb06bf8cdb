"""What the guest takes from Debian: its root, and the QEMU that runs it. Both are kept in the user's cache."""

from __future__ import annotations

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ....plugins.module_utils._errors import FleetError
from ....plugins.module_utils._files import locked
from .._layout import cache_folder, progress

RELEASES = {"12": ("bookworm", "6.1"), "13": ("trixie", "6.12")}  # the suite, and its series of kernels
_PACKAGES = (
    *("dkms", "gcc", "make", "python3", "python3-venv", "openssh-server", "openssl", "sudo", "systemd", "systemd-sysv"),
    *("udev", "kmod", "dbus", "procps", "pciutils", "libatomic1", "busybox-static"),
)
_PROGRAMS = {"mmdebstrap": "mmdebstrap", "mke2fs": "e2fsprogs", "ssh-keygen": "openssh-client"}
_BUILD_SECONDS = 3600


def run(*command: object, **options: Any) -> bytes:
    done = subprocess.run(list(map(str, command)), capture_output=True, **options)
    if done.returncode:
        output = (done.stdout + done.stderr).decode(errors="replace").strip()
        raise FleetError(f"{shlex.join(map(str, command))} failed:\n{output[-3000:]}")
    return bytes(done.stdout)


def cached(name: str, recipe: bytes, make: Callable[[Path], None]) -> Path:
    """A folder that `make` fills, once for each recipe. Those of older recipes are deleted."""
    cache = cache_folder().with_name("vm")
    folder = cache / f"{name}.{hashlib.sha256(recipe).hexdigest()[:12]}"
    with locked(cache / f"{name}-lock", timeout=_BUILD_SECONDS):
        if not (folder / ".complete").exists():
            _require_builder()
            progress(f"Building the guest's {name}, once...")
            for stale in cache.glob(f"{name}.*"):
                run("rm", "-rf", "--one-file-system", stale)
            make(folder)
            (folder / ".complete").touch()
    return folder


def root(release: str) -> Path:
    """Debian's root, with the headers of the two kernels named in `kernels`. Each is unpacked in `kernel-NAME`."""
    suite, series = RELEASES[release]
    hook = Path(__file__).with_name("install-kernels.sh")
    options = [
        *("--variant=apt", "--mode=root", "--dpkgopt=force-unsafe-io", f"--include={','.join(_PACKAGES)}"),
        f'--customize-hook=sh {shlex.quote(str(hook))} "$1" {series}',
    ]

    def bootstrap(folder: Path) -> None:
        run("mmdebstrap", *options, suite, folder)

    return cached(f"debian-{release}", " ".join(_PACKAGES).encode() + hook.read_bytes(), bootstrap)


def unpacked(name: str, release: str, packages: str) -> Path:
    """The files of these packages and of those that they need, with nothing installed."""

    def unpack(folder: Path) -> None:
        run("mmdebstrap", "--variant=extract", "--mode=root", f"--include={packages}", RELEASES[release][0], folder)

    return cached(name, packages.encode(), unpack)


def qemu(program: str) -> list[str]:
    """The command for a program of Debian 12's QEMU. Without KVM, later ones crash on a card in another process."""
    folder = unpacked("qemu", "12", "qemu-system-x86,qemu-utils")
    libraries = [folder / f"{prefix}lib/x86_64-linux-gnu" for prefix in ("", "usr/")]
    command = [
        *("env", f"QEMU_MODULE_DIR={libraries[1]}/qemu", libraries[0] / "ld-linux-x86-64.so.2"),
        *("--library-path", os.pathsep.join(map(str, libraries)), folder / "usr/bin" / program),
    ]
    firmware = ["-L", folder / "usr/share/seabios", "-L", folder / "usr/share/qemu"]
    return list(map(str, command + firmware if program.startswith("qemu-system") else command))


def _require_builder() -> None:
    if platform.machine() != "x86_64" or os.geteuid():
        raise FleetError("building the guest needs root on an x86-64 Linux")
    if missing := [package for program, package in _PROGRAMS.items() if not shutil.which(program)]:
        raise FleetError(f"building the guest needs more packages: apt-get install {' '.join(missing)}")
