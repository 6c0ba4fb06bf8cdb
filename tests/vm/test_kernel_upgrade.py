"""Debian's own kernel package, with its hooks and its initramfs."""

import subprocess

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab._guest import debian, emulator
from support.builders import manifest
from support.lab import eventually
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


def boot_from_disk(guest, kernel, folder):
    """As a boot loader would, once the guest has gone down."""
    debian.run(*debian.qemu("qemu-img"), "convert", "-O", "raw", guest.lab.guest / "disk.qcow2", folder / "disk")
    for name in ("vmlinuz", "initrd.img"):
        debian.run("debugfs", "-R", f"dump /boot/{name}-{kernel} {folder / name}", folder / "disk")
    (folder / "disk").unlink()
    guest.loader = emulator.direct_boot(folder / "vmlinuz", folder / "initrd.img")
    guest.boot()


@pytest.fixture
def newer(guest, image, tmp_path):
    """A kernel that apt can install, with its headers in place."""
    newer, packages = image.kernels[1], tmp_path / "packages"
    packages.mkdir()
    download(image, f"linux-image-{newer}", packages)
    subprocess.run(
        [*guest.ssh, "tar -C /opt/repository -x"], input=debian.run("tar", "-C", packages, "-c", "."), check=True
    )
    guest.sh(f"mkdir /lib/modules/{newer}; cp -a /opt/newer-kernel/build /lib/modules/{newer}")  # its headers
    guest.sh("cd /opt/repository; dpkg-scanpackages . >Packages; apt-get update")
    for name, lines in INITRAMFS.items():
        guest.sh(f"mkdir -p /etc/initramfs-tools/conf.d; printf '%s\\n' {lines} >/etc/initramfs-tools/{name}")
    return newer


def test_one_turn_brings_a_driver_and_a_kernel_that_boots_with_it(guest, control, newer, tmp_path):
    guest.install_by_hand("2.7.0")
    guest.loader += ["-no-reboot"]
    guest.power_cycle()
    command = ["apt-get", "install", "--yes", f"linux-image-{newer}"]
    policies = manifest("driver", version=COMPILED), manifest("maintenance", command=command, reboot="IfRequired")

    run = control.start_rollout(*policies)
    eventually(lambda: guest.is_down or run.process.poll() is not None, "the reboot", seconds=PATIENCE, pause=1)
    assert guest.is_down, run.output
    boot_from_disk(guest, newer, tmp_path)

    assert run.wait().row("guest").endswith("Done Ready, Maintained")
    assert (guest.sh("uname -r"), guest.driver, guest.firmware) == (newer, COMPILED, ["19.6.0.0"] * 2)
    assert control.rollout(*policies).changed == 0


def test_the_next_kernel_boots_with_the_driver_and_its_initramfs_follows_a_swap(guest, control, newer, tmp_path):
    control.rollout(manifest("driver", version=COMPILED))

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
