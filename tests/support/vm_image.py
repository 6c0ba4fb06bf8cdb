"""Builds the guest once: Debian with its own kernel, headers, DKMS, udev and sshd, booted and saved.

It needs root, for mmdebstrap and chroot. The result is kept in the user's cache, keyed by all that goes into it.
"""

import hashlib
import shutil
import subprocess
import zipfile
from pathlib import Path

from ansible_collections.ttfleet.tenstorrent.apps.lab import _mirror
from ansible_collections.ttfleet.tenstorrent.apps.lab._layout import cache_folder
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._files import locked

SOURCES = Path(__file__).parents[1] / "vm/guest"
PACKAGES = "dkms,gcc,make,python3,python3-venv,openssh-server,openssl,sudo,systemd,systemd-sysv,udev,kmod,dbus,procps"
BOOT_MODULES = ("virtio_pci", "virtio_blk", "virtio_net", "crc32c_generic", "ext4")
# Compiling takes most of a minute under emulation, so these sources carry their modules and only copy them.
PREBUILT = {"2.7.0": "", "2.8.0": "", "2.9.0": "-DINIT_FAILS", "2.9.1": "-DMOST_DEVICES=1"}
COMPILED = "2.10.0"
RULES = 'SUBSYSTEM=="tenstorrent", MODE="0666"\n'
COPY = "modules:\n\tcp prebuilt/$(notdir $(patsubst %/build,%,$(KDIR))) tenstorrent.ko\n"
FILES = {
    "etc/hostname": "guest\n",
    "etc/hosts": "127.0.0.1 localhost guest\n",
    "etc/fstab": "/dev/vda / ext4 defaults 0 0\n",
    "etc/apt/sources.list": "deb [trusted=yes] file:/opt/repository ./\n",
    "etc/sudoers.d/admin": "admin ALL=(ALL) NOPASSWD: ALL\n",
    "etc/systemd/network/eth0.network": "[Match]\nName=eth0\n[Network]\nAddress=10.0.2.15/24\n",
}
MASKED = "systemd-networkd-wait-online.service getty.target timers.target e2scrub_reap.service"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, **options)
    assert done.returncode == 0, f"{command}: {(done.stdout + done.stderr).decode(errors='replace')[-3000:]}"
    return done.stdout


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


