"""Stand-ins for the vendor's downloads, shaped like the real ones."""

from __future__ import annotations

import gzip
import io
import json
import tarfile
from collections.abc import Mapping
from pathlib import Path

from ...plugins.module_utils._versions import numbers, readback_of
from ...plugins.plugin_utils._rules.components.registry import DRIVER, FIRMWARE
from ._sim.flash_layout import WORMHOLE_VERSION

DRIVERS = ("1.34", "2.1.0", "2.7.0", "2.8.0", "2.9.0", "2.10.0")
FIRMWARES = ("80.17.0.0", "18.12.1", "19.6.0", "19.7.0", "19.8.0", "19.9.0")

_MAKEFILE = """\
obj-m += tenstorrent.o
tenstorrent-y := module.o
KDIR := /lib/modules/$(shell uname -r)/build

modules:
\t$(MAKE) -C $(KDIR) M=$(CURDIR) modules
"""


def fill(folder: Path) -> None:
    folder.mkdir()
    for version in DRIVERS:
        (folder / DRIVER.file_names(version)[0]).write_bytes(driver_source(version))
    for version in FIRMWARES:
        (folder / FIRMWARE.file_names(version)[0]).write_bytes(firmware_bundle(version))


def driver_source(version: str) -> bytes:
    files = {
        "Makefile": _MAKEFILE,
        "module.c": f'#include <linux/module.h>\n\nMODULE_LICENSE("GPL");\nMODULE_VERSION("{version}");\n',
        "dkms.conf": f'PACKAGE_NAME="tenstorrent"\nPACKAGE_VERSION="{version}"\nBUILT_MODULE_NAME="tenstorrent"\n',
        "udev-50-tenstorrent.rules": 'SUBSYSTEM=="tenstorrent", MODE="0666"\n',
    }
    return archive({f"tt-kmd-ttkmd-{version}/{name}": text for name, text in files.items()})


def firmware_bundle(version: str, boards: tuple[str, ...] = ("NEBULA_X1", "NEBULA_X2")) -> bytes:
    parts = numbers(readback_of(version))
    manifest = {
        "version": "2.0.0" if 19 <= parts[0] < 80 else "1.0.0",
        "bundle_version": dict(zip(("fwId", "releaseId", "patch", "debug"), parts, strict=False)),
    }
    files = {"./manifest.json": json.dumps(manifest)}
    for board in boards:
        files[f"./{board}/image.bin"] = f"@{WORMHOLE_VERSION - 32}\n{bytes(range(1, 65)).hex().upper()}\n"
        mask = {"start": WORMHOLE_VERSION, "end": WORMHOLE_VERSION + 4, "tag": "bundle_version"}
        files[f"./{board}/mask.json"] = json.dumps([mask])
    return archive(files)


def archive(files: Mapping[str, str]) -> bytes:
    """The same files always give the same checksum."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    return gzip.compress(buffer.getvalue(), mtime=0)
