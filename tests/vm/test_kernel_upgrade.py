"""Debian's own kernel package, with its hooks and its initramfs."""

import subprocess

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab._guest import debian, emulator
from support.builders import manifest
from support.vm_image import COMPILED

pytestmark = pytest.mark.slow
PATIENCE = 3600


def download(image, package, folder):
    """With all that it needs beyond what every Debian has."""
    keep = f'--extract-hook=cp "$1"/var/cache/apt/archives/*.deb {folder}'
    options = ("--variant=extract", "--mode=root", f"--include={package}", "--skip=essential/unlink", keep)
    debian.run("mmdebstrap", *options, debian.RELEASES[image.release][0], "/dev/null")


def test_the_next_kernel_boots_with_the_driver_and_no_run_in_between(guest, control, image, tmp_path):
    newer, packages = image.kernels[1], tmp_path / "packages"
    packages.mkdir()
    download(image, f"linux-image-{newer}", packages)
    subprocess.run(
        [*guest.ssh, "tar -C /opt/repository -x"], input=debian.run("tar", "-C", packages, "-c", "."), check=True
    )
    control.rollout(manifest("driver", version=COMPILED))
    guest.sh(f"mkdir /lib/modules/{newer}; cp -a /opt/newer-kernel/build /lib/modules/{newer}")  # its headers
    guest.sh("cd /opt/repository; dpkg-scanpackages . >Packages; apt-get update")

    installed = guest.run(f"DEBIAN_FRONTEND=noninteractive apt-get install -y linux-image-{newer}", timeout=PATIENCE)

    assert (installed.returncode, "ttfleet:" in installed.stderr) == (0, False), installed.stdout + installed.stderr
    for name in ("vmlinuz", "initrd.img"):
        (tmp_path / name).write_bytes(debian.run(*guest.ssh, f"cat /boot/{name}-{newer}"))
    guest.loader = emulator.direct_boot(tmp_path / "vmlinuz", tmp_path / "initrd.img")
    guest.power_cycle()
    assert (guest.sh("uname -r"), guest.driver, guest.firmware) == (newer, COMPILED, ["19.6.0.0"] * 2)
    assert control.rollout(manifest("driver", version=COMPILED)).changed == 0
