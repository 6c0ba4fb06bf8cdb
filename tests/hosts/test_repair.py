"""A sick chip on a simulated host: how it is seen, and the ladder that brings it back."""

import threading
from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.agent._reporter import Reporter
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import HostError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import (
    devices,
    flash_record,
    known_chips,
    pcie_links,
    repair,
    resets,
    shutdown,
    symptoms,
)
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.facts import Facts, gather
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.repair_record import EVIDENCE
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.system import Host
from support import bmc, chips
from support.lab import eventually

NAME, FIRST, LAST = "bare-0001", "0000:01:00.0", "0000:02:00.0"


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(devices, "HEARTBEAT_SECONDS", 0.1)
    monkeypatch.setattr(repair, "_PATIENCE", {})


def signs(host):
    return [(one.address, one.sign) for one in gather(host).symptoms]


@pytest.mark.parametrize(
    ("fault", "found", "tried", "left"),
    [
        ("chip-hung", (FIRST, "ChipHung"), ["rescan", "reset"], False),
        ("chip-off-bus", (LAST, "ChipMissing"), ["rescan"], False),
        ("link-narrow", (FIRST, "LinkDegraded"), ["rescan", "reset"], False),
        ("chip-dead", (FIRST, "ChipHung"), ["rescan", "reset", "reloadDriver"], True),
        ("no-heartbeat", (FIRST, "HeartbeatStopped"), ["rescan", "reset", "reloadDriver"], True),
    ],
)
def test_a_fault_is_seen_and_repaired(rig, host, fault, found, tried, left):
    assert signs(host) == []
    rig.fault(NAME, fault)
    assert (signs(host), rig.happened(NAME, "tt-smi")) == ([found], [])

    assert list(repair.run(host, repair.Repair("1")).tried) == tried

    assert signs(host) == [found] * left
    (evidence,) = host.path(EVIDENCE).iterdir()
    assert (f"chip {found[0]}" in evidence.read_text(), evidence.stat().st_mode & 0o077) == (True, 0)
    assert list(repair.run(host, repair.Repair("1")).tried) == tried
    assert len(rig.happened(NAME, "reset")) == tried.count("reset")


def test_a_chip_with_no_driver_bound_is_found_again(host, machine):
    machine.chips[1].unbind()
    assert signs(host) == [(LAST, "ChipUnbound")]
    assert (repair.run(host, repair.Repair("1")).tried, signs(host)) == (("rescan",), [])


def test_a_hung_chip_that_a_reload_has_only_silenced_is_not_cured(rig, host):
    rig.fault(NAME, "chip-hung")
    repair.run(host, repair.Repair("1", actions=["reloadDriver"]))
    assert signs(host) == [(FIRST, "ChipSilent")]


def test_nothing_is_reset_under_a_process_or_on_half_a_flash(rig, host, monkeypatch):
    monkeypatch.setitem(repair.require_idle.__kwdefaults__, "grace", 0)
    rig.fault(NAME, "chip-hung")
    rig.fault(NAME, "device-held")
    with pytest.raises(HostError, match=r"in use by pid \d+ \(train-model\)"):
        repair.run(host, repair.Repair("1"))
    rig.fault(NAME, "device-held", clear=True)
    flash_record.save(host, flash_record.FlashRecord(flash_record.RUNNING, "19.8.0.0", "", (FIRST, LAST)))
    with pytest.raises(HostError, match="last flash did not end well"):
        repair.run(host, repair.Repair("1"))
    assert rig.happened(NAME, "reset", "rescan", "rmmod") == []


def test_our_own_reset_is_no_fault_and_keeps_the_services_off_the_chips(rig, host, machine):
    rig.fault(NAME, "reset-hangs")
    worker = threading.Thread(target=repair.run, args=(host, repair.Repair("1", always_reset=True)))
    worker.start()
    eventually(lambda: rig.happened(NAME, "tt-smi"), "the reset")
    machine.chips[1].unplug()
    seen = Facts.from_dict(Reporter(None, NAME, str(machine.root)).read()["facts"])
    is_off = resets.must_keep_off(Host(str(machine.root)))
    rig.fault(NAME, "reset-hangs", clear=True)
    worker.join()
    assert (seen.busy, seen.symptoms, is_off, signs(host)) == (True, (), True, [])


def test_chips_that_only_have_new_addresses_are_not_missed(host):
    known_chips.RECORD.save(host, known_chips.KnownChips(("0000:41:00.0", "0000:42:00.0")))
    assert (signs(host), known_chips.remember(host).addresses) == ([], (FIRST, LAST))


def test_a_damaged_record_of_the_chips_stops_nothing(host):
    host.write(known_chips.RECORD.path, b"{")
    assert (signs(host), known_chips.remember(host)) == ([], known_chips.RECORD.load(host))


@pytest.mark.parametrize(
    ("fault", "accepted", "left"),
    [
        ("chip-off-bus", LAST, []),
        ("link-narrow", f"{FIRST}=LinkDegraded", []),
        ("link-narrow", FIRST, ["LinkDegraded"]),
        ("chip-off-bus", f"{LAST}=LinkDegraded", ["ChipMissing"]),
        ("chip-hung", f"{FIRST}=ChipHung", ["ChipHung"]),
    ],
)
def test_what_an_admin_has_accepted_hides_nothing_else(rig, host, fault, accepted, left):
    rig.fault(NAME, fault)
    assert [one.sign for one in replace(gather(host), accepted=(accepted,)).symptoms] == left


