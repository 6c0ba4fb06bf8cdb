"""The guest's image for the tests: with stand-ins for the vendor's driver, its package and tt-flash."""

import shutil
import zipfile
from pathlib import Path

from ansible_collections.ttfleet.tenstorrent.apps.lab import _mirror
from ansible_collections.ttfleet.tenstorrent.apps.lab._guest.debian import run
from ansible_collections.ttfleet.tenstorrent.apps.lab._guest.image import Image

SOURCES = Path(__file__).parents[1] / "vm/guest"
# Compiling takes most of a minute under emulation, so these sources carry their modules and only copy them.
PREBUILT = {"2.7.0": "", "2.8.0": "", "2.9.0": "-DINIT_FAILS", "2.9.1": "-DMOST_DEVICES=1"}
COMPILED = "2.10.0"
TT_FLASH = "4.1.0"
RULES = 'SUBSYSTEM=="tenstorrent", MODE="0666"\n'
COPY = "modules:\n\tcp prebuilt/$(notdir $(patsubst %/build,%,$(KDIR))) tenstorrent.ko\n"


def kbuild(name, version="", flags=""):
    return (
        f"obj-m += {name}.o\nccflags-y += -DVERSION='\"{version}\"' {flags}\n"
        "modules:\n\t$(MAKE) -C $(KDIR) M=$(CURDIR) modules\n"
    )


def dkms_conf(version):
    return (
        f'PACKAGE_NAME="tenstorrent"\nPACKAGE_VERSION="{version}"\nBUILT_MODULE_NAME="tenstorrent"\n'
        'DEST_MODULE_LOCATION="/kernel/extra"\nAUTOINSTALL="yes"\nCLEAN="true"\n'
        'MAKE="make KDIR=/lib/modules/$kernelver/build"\n'
    )


class StandIns(Image):
    name = "test-image"
    cpus = 1  # on a busy machine, two would spend their time waiting for each other
    recipe = (*Image.recipe, *sorted(SOURCES.iterdir()), Path(__file__), Path(_mirror.__file__))

    @property
    def mirror(self):
        return self.folder / "mirror"

    def furnish(self, root):
        self.root = root
        self.mirror.mkdir()
        self._make_sources()
        self._make_packages()

    def _compile(self, kernel, *settings):
        work = self.root / "build"
        work.mkdir()
        shutil.copy(SOURCES / "tenstorrent.c", work)
        (work / "Makefile").write_text(kbuild("tenstorrent", *settings))
        run("chroot", self.root, "make", "-C", "/build", f"KDIR=/lib/modules/{kernel}/build")
        run("chroot", self.root, "strip", "--strip-debug", "/build/tenstorrent.ko")
        module = (work / "tenstorrent.ko").read_bytes()
        shutil.rmtree(work)
        return module

    def _make_sources(self):
        for version in (*PREBUILT, COMPILED):
            files = {"dkms.conf": dkms_conf(version), "udev-50-tenstorrent.rules": RULES, "Makefile": COPY}
            if version == COMPILED:
                files |= {
                    "Makefile": kbuild("tenstorrent", version),
                    "tenstorrent.c": (SOURCES / "tenstorrent.c").read_text(),
                }
            tree = self.root / f"opt/sources/tenstorrent-{version}"
            (tree / "prebuilt").mkdir(parents=True)
            for name, text in files.items():
                (tree / name).write_text(text)
            for kernel in self.kernels if version in PREBUILT else ():
                (tree / "prebuilt" / kernel).write_bytes(self._compile(kernel, version, PREBUILT[version]))
            run("tar", "-czf", self.mirror / f"ttkmd-{version}.tar.gz", "-C", tree.parent, tree.name)
        (self.mirror / "fw_pack-19.8.0.fwbundle").write_bytes(_mirror.firmware_bundle("19.8.0"))

    def _make_packages(self):
        """tenstorrent-dkms 2.8.0 as the vendor packs it, and a wheel with our tt-flash."""
        tree, entry = self.root / "build", "tenstorrent/2.8.0"
        shutil.copytree(self.root / "opt/sources/tenstorrent-2.8.0", tree / "usr/src/tenstorrent-2.8.0")
        control = {
            "control": "Package: tenstorrent-dkms\nVersion: 2.8.0\nArchitecture: all\nMaintainer: none\nDescription: none\n",
            "postinst": f"#!/bin/sh\ndkms install {entry} && modprobe tenstorrent\n",
            "prerm": f"#!/bin/sh\ndkms remove {entry} --all || true\n",
        }
        (tree / "DEBIAN").mkdir()
        for name, text in control.items():
            (tree / "DEBIAN" / name).write_text(text)
            (tree / "DEBIAN" / name).chmod(0o755)
        scan = "dpkg-deb --build /build . && dpkg-scanpackages . >Packages"
        run("chroot", self.root, "sh", "-c", f"cd /opt/repository && {scan}")
        shutil.rmtree(tree)

        shutil.copy(SOURCES / "tt-flash", self.root / "opt/sources")
        with zipfile.ZipFile(self.root / f"opt/repository/tt_flash-{TT_FLASH}-py3-none-any.whl", "w") as wheel:
            wheel.write(SOURCES / "tt-flash", f"tt_flash-{TT_FLASH}.data/scripts/tt-flash")
            metadata = {
                "METADATA": f"Metadata-Version: 2.1\nName: tt-flash\nVersion: {TT_FLASH}\n",
                "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                "RECORD": "",
            }
            for name, text in metadata.items():
                wheel.writestr(f"tt_flash-{TT_FLASH}.dist-info/{name}", text)
