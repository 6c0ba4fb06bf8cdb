"""The guest's disk: Debian with its own kernel, headers, DKMS, udev and sshd, booted once and saved."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path

from . import debian
from .debian import run

USER = "admin"
_BOOT_MODULES = ("virtio_pci", "virtio_blk", "virtio_net", "crc32c_generic", "ext4", "overlay", "veth")
_FILES = {
    "etc/hostname": "guest\n",
    "etc/hosts": "127.0.0.1 localhost guest\n",
    "etc/fstab": "/dev/vda / ext4 defaults 0 0\n",
    "etc/apt/sources.list": "deb [trusted=yes] file:/opt/repository ./\n",
    f"etc/sudoers.d/{USER}": f"{USER} ALL=(ALL) NOPASSWD: ALL\n",
    "etc/systemd/network/eth0.network": "[Match]\nName=eth0\n[Network]\nAddress=10.0.2.15/24\nGateway=10.0.2.2\n",
}
_MASKED = "systemd-networkd-wait-online.service getty.target timers.target e2scrub_reap.service"
_INIT = """\
#!/busybox sh
for module in /*.ko*; do /busybox insmod $module; done
/busybox mount -t devtmpfs none /dev
/busybox mount -t ext4 /dev/vda /root
exec /busybox switch_root /root /sbin/init
"""


class Image:
    """A subclass may put more on the disk, under a name of its own."""

    name = "image"
    cpus = 2
    """Its saved state fits no other number."""
    recipe: tuple[Path, ...] = (Path(__file__), Path(__file__).with_name("emulator.py"))
    """The files that decide what it holds."""

    def __init__(self, release: str, boot_and_save: Callable[[Image], None]) -> None:
        self.release = release
        self._base = debian.root(release)
        self.kernels = (self._base / "kernels").read_text().split()
        """The one that the guest boots, and a newer one that is not installed."""

        def build(folder: Path) -> None:
            self.folder = folder
            self._assemble()
            boot_and_save(self)

        recipe = self._base.name.encode() + b"".join(path.read_bytes() for path in self.recipe)
        self.folder = debian.cached(f"{self.name}-{release}", recipe, build)

    @property
    def key(self) -> Path:
        return self.folder / "key"

    @property
    def disk(self) -> Path:
        """Each guest writes to a copy."""
        return self.folder / "disk.qcow2"

    def furnish(self, root: Path) -> None:
        """For a subclass. Both kernels are installed while this runs."""

    def _assemble(self) -> None:
        self.folder.mkdir(mode=0o700)
        root, raw = self.folder / "root", self.folder / "base.raw"
        run("cp", "-a", self._base, root)
        for kernel in self.kernels:
            self._install_kernel(root, kernel)
        self.furnish(root)
        self._configure(root)
        run("mke2fs", "-q", "-t", "ext4", "-d", root, raw, "8G")
        shutil.rmtree(root)
        run(*debian.qemu("qemu-img"), "create", "-f", "qcow2", "-b", raw, "-F", "raw", self.disk)

    def _install_kernel(self, root: Path, kernel: str) -> None:
        """Its modules go in a small initramfs. With them on the disk, each depmod would take half a minute."""
        unpacked, initramfs = root / f"kernel-{kernel}", self.folder / "initramfs"
        shutil.copy(unpacked / f"boot/vmlinuz-{kernel}", self.folder)
        if not (unpacked / "lib").exists():
            (unpacked / "lib").symlink_to("usr/lib")
        for index in (unpacked / f"lib/modules/{kernel}").glob("modules.*"):
            shutil.copy(index, root / f"usr/lib/modules/{kernel}")
        run("chroot", root, "depmod", "-b", f"/{unpacked.name}", kernel)
        needed = run("chroot", root, "modprobe", "-d", f"/{unpacked.name}", "-S", kernel, "-aD", *_BOOT_MODULES)
        paths = dict.fromkeys(line.split()[1] for line in needed.decode().splitlines() if line.startswith("insmod"))

        for folder in ("dev", "root"):
            (initramfs / folder).mkdir(parents=True)
        for number, path in enumerate(map(Path, paths)):
            shutil.copy(root / path.relative_to("/"), initramfs / f"{number:02}-{path.name}")
        busybox = shutil.copy(root / "usr/bin/busybox", initramfs)
        (initramfs / "init").write_text(_INIT)
        (initramfs / "init").chmod(0o755)
        names = "\n".join(path.name for path in initramfs.iterdir()).encode()
        (self.folder / f"initrd-{kernel}").write_bytes(run(busybox, "cpio", "-oH", "newc", cwd=initramfs, input=names))
        for done in (unpacked, initramfs):
            shutil.rmtree(done)
        run("chroot", root, "depmod", kernel)

    def _configure(self, root: Path) -> None:
        for name, text in _FILES.items():
            (root / name).write_text(text)
        (root / f"usr/lib/modules/{self.kernels[1]}").rename(root / "opt/newer-kernel")
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key)
        setup = f"useradd -m -p '*' {USER} && systemctl enable systemd-networkd && systemctl mask {_MASKED}"
        run("chroot", root, "sh", "-c", setup)
        for home in ("root", f"home/{USER}"):
            (root / home / ".ssh").mkdir(exist_ok=True)
            shutil.copy(self.key.with_suffix(".pub"), root / home / ".ssh/authorized_keys")
