"""The firmware's host code, with the real tt-flash on a simulated chip."""

from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab import _lifecycle, _mirror
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import HostError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import firmware, flash_writer
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.facts import gather
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._versions import FlashRules
from support.lab import eventually

NAME = "bare-0001"
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def wanted(version="19.8.0", token="", **rules):
    return firmware.Flash(version, FlashRules(f"{version}.0", **rules), token=token, holder_grace=0)


@pytest.fixture
def flash(rig, host):
    def run(target=None, check_mode=False):
        target = target or wanted()
        source = rig.lab.mirror / f"fw_pack-{target.version}.fwbundle"
        firmware.prepare(host, target, source=source, sha256=None, check_mode=check_mode)
        return firmware.activate(host, target, check_mode=check_mode)

    return run


def writes(rig):
    return len(rig.happened(NAME, "write-begins"))


def test_an_upgrade_is_read_back_and_idempotent(rig, host, flash):
    before = rig.host_files()
    assert flash(check_mode=True)
    assert rig.host_files() == before
    assert (flash(), flash()) == (True, False)
    assert (rig.versions(NAME)[1:], writes(rig), gather(host).flash.state) == (("19.8.0.0",), 2, "verified")


def test_a_downgrade_needs_force_and_a_forced_write_happens_once(rig, flash):
    with pytest.raises(HostError, match=r"flasher\.allowMajorDowngrade"):
        flash(wanted("18.12.1", force_write=True))
    assert not writes(rig)
    forced = wanted("18.12.1", "first", force_write=True, allow_major_downgrade=True)
    assert (flash(forced), flash(forced), rig.versions(NAME)[1]) == (True, False, "18.12.1.0")
    assert flash(replace(forced, token="second"))


def test_a_bundle_without_the_hosts_board_is_refused(rig, flash):
    (rig.lab.mirror / "fw_pack-19.8.0.fwbundle").write_bytes(_mirror.firmware_bundle("19.8.0", ("P150A-1",)))
    with pytest.raises(HostError, match="no image for the n150 at 0000:01:00"):
        flash()


def test_a_held_device_is_not_flashed(rig, flash):
    rig.fault(NAME, "device-held")
    with pytest.raises(HostError, match="train-model"):
        flash()
    assert not writes(rig)


@pytest.mark.parametrize(
    ("fault", "message", "state"),
    [
        ("flash-fails", "Chip initialization failed", "refused"),
        ("flash-skips", "does not need to be updated", "refused"),
        ("flash-corrupts", "do not reset or power off", "damaged"),
    ],
)
def test_a_bad_flash_is_never_done(rig, host, flash, fault, message, state):
    rig.fault(NAME, fault)
    with pytest.raises(HostError, match=message):
        flash()
    assert (gather(host).flash.state, rig.happened(NAME, "reset")) == (state, [])
    rig.fault(NAME, fault, clear=True)
    assert flash()


def test_a_lost_chip_is_remembered(rig, flash, monkeypatch):
    monkeypatch.setattr(flash_writer, "BIND_SECONDS", 0)
    rig.fault(NAME, "chip-lost")
    for _ in range(2):
        with pytest.raises(HostError, match=r"0000:02:00\.0 did not return"):
            flash()
    rig.fault(NAME, "chip-lost", clear=True)
    assert not flash()


def test_a_late_flash_is_reported_and_left_to_finish(rig, host, flash):
    rig.fault(NAME, "slow-flash=1")
    with pytest.raises(HostError, match="left to finish"):
        flash(replace(wanted(), timeout=0))
    assert gather(host).busy
    assert not flash()
    assert (writes(rig), rig.versions(NAME)[1]) == (2, "19.8.0.0")


def test_a_power_cut_makes_the_next_attempt_write_again(rig, host, flash):
    rig.fault(NAME, "slow-flash=60")
    with pytest.raises(HostError, match="left to finish"):
        flash(replace(wanted(), timeout=0))
    eventually(lambda: writes(rig), "the write")
    _lifecycle.reboot(rig.lab, NAME)
    rig.fault(NAME, "slow-flash", clear=True)
    eventually(lambda: not host.busy, "the lock to go")
    assert gather(host).flash.state == "interrupted"
    assert flash()
    assert "--force" in rig.happened(NAME, "tt-flash")[-1]["args"]
