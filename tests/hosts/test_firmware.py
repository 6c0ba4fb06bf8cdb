"""The firmware's host code, with the real tt-flash on a simulated chip."""

from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab import _lifecycle, _mirror
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import HostError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._files import sha256_of
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import (
    cleanup,
    firmware,
    flash_start,
    shutdown,
    tt_smi,
)
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.facts import gather
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._versions import FlashRules
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.work.host_health import why_unhealthy
from support.builders import slot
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


def test_another_bundle_of_the_same_version_is_written_once(rig, host, flash):
    path, stock = rig.lab.mirror / "fw_pack-19.8.0.fwbundle", wanted(stock=True)
    release = path.read_bytes()
    assert flash(wanted(bundle_sha256=sha256_of(path).upper()))
    assert (flash(stock), gather(host).bundle.custom) == (False, False)  # the same bytes under another name

    path.write_bytes(_mirror.firmware_bundle("19.8.0", ("NEBULA_X1",)))
    patched = wanted(bundle_sha256=sha256_of(path))
    with pytest.raises(HostError, match="prepare it again"):
        firmware.activate(host, patched, check_mode=False)
    rig.fault(NAME, "flash-fails")
    with pytest.raises(HostError, match="nothing was flashed"):
        flash(patched)
    rig.fault(NAME, "flash-fails", clear=True)
    assert (flash(patched), flash(patched), flash(wanted())) == (True, False, False)

    path.write_bytes(release)
    assert (flash(stock), flash(stock), writes(rig)) == (True, False, 6)


def test_chips_that_ttfleet_never_wrote_are_known_by_their_version_alone(rig, flash):
    assert (flash(wanted("19.6.0", bundle_sha256="a" * 64)), writes(rig)) == (False, 0)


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


def test_a_lost_chip_is_remembered(rig, host, flash, monkeypatch):
    monkeypatch.setattr(flash_start, "BIND_SECONDS", 0)
    rig.fault(NAME, "chip-lost")
    for _ in range(2):
        with pytest.raises(HostError, match=r"0000:02:00\.0 did not return"):
            flash()
    rig.fault(NAME, "chip-lost", clear=True)
    assert (flash(), gather(host).flash.state) == (False, "verified")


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


def pretend_boards(machine, code, count=2):
    for chip in machine.chips[count:]:
        chip.unplug()
    for chip in machine.chips[:count]:
        machine.write(f"{chip.pci}/subsystem_device", hex(code))


def test_a_release_candidate_is_replaced_by_its_release(rig, machine, flash):
    for chip in machine.chips:
        chip.unplug()
        chip.manufacture("19.8.0.1")
    assert (flash(), rig.versions(NAME)[1:]) == (True, ("19.8.0.0",))


def test_a_failed_reset_is_repeated_without_a_second_write(rig, host, flash):
    for fault in ("reset-fails", "renumbers", "late-attributes=1"):
        rig.fault(NAME, fault)
    assert (flash(), writes(rig), rig.versions(NAME)[1:]) == (True, 2, ("19.8.0.0",))
    assert [device.number for device in gather(host).devices] == [1, 0]


def test_a_reset_that_hangs_has_a_deadline_and_leaves_doubt(rig, host, flash, monkeypatch):
    monkeypatch.setattr(tt_smi, "SECONDS", 1)
    rig.fault(NAME, "reset-fails")
    rig.fault(NAME, "reset-hangs")
    forced = wanted("19.7.0", force_write=True)
    with pytest.raises(HostError, match="did not return within 1 s"):
        flash(forced)
    assert why_unhealthy(gather(host), slot()) == "a reset of its chips never returned"
    rig.fault(NAME, "reset-hangs", clear=True)
    assert (flash(forced), writes(rig), why_unhealthy(gather(host), slot())) == (True, 2, "")


def test_a_damaged_host_is_marked_and_refuses_a_reboot_and_a_clean(rig, host, flash):
    rig.fault(NAME, "flash-corrupts")
    with pytest.raises(HostError, match="may be damaged"):
        flash()
    assert "DO NOT REBOOT" in host.read(shutdown.MARK)
    with pytest.raises(HostError, match="must not be rebooted"):
        shutdown.reboot(host, check_mode=False)
    with pytest.raises(HostError, match="must be written again"):
        cleanup.clean(host, vendor_too=False, check_mode=False)
    rig.fault(NAME, "flash-corrupts", clear=True)
    assert (flash(), host.read(shutdown.MARK)) == (True, None)


@pytest.mark.parametrize("rig", ["n300"], indirect=True)
def test_a_remote_chip_is_read_and_brought_along(rig, host, machine, flash):
    assert not flash(wanted("19.6.0"))
    rig.fault(NAME, "remote-stale")
    with pytest.raises(HostError, match=r"0000:01:00\.0/remote reads 19\.6\.0\.0"):
        flash()
    assert rig.versions(NAME)[1:] == ("19.8.0.0",)  # all that sysfs shows
    rig.fault(NAME, "remote-stale", clear=True)
    assert flash()
    assert set(gather(host).firmware.values()) == {"19.8.0.0"}


def test_programs_that_are_too_old_are_caught_first(rig, machine, flash, answer):
    machine.write("/sys/module/tenstorrent/version", "1.32")
    with pytest.raises(HostError, match=r"tt-kmd 1\.32 is too old .* needs 1\.33"):
        flash()
    answer("tt-flash --version", "3.4.6")
    with pytest.raises(HostError, match=r"tt-flash 3\.4\.6 is too old"):
        flash(replace(wanted(), driver="2.8.0"))
    assert not writes(rig)


@pytest.mark.parametrize(
    ("code", "count", "message"),
    [(0x35, 2, "install sudo and ipmitool"), (0x45, 1, "refuses half a board"), (0x46, 2, "no image for the p300c")],
)
def test_boards_that_cannot_be_flashed_are_caught_first(rig, machine, flash, code, count, message):
    folders = ("WH_UBB", "P300A-1_left", "P300A-1_right", "P300C-1_left")
    (rig.lab.mirror / "fw_pack-19.8.0.fwbundle").write_bytes(_mirror.firmware_bundle("19.8.0", folders))
    pretend_boards(machine, code, count)
    with pytest.raises(HostError, match=message):
        flash()


def test_arm_needs_leave_to_reboot(machine, flash):
    machine.write("/proc/sys/kernel/arch", "aarch64")
    with pytest.raises(HostError, match="allowReboot"):
        flash()
