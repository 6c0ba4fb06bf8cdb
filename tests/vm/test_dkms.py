"""Moving from the real DKMS, and back."""

import pytest
from support.builders import manifest

TRACES = "ls -d /var/lib/dkms/tenstorrent /usr/src/tenstorrent-* 2>/dev/null || true; find /lib/modules/ -name 'tenstorrent.ko*'"


def register(guest, version, verb):
    guest.sh(f"cp -r /opt/sources/tenstorrent-{version} /usr/src; dkms {verb} tenstorrent/{version}")


def test_a_package_is_taken_over_and_our_copy_boots(guest, control):
    guest.sh("dpkg -i /opt/repository/tenstorrent-dkms*.deb")
    policy = manifest("driver", version="2.7.0", takeOver=True)

    assert control.plan(policy)["guest"]["steps"] == [
        "driver 2.8.0 -> 2.7.0 (downgrade)",
        "take over from DKMS (removes package tenstorrent-dkms 2.8.0)",
    ]
    control.rollout(policy)

    assert guest.sh(TRACES) == f"/lib/modules/{guest.kernel}/ttfleet/tenstorrent.ko"
    assert guest.run("dpkg -s tenstorrent-dkms").returncode == 1
    guest.install_by_hand("2.8.0")  # a rival copy appears later
    guest.power_cycle()
    assert guest.driver == "2.7.0"


@pytest.mark.slow
def test_broken_entries_converge_under_a_workload_and_there_is_a_way_back(guest, control, image):
    guest.add_newer_kernel()
    register(guest, "2.8.0", "install")
    guest.sh(f"dkms install tenstorrent/2.8.0 -k {image.kernels[1]}; modprobe tenstorrent")
    register(guest, "2.7.0", "add")
    register(guest, "2.9.0", "build")
    guest.sh("rm -r /usr/src/tenstorrent-2.9.0")
    other = "/usr/src/tenstorrent-simple-1.0"
    guest.sh(
        f"mkdir {other}; sed s/tenstorrent/tenstorrent-simple/ /opt/sources/tenstorrent-2.7.0/dkms.conf >{other}/dkms.conf"
    )
    guest.sh("dkms add tenstorrent-simple/1.0")
    pid = guest.hold_device()

    control.playbook("migrate_dkms")

    ours = [f"/lib/modules/{kernel}/ttfleet/tenstorrent.ko" for kernel in image.kernels]
    assert sorted(guest.sh(TRACES).split()) == [*ours, other]
    assert guest.sh(f"dkms status; cat /proc/{pid}/comm").splitlines() == ["tenstorrent-simple/1.0: added", "sleep"]
    assert control.playbook("migrate_dkms").changed == 0

    control.playbook("migrate_dkms", migrate_dkms_back=True)

    assert (guest.boots_from, guest.sh("modinfo -F version tenstorrent")) == ("updates/dkms", "2.8.0")
    assert "ttfleet" not in guest.sh(f"{TRACES}; ls /etc/kernel/postinst.d /etc/modules-load.d")


@pytest.mark.slow
def test_a_package_comes_back_and_a_full_clean_removes_it(guest, control):
    guest.sh("apt-get update; apt-get install -y tenstorrent-dkms")
    assert control.playbook("clean").changed == 0
    control.playbook("migrate_dkms")

    control.playbook("migrate_dkms", migrate_dkms_back=True)

    assert "install ok installed" in guest.sh("dpkg -s tenstorrent-dkms")
    assert guest.boots_from == "updates/dkms"
    control.playbook("clean", clean_vendor_too=True)
    assert (guest.run(TRACES).stdout, guest.driver, guest.run("dpkg -s tenstorrent-dkms").returncode) == ("", "", 1)
