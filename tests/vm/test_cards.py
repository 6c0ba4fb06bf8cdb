"""The emulated cards under a real kernel, and the lab that is one guest."""

import json
import shlex
from pathlib import Path

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab._layout import GUEST, Lab
from support.builders import manifest
from support.lab import ControlNode
from support.vm import CARDS


def test_a_hung_chip_and_one_off_the_bus_are_cured_and_then_a_flash_is_read_back(guest, control):
    guest.install_by_hand("2.7.0")
    tt_smi = shlex.quote(Path(__file__).with_name("tt-smi").read_text())
    guest.sh(f"cd /usr/local/bin; cp /opt/sources/tt-flash .; printf %s {tt_smi} >tt-smi; chmod +x tt-smi")
    for fault in ("chip-hung", "chip-off-bus"):
        guest.hardware.set_fault(fault, "")
    assert guest.firmware == ["255.255.255.255"] * 2
    boot = guest.sh("cat /proc/sys/kernel/random/boot_id")

    control.rollout(manifest("repair", afterSeconds=0), manifest("firmware"))

    assert (guest.firmware, guest.sh("cat /proc/sys/kernel/random/boot_id")) == (["19.8.0.0"] * 2, boot)
    assert json.loads(guest.sh("cat /var/lib/ttfleet/repair.json"))["tried"] == ["rescan", "reset"]
    assert all(f"chip {card} answers with all ones" in guest.sh("cat /var/lib/ttfleet/evidence/*") for card in CARDS)


@pytest.mark.slow
@pytest.mark.parametrize("board", ["p150"])
def test_a_blackhole_gets_its_driver(guest, control):
    control.rollout(manifest("driver"))
    assert (guest.driver, guest.firmware) == ("2.8.0", ["19.6.0.0"] * 2)
    assert guest.sh("cat /sys/class/tenstorrent/*/tt_card_type").split() == ["p150a"] * 2


@pytest.mark.slow
def test_a_device_whose_opener_has_gone_is_held_by_its_child_alone(guest, control):
    guest.install_by_hand("2.7.0")
    forks = "exec 3</dev/tenstorrent/0; setsid sleep 3000 >/dev/null 2>&1 & echo $$ $!"
    opener, child = guest.sh(f"sh -c '{forks}'").split()
    bystander = guest.sh(f"echo {int(opener) - 1} >/proc/sys/kernel/ns_last_pid; sleep 3001 >/dev/null 2>&1 & echo $!")
    assert guest.sh("cat /proc/driver/tenstorrent/0/pids") == opener == bystander

    control.rollout(manifest("driver", upgrade={"forceUnload": True}))

    assert (guest.driver, guest.run(f"ls -d /proc/{child} /proc/{bystander}").stdout) == (
        "2.8.0",
        f"/proc/{bystander}\n",
    )


@pytest.mark.slow
def test_a_rehearsal_as_the_manual_has_it(image, tmp_path):
    lab = Lab.at(tmp_path / "my lab")
    user = ControlNode(tmp_path, "", "")
    user.env["XDG_CACHE_HOME"] = str(image.folder.parents[2])
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text("a cluster that must be left alone")

    def in_lab(script, **options):
        return user.start("sh", "-ec", f'. "$0"; {script}', lab.env).wait(**options).output

    user.ttfleet("lab", "guest", lab.folder, "--cards", "3", "--board", "p150")
    try:
        policy = user.write("fleet.yml", manifest("driver", source={"url": str(image.mirror / "ttkmd-2.8.0.tar.gz")}))
        assert "driver none -> 2.8.0" in in_lab(f"ttfleet plan -f {policy}")
        assert in_lab("on-guest lspci -n -d 1e52:").count("1e52:b140") == 3
        assert "whose faults are chip-hung" in user.ttfleet("lab", "fault", lab.folder, GUEST, "dkms", ok=False)
        user.ttfleet("lab", "fault", lab.folder, GUEST, "chip-off-bus")
        assert "ffff" in in_lab("on-guest setpci -s 12.0 VENDOR_ID")
        user.ttfleet("lab", "reboot", lab.folder, GUEST)
        assert "1e52" in in_lab("until on-guest setpci -s 12.0 VENDOR_ID; do sleep 2; done")
    finally:
        user.ttfleet("lab", "down", lab.folder)
    assert not lab.running()
