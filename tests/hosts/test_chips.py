"""Chips that read nonsense, cards that are not ttfleet's, and chips in reset."""

import os
import sys
from types import SimpleNamespace

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.agent._reporter import Reporter
from ansible_collections.ttfleet.tenstorrent.apps.discovery._cards import _cards
from ansible_collections.ttfleet.tenstorrent.apps.dra._allocator import Allocator
from ansible_collections.ttfleet.tenstorrent.apps.dra._cdi import Specs
from ansible_collections.ttfleet.tenstorrent.apps.fabric._surveyor import Settings, Surveyor
from ansible_collections.ttfleet.tenstorrent.apps.lab import _lifecycle
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import HostError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import (
    devices,
    firmware,
    health,
    holders,
    hugepages,
    kmd,
    kmd_build,
    kmd_swap,
)
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.facts import Facts, gather
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._telemetry.exporter import Exporter
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._versions import FlashRules
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.fleet.group_membership import (
    GroupMembership,
    group_of,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.groups import readiness
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.state_machine import decide
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Peers
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.work.host_health import why_unhealthy
from support.builders import node, policy, slot, snapshot
from support.doctor import findings_of
from support.lab import eventually

NAME, FIRST, LAST = "bare-0001", "0000:01:00.0", "0000:02:00.0"


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(devices, "HEARTBEAT_SECONDS", 0)
    for name in ("ATTRIBUTE_SECONDS", "BIND_SECONDS"):
        monkeypatch.setattr(kmd_swap, name, 0)


def upgrade(rig, host, **options):
    wanted = kmd.Wanted("2.8.0")
    build = kmd_build.Build(wanted, rig.lab.mirror / "ttkmd-2.8.0.tar.gz")
    kmd_build.prepare(host, build, check_mode=False, warn=lambda _: None)
    return kmd_swap.activate(host, kmd_swap.Swap(wanted, holder_grace=0, **options), check_mode=False)


def problems(host):
    return list(health.problems(host, hugepages_per_device=0, executables=[]))


def plan(host, *policies, **fields):
    decision = decide(snapshot(*policies, host=Facts.from_dict(gather(host).to_dict()), **fields))
    return decision.step, [str(status) for _, status in decision.verdicts]


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("tt_fw_bundle_ver", "255.255.255.255", "all ones"),
        ("tt_serial", "F" * 16, "all ones"),
        ("tt_heartbeat", "4294967295", "all ones"),
        ("tt_fw_bundle_ver", "0.0.0.0", "zeros"),
    ],
)
def test_a_blank_chip_is_unreadable_and_named_before_any_cordon(host, machine, name, value, said):
    machine.write(f"{machine.chips[0].entry}/{name}", value)
    named = f"{FIRST} is unreadable (it answers with {said})"
    assert gather(host).firmware == {FIRST: None, LAST: "19.6.0.0"}
    assert problems(host) == [named]
    step, verdicts = plan(host, policy("driver"), policy("firmware"))
    assert (step, [one.startswith(f"Pending (ChipUnreadable): {named}") for one in verdicts]) == (Step.IDLE, [True] * 2)
    assert plan(host, policy("driver", version="2.7.0"))[1] == [f"Done (Ready): {named}"]
    (finding,) = findings_of(gather(host), policy("firmware"))
    assert (finding.code, f"{FIRST} answers with {said}" in finding.message) == ("ChipUnhealthy", True)


def test_a_hung_chip_keeps_its_whole_group_in_service(rig, host):
    grouped, well = policy("driver", upgrade={"groupBy": "mesh"}), gather(host)
    rig.fault(NAME, "chip-hung")
    nodes, told = {name: node(name, {"mesh": "a"}) for name in ("sick", "well")}, {}
    membership = GroupMembership((name, group_of([grouped], one)) for name, one in nodes.items())
    peers = Peers(
        {grouped.key: {*nodes}}, (), {*nodes}, {*nodes}, nodes=nodes, membership=membership, member_states=told
    )
    seen = {
        name: snapshot(grouped, node=nodes[name], host=facts, peers=peers)
        for name, facts in (("sick", gather(host)), ("well", well))
    }
    for _ in range(2):
        told |= {name: readiness.member_state(one) for name, one in seen.items()}
    said = [(decide(one).step, decide(one).verdicts[0][1].reason) for one in seen.values()]
    assert said == [(Step.IDLE, "ChipUnreadable"), (Step.IDLE, "GroupBlocked")]


def test_only_a_chip_with_no_firmware_may_be_written_blind(rig, host, machine):
    blind = policy("driver"), policy("firmware", flasher={"continueOnReadbackFailure": True, "forceWrite": True})
    machine.write(f"{machine.chips[0].entry}/tt_fw_bundle_ver", "0.0.0.0")
    assert plan(host, *blind)[0] is Step.TAKE_SLOT
    rig.fault(NAME, "chip-hung")
    assert plan(host, *blind)[0] is Step.IDLE


def start_flash(rig, host):
    flash = firmware.Flash("19.8.0", FlashRules("19.8.0.0"), timeout=0)
    firmware.prepare(host, flash, source=rig.lab.mirror / "fw_pack-19.8.0.fwbundle", sha256=None, check_mode=False)
    firmware.activate(host, flash, check_mode=False)


