"""Debian's own kernel package, with its hooks and its initramfs."""

import subprocess

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab._guest import debian, emulator
from support.builders import manifest
from support.vm_image import COMPILED

pytestmark = pytest.mark.slow
PATIENCE = 3600
# Debian's default copies a thousand modules, which takes over twenty minutes under emulation.
INITRAMFS = {
    "conf.d/small": "MODULES=list COMPRESS=gzip COMPRESSLEVEL=1",
    "modules": "virtio_pci virtio_blk ext4 tenstorrent",
}


def download(image, package, folder):
    """With all that it needs beyond what every Debian has."""
    keep = f'--extract-hook=cp "$1"/var/cache/apt/archives/*.deb {folder}'
    options = ("--variant=extract", "--mode=root", f"--include={package}", "--skip=essential/unlink", keep)
    debian.run("mmdebstrap", *options, debian.RELEASES[image.release][0], "/dev/null")


def boot(guest, kernel, folder):
    """With the kernel and the initramfs that are in the guest's /boot."""
    for name in ("vmlinuz", "initrd.img"):
        (folder / name).write_bytes(debian.run(*guest.ssh, f"cat /boot/{name}-{kernel}"))
    guest.loader = emulator.direct_boot(folder / "vmlinuz", folder / "initrd.img")
    guest.power_cycle()


def test_the_next_kernel_boots_with_the_driver_and_its_initramfs_follows_a_swap(guest, control, image, tmp_path):
    newer, packages = image.kernels[1], tmp_path / "packages"
    packages.mkdir()
    download(image, f"linux-image-{newer}", packages)
    subprocess.run(
        [*guest.ssh, "tar -C /opt/repository -x"], input=debian.run("tar", "-C", packages, "-c", "."), check=True
    )
    control.rollout(manifest("driver", version=COMPILED))
    guest.sh(f"mkdir /lib/modules/{newer}; cp -a /opt/newer-kernel/build /lib/modules/{newer}")  # its headers
    guest.sh("cd /opt/repository; dpkg-scanpackages . >Packages; apt-get update")
    for name, lines in INITRAMFS.items():
        guest.sh(f"mkdir -p /etc/initramfs-tools/conf.d; printf '%s\\n' {lines} >/etc/initramfs-tools/{name}")

    installed = guest.run(f"DEBIAN_FRONTEND=noninteractive apt-get install -y linux-image-{newer}", timeout=PATIENCE)

    assert (installed.returncode, "ttfleet:" in installed.stderr) == (0, False), installed.stdout + installed.stderr
    boot(guest, newer, tmp_path)
    assert (guest.sh("uname -r"), guest.driver, guest.firmware) == (newer, COMPILED, ["19.6.0.0"] * 2)
    assert control.rollout(manifest("driver", version=COMPILED)).changed == 0

    guest.run("update-initramfs -u", timeout=PATIENCE).check_returncode()
    assert "/ttfleet/tenstorrent.ko" in guest.sh(f"lsinitramfs /boot/initrd.img-{newer}")
    control.rollout(manifest("driver", version="2.8.0"))
    boot(guest, newer, tmp_path)
    assert guest.driver == "2.8.0"
