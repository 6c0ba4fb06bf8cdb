"""From a bare system to working devices, and back."""

import json

import pytest
from support import chips
from support.builders import manifest
from support.lab import eventually
from support.vm_image import COMPILED, TT_FLASH

FILES = "find /etc /opt /usr/local /var/cache /var/lib /lib/modules/ | grep -v -e /apt/ -e /dpkg/ -e /var/lib/systemd -e /sudo | sort"
PAGES = "/sys/devices/system/node/node0/hugepages/hugepages-1048576kB/nr_hugepages"


@pytest.mark.slow
def test_a_first_install_with_a_real_build_and_a_clean_that_leaves_no_trace(guest, control):
    before = guest.sh(FILES).splitlines()
    guest.sh(f"dpkg --purge linux-headers-{guest.kernel}")
    policies = manifest("driver", version=COMPILED), manifest("firmware")
    options = {
        "bringup_tt_smi_version": "",
        "bringup_hugepages_per_device": 1,
        "ttfleet_download_env": {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/opt/repository"},
    }
    assert f"install linux-headers-{guest.kernel}" in control.rollout(policies[0], ok=False).row("guest")  # V2

    run = control.playbook("bringup", *policies, **options)

    assert f"none / ? {COMPILED} / 19.8.0.0" in run.row("guest")
    assert guest.sh("tt-flash --version") == TT_FLASH
    assert control.playbook("bringup", *policies, **options).changed == 0
    guest.power_cycle()
    assert guest.sh(f"cat {PAGES}; stat -c %a /dev/tenstorrent/0 /dev/hugepages-1G").split() == ["2", "666", "777"]

    installed = guest.sh(FILES)
    assert "/etc/depmod.d/ttfleet.conf" in control.playbook("clean", args=["--check"]).output
    assert (guest.sh(FILES), guest.driver) == (installed, COMPILED)
    control.playbook("clean")
    assert (guest.driver, sorted(set(guest.sh(FILES).splitlines()) ^ set(before))) == ("", [])


@pytest.mark.slow
def test_a_shutdown_waits_for_the_write(guest, control):
    guest.install_by_hand("2.7.0")
    guest.sh("cp /opt/sources/tt-flash /usr/local/bin; echo 45 >/etc/flash-seconds")
    boot = guest.sh("cat /proc/sys/kernel/random/boot_id")
    run = control.start_rollout(manifest("firmware"))
    guest.wait("grep FLASH /var/lib/ttfleet/flash.log && systemd-inhibit --list | grep ttfleet")
    run.kill()
    assert "DO NOT REBOOT" in guest.sh("cat /etc/motd.d/ttfleet")

    guest.run("systemctl start --no-block reboot.target")  # past logind, which from systemd 257 on refuses root too

    guest.wait(f"! grep {boot} /proc/sys/kernel/random/boot_id")
    assert json.loads(guest.sh("cat /var/lib/ttfleet/flash.json"))["state"] == "verified"
    assert guest.run("ls /var/lib/ttfleet/do-not-reboot /etc/motd.d/ttfleet").stdout == ""


@pytest.mark.slow
def test_the_exporter_under_the_real_systemd(guest, control):
    def page():
        fetch = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:9400/metrics').read().decode())"
        return guest.sh(f'python3 -c "{fetch}" 2>/dev/null || true')

    (control.folder / "plan.textproto").write_text(chips.factory(["guest"]))
    options = {"telemetry_address": "127.0.0.1:9400", "telemetry_factory_descriptor": str(control.folder)}
    assert [control.playbook("telemetry", **options).changed for _ in range(2)] == [1, 0]
    assert 'tt_kmd_info{aisle="B",hall="H1",hostname="guest",' in eventually(page, "the metrics")

    assert "cannot listen on :22" in control.playbook("telemetry", telemetry_address=":22", ok=False).output
    control.playbook("telemetry", telemetry_state="absent")
    assert not page()