def test_a_hung_chip_is_not_flashed_and_no_guard_is_blamed(rig, host):
    rig.fault(NAME, "chip-hung")
    with pytest.raises(HostError, match="answers with all ones") as caught:
        start_flash(rig, host)
    assert ("flasher." in str(caught.value), rig.happened(NAME, "tt-flash")) == (False, [])


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_no_service_reads_a_chip_that_may_be_in_reset(rig, host, make_host, tmp_path):
    service = SimpleNamespace(host=make_host(rig), node=NAME, warn=lambda *_: None)
    allocator = Allocator(service, tmp_path / "checkpoint", Specs(tmp_path / "cdi"))
    exporter = Exporter(make_host(rig), "0", dict, service.warn)
    surveyor = Surveyor(make_host(rig), Settings(None, None, 600, False), lambda: True)
    reporter = Reporter(None, NAME, str(host.path("/")))
    looks = (allocator.look, exporter.scrape, surveyor.look, reporter.read, lambda: _cards(make_host(rig)))
    opened, watched = [], [str(host.path("/sys"))]
    # A hook cannot be taken out again, so this one is left with nothing to watch.
    sys.addaudithook(lambda event, args: event == "open" and watched and opened.append(str(args[0])))

    def chip_reads():
        opened.clear()
        for look in looks:
            look()
        return [path for path in opened if path.startswith(watched[0]) and os.path.basename(path).startswith("tt_")]

    try:
        assert chip_reads()
        offered = allocator.look()
        rig.fault(NAME, "slow-flash=60")
        with pytest.raises(HostError, match="left to finish"):
            start_flash(rig, host)
        eventually(lambda: rig.happened(NAME, "write-begins"), "the write")
        assert chip_reads() == []
        assert (allocator.look(), reporter.read()["facts"]["devices"][0]["firmware"]) == (offered, "19.6.0.0")
        assert (b"ttfleet_resetting 1" in exporter.scrape(), b"accessible" in exporter.scrape()) == (True, False)
        _lifecycle.reboot(rig.lab, NAME)  # the writer dies, and cannot take its sign down
        eventually(chip_reads, "the services to read again")
    finally:
        watched.clear()


def test_a_chip_that_hangs_in_a_turn_keeps_the_node_out(rig, host):
    rig.fault(NAME, "chip-hung")
    assert FIRST in why_unhealthy(gather(host), slot(touched=True, bound=(FIRST, LAST), readable=(FIRST, LAST)))
    assert "all ones" in why_unhealthy(gather(host), slot(touched=True))


def test_a_good_driver_is_not_rolled_back_for_a_chip_that_had_hung(rig, host):
    rig.fault(NAME, "chip-hung")
    assert (upgrade(rig, host), kmd.loaded_version(host), kmd.describe(host).version) == (True, "2.8.0", "2.8.0")


@pytest.mark.parametrize(
    ("fault", "after_reset", "after_reboot"),
    [("chip-hung", 2, 2), ("chip-off-bus", 1, 2), ("chip-dead", 1, 1), ("card-vfio", 1, 1)],
)
def test_what_ends_each_of_the_labs_chip_faults(rig, host, machine, fault, after_reset, after_reboot):
    def working():
        return list(devices.running_firmware(host).values()).count("19.6.0.0")

    rig.fault(NAME, fault)
    counts = [working()]
    for cure in (machine.reset_chips, lambda: _lifecycle.reboot(rig.lab, NAME)):
        cure()
        counts.append(working())
    rig.fault(NAME, fault, clear=True)
    assert [*counts, working()] == [1, after_reset, after_reboot, 2]


def disown(machine, chip, how):
    chip.unbind()
    if how.startswith("bound to"):
        machine.link(f"{chip.pci}/driver", f"/sys/bus/pci/drivers/{how.split()[-1]}")
    elif how.startswith("driver_override"):
        machine.write(f"{chip.pci}/driver_override", how.split()[-1])
    else:
        machine.write(f"{chip.pci}/device", "0xfaca" if "Grayskull" in how else how.split()[-1])


@pytest.mark.parametrize(
    "how",
    ["bound to vfio-pci", "bound to pci-stub", "driver_override is none", "a Grayskull", "unknown device id 0xfeed"],
)
def test_another_card_is_named_and_left_alone(host, machine, how):
    machine.link(f"{machine.chips[0].pci}/driver", "/sys/bus/pci/drivers/tenstorrent")
    disown(machine, machine.chips[1], how)
    facts = gather(host)
    assert (facts.firmware, facts.bound, hugepages.shortfall(host, 4)) == ({FIRST: "19.6.0.0"}, {FIRST}, 4)
    assert (problems(host), findings_of(facts, policy("firmware"))) == ([], [])
    assert not why_unhealthy(facts, slot(touched=True, bound=(FIRST, LAST), readable=(FIRST, LAST)))
    (verdict,) = plan(host, policy("firmware", version="19.6.0"))[1]
    assert verdict.startswith(f"Done (AlreadyUpToDate): left alone: {LAST} ({how}")


def test_a_host_with_only_other_cards_has_nothing_to_do(rig, host, machine):
    for chip in machine.chips:
        disown(machine, chip, "bound to vfio-pci")
    step, verdicts = plan(host, policy("driver"), policy("firmware"))
    assert (step, {one.partition(f" {FIRST}")[0] for one in verdicts}) == (Step.IDLE, {"Done (NoDevice): left alone:"})
    assert (upgrade(rig, host), problems(host), findings_of(gather(host), policy("driver"))) == (False, [], [])


def test_a_card_that_goes_to_another_driver_at_the_unload_fails_no_swap(rig, host, machine):
    machine.write(f"{machine.chips[1].pci}/driver_override", "vfio-pci")
    assert (gather(host).bound, upgrade(rig, host), gather(host).bound) == ({FIRST, LAST}, True, {FIRST})


def test_the_heir_to_an_openers_pid_is_neither_named_nor_killed(rig, host):
    rig.fault(NAME, "device-inherited")
    bystander = host.read(f"{holders.PIDS}/0/pids")
    assert [holder.command for holder in gather(host).holders] == ["train-model"]
    assert (upgrade(rig, host, force_unload=True), host.read(f"/proc/{bystander}/comm")) == (True, "bystander")
