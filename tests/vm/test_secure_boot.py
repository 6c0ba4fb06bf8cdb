"""UEFI Secure Boot, by Debian's own chain: Microsoft's keys, shim, GRUB, the signed kernel, and a machine owner's key."""

import shutil
import sys
from pathlib import Path

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab._guest import debian, emulator
from support.builders import manifest

pytestmark = pytest.mark.slow
OWNER = "11111111-2222-3333-4444-555555555555"


@pytest.fixture
def cards():
    """The firmware leaves room for one."""
    return 1


def make_key(control, name):
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.crt"
    control.start("openssl", *request.split()).wait()
    return {"ttfleet_signing_key": f"{name}.key", "ttfleet_signing_cert": f"{name}.crt"}


def boot_securely(guest, certificate):
    """The certificate is enrolled as the MOK manager would leave it."""
    files = debian.unpacked(
        f"uefi-{guest.image.release}", guest.image.release, "ovmf,shim-signed,grub-efi-amd64-signed"
    )
    partition, variables = guest.lab.guest / "esp", guest.lab.guest / "variables.fd"
    (partition / "EFI/BOOT").mkdir(parents=True)
    (partition / "EFI/debian").mkdir()
    shutil.copy(files / "usr/lib/shim/shimx64.efi.signed", partition / "EFI/BOOT/BOOTX64.EFI")
    shutil.copy(files / "usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed", partition / "EFI/BOOT/grubx64.efi")
    for name in ("vmlinuz", "initrd"):
        shutil.copy(guest.image.folder / f"{name}-{guest.kernel}", partition / name)
    (partition / "EFI/debian/grub.cfg").write_text(
        f"linux /vmlinuz {emulator.KERNEL_ARGUMENTS}\ninitrd /initrd\nboot\n"
    )
    enrol = ("--input", files / "usr/share/OVMF/OVMF_VARS_4M.ms.fd", "--add-mok", OWNER, certificate)
    debian.run(Path(sys.executable).with_name("virt-fw-vars"), *enrol, "--output", variables)
    guest.loader = [
        *("-machine", "q35,smm=on", "-global", "driver=cfi.pflash01,property=secure,value=on"),
        *("-drive", f"if=pflash,format=raw,readonly=on,file={files}/usr/share/OVMF/OVMF_CODE_4M.secboot.fd"),
        *("-drive", f"if=pflash,format=raw,file={variables}"),
        *("-drive", f"if=none,id=esp,format=raw,readonly=on,file=fat:{partition}"),
        *("-device", "virtio-blk-pci,drive=esp,addr=6,bootindex=0"),
    ]
    guest.power_cycle()


def test_only_an_enrolled_key_gives_a_driver_and_it_boots(guest, control):
    enrolled, stranger = make_key(control, "enrolled"), make_key(control, "stranger")
    boot_securely(guest, control.folder / "enrolled.crt")
    assert "Secure boot enabled" in guest.sh("dmesg")
    assert "there is no key" in control.rollout(manifest("driver", version="2.7.0"), ok=False).row("guest")

    control.rollout(manifest("driver", version="2.7.0"), **enrolled)
    assert guest.driver == "2.7.0"

    assert "not enrolled" in control.rollout(manifest("driver", version="2.8.0"), ok=False, **stranger).row("guest")
    assert guest.driver == "2.7.0"

    control.rollout(manifest("driver", version="2.8.0"), **enrolled)
    guest.power_cycle()
    assert (guest.driver, guest.sh("modinfo -F signer tenstorrent"), guest.firmware) == (
        "2.8.0",
        "enrolled",
        ["19.6.0.0"],
    )