def test_a_card_whose_removal_has_shifted_the_others_can_be_accepted(host):
    known_chips.RECORD.save(host, known_chips.KnownChips(("0000:41:00.0", "0000:42:00.0", "0000:43:00.0")))
    assert replace(gather(host), accepted=("0000:41:00.0",)).symptoms == ()


def test_a_link_that_was_always_narrow_is_no_sickness(rig, host):
    host.remove(known_chips.RECORD.path)
    rig.fault(NAME, "link-narrow")
    assert (known_chips.remember(host).full_links, signs(host)) == ((LAST,), [])


def test_after_a_reset_that_never_returned_no_attempt_touches_the_chips_until_a_reboot(rig, host, monkeypatch):
    monkeypatch.setattr(repair.tt_smi, "SECONDS", 0.5)
    for fault in ("chip-dead", "reset-hangs"):
        rig.fault(NAME, fault)
    for attempt in "112":
        repair.run(host, repair.Repair(attempt))
    assert (len(rig.happened(NAME, "tt-smi")), rig.happened(NAME, "rmmod")) == (1, [])


def test_a_power_cycle_that_fails_shows_no_argument(machine):
    host = Host(str(machine.root), ["sh", "-c", '[ "$0" = sync ] || { echo "unknown: $*"; exit 2; }'])
    with pytest.raises(HostError, match=r"unknown: .* \.\.\.$"):
        shutdown.reboot(host, check_mode=False, power_cycle=["bmc", "--password", "hunter2secret"])


@pytest.mark.parametrize(
    ("board", "width", "speed", "bridge", "flaw"),
    [
        ("p150b", "16", "32.0 GT/s PCIe", ("16", "32.0 GT/s PCIe"), ""),
        ("p150b", "8", "16.0 GT/s PCIe", ("8", "16.0 GT/s PCIe"), ""),
        ("p150b", "16", "2.5 GT/s PCIe", ("16", "16.0 GT/s PCIe"), "of 2.5 GT/s, where 16 GT/s is possible"),
        ("n150", "16", "2.5 GT/s PCIe", ("16", "16.0 GT/s PCIe"), ""),
        ("n150", "4", "16.0 GT/s PCIe", ("16", "16.0 GT/s PCIe"), "of x4, where x16 is possible"),
        ("galaxy", "1", "16.0 GT/s PCIe", ("1", "16.0 GT/s PCIe"), ""),
        ("n150", "63", "Unknown", ("16", "16.0 GT/s PCIe"), "that is down"),
        ("n150", "0", "Unknown", ("255", "Unknown"), ""),
        ("n150", "4", "Unknown", (), ""),
    ],
)
def test_a_link_is_judged_by_both_of_its_ends(tmp_path, board, width, speed, bridge, flaw):
    sysfs, pci = chips.Sysfs(tmp_path, [FIRST], board), "sys/bus/pci/devices"
    own = {
        "current_link_width": width,
        "current_link_speed": speed,
        "max_link_width": 16,
        "max_link_speed": "32.0 GT/s PCIe",
    }
    for name, value in own.items():
        sysfs.write(f"{pci}/{FIRST}/{name}", value)
    for name, value in zip(("max_link_width", "max_link_speed"), bridge, strict=False):
        sysfs.write(f"{pci}/{name}", value)
    found = symptoms.of_links(pcie_links.flaws(sysfs.host, devices.read_devices(sysfs.host)))
    assert [one.detail for one in found] == [f"has a PCIe link {flaw}"] * bool(flaw)


@pytest.mark.parametrize("whole", [False, True])
def test_a_galaxy_is_not_reset_for_one_chip_at_the_first_attempt(tmp_path, whole):
    sysfs = chips.Sysfs(tmp_path, chips.GALAXY, "galaxy", heartbeat=False)
    sysfs.write("proc/sys/kernel/random/boot_id", "1")
    (sysfs.folder(chips.GALAXY[3]) / "tt_serial").write_text("F" * 16)
    host = Host(str(tmp_path), ["sh", "-c", 'echo "$@" >>"$0"', str(tmp_path / "commands")])
    record = repair.run(host, repair.Repair("1", actions=["reset"], reset_whole_galaxy=whole))
    assert ("-glx_reset" in (tmp_path / "commands").read_text(), bool(record.failed_reset)) == (whole, not whole)


def test_the_real_ipmitool_cycles_the_power_through_a_bmc(machine, tmp_path):
    host = Host(str(machine.root), ["sh", "-c", '[ "$0" = sync ] || exec "$0" "$@"'])
    with bmc.serving(tmp_path) as (login, orders):
        with pytest.raises(HostError, match="ipmitool did not cycle the power") as refused:
            shutdown.reboot(
                host, check_mode=False, power_cycle=[*login[:-1], "a-wrong-one", "chassis", "power", "cycle"]
            )
        assert (orders(), "a-wrong-one" in str(refused.value)) == ([], False)
        shutdown.reboot(host, check_mode=False, power_cycle=[*login, "chassis", "power", "cycle"])
        assert orders() == ["cycle"]