class Image:
    def __init__(self):
        def digest(*paths):
            return hashlib.sha256(PACKAGES.encode() + b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]

        self.cache = cache_folder().with_name("vm")
        self.base = self.cache / f"root-{digest(SOURCES / 'install-kernels.sh')}"
        recipe = [*sorted(SOURCES.iterdir()), Path(__file__), Path(__file__).with_name("vm.py")]
        self.folder = self.cache / f"image-{digest(*recipe)}"
        self.mirror, self.key = self.folder / "mirror", self.folder / "key"

    @property
    def kernels(self):
        """The one that the guest boots, and a newer one."""
        return (self.base / "kernels").read_text().split()

    def build(self, boot_and_save):
        with locked(self.cache / "lock", timeout=3600):
            for folder, make in ((self.base, self._bootstrap), (self.folder, lambda: self._assemble(boot_and_save))):
                if not (folder / ".complete").exists():
                    for stale in self.cache.glob(folder.name.partition("-")[0] + "-*"):
                        run("rm", "-rf", "--one-file-system", stale)
                    make()
                    (folder / ".complete").touch()

    def _bootstrap(self):
        hook = SOURCES / "install-kernels.sh"
        options = ["--variant=apt", "--mode=root", f"--include={PACKAGES}", f"--customize-hook={hook}"]
        run("mmdebstrap", *options, "--dpkgopt=force-unsafe-io", "bookworm", self.base)

    def _assemble(self, boot_and_save):
        self.mirror.mkdir(parents=True)
        self.root = self.folder / "root"
        run("cp", "-a", self.base, self.root)
        for kernel in self.kernels:
            self._install_kernel(kernel)
        self._make_sources()
        self._make_packages()
        self._configure()
        run("mke2fs", "-q", "-t", "ext4", "-d", self.root, self.folder / "base.raw", "4G")
        shutil.rmtree(self.root)
        run(
            "qemu-img", "create", "-f", "qcow2", "-b", self.folder / "base.raw", "-F", "raw", self.folder / "disk.qcow2"
        )
        boot_and_save(self)

    def _compile(self, kernel, name, *settings):
        work = self.root / "build"
        work.mkdir()
        shutil.copy(SOURCES / f"{name}.c", work)
        (work / "Makefile").write_text(kbuild(name, *settings))
        run("chroot", self.root, "make", "-C", "/build", f"KDIR=/lib/modules/{kernel}/build")
        run("chroot", self.root, "strip", "--strip-debug", f"/build/{name}.ko")
        module = (work / f"{name}.ko").read_bytes()
        shutil.rmtree(work)
        return module

    def _install_kernel(self, kernel):
        """Its modules go in a small initramfs. With them on the disk, each depmod would take half a minute."""
        unpacked, initramfs = self.root / f"kernel-{kernel}", self.folder / "initramfs"
        shutil.copy(unpacked / f"boot/vmlinuz-{kernel}", self.folder)
        for index in (unpacked / f"lib/modules/{kernel}").glob("modules.*"):
            shutil.copy(index, self.root / f"usr/lib/modules/{kernel}")
        run("chroot", self.root, "depmod", "-b", f"/{unpacked.name}", kernel)
        needed = run("chroot", self.root, "modprobe", "-d", f"/{unpacked.name}", "-S", kernel, "-aD", *BOOT_MODULES)
        paths = dict.fromkeys(line.split()[1] for line in needed.decode().splitlines() if line.startswith("insmod"))
        modules = [(self.root / path[1:]).read_bytes() for path in paths if "crc32c-intel" not in path]
        shutil.rmtree(unpacked)
        run("chroot", self.root, "depmod", kernel)

        for folder in ("dev", "root"):
            (initramfs / folder).mkdir(parents=True)
        for number, module in enumerate([*modules, self._compile(kernel, "cards")]):
            (initramfs / f"{number:02}.ko").write_bytes(module)
        shutil.copy(shutil.which("busybox"), initramfs)
        (initramfs / "init").write_text(
            "#!/busybox sh\nfor module in /*.ko; do /busybox insmod $module; done\n"
            "/busybox mount -t devtmpfs none /dev\n/busybox mount -t ext4 /dev/vda /root\n"
            "exec /busybox switch_root /root /sbin/init\n"
        )
        (initramfs / "init").chmod(0o755)
        names = "\n".join(path.name for path in initramfs.iterdir()).encode()
        (self.folder / f"initrd-{kernel}").write_bytes(
            run("busybox", "cpio", "-oH", "newc", cwd=initramfs, input=names)
        )
        shutil.rmtree(initramfs)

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
                (tree / "prebuilt" / kernel).write_bytes(
                    self._compile(kernel, "tenstorrent", version, PREBUILT[version])
                )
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
        with zipfile.ZipFile(self.root / "opt/repository/tt_flash-3.10.0-py3-none-any.whl", "w") as wheel:
            wheel.write(SOURCES / "tt-flash", "tt_flash-3.10.0.data/scripts/tt-flash")
            metadata = {
                "METADATA": "Metadata-Version: 2.1\nName: tt-flash\nVersion: 3.10.0\n",
                "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                "RECORD": "",
            }
            for name, text in metadata.items():
                wheel.writestr(f"tt_flash-3.10.0.dist-info/{name}", text)

    def _configure(self):
        for name, text in FILES.items():
            (self.root / name).write_text(text)
        # The newer kernel is not installed until a test moves it in.
        (self.root / f"usr/lib/modules/{self.kernels[1]}").rename(self.root / "opt/newer-kernel")
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key)
        setup = f"useradd -m -p '*' admin && systemctl enable systemd-networkd && systemctl mask {MASKED}"
        run("chroot", self.root, "sh", "-c", setup)
        for home in ("root", "home/admin"):
            (self.root / home / ".ssh").mkdir(exist_ok=True)
            shutil.copy(self.key.with_suffix(".pub"), self.root / home / ".ssh/authorized_keys")
