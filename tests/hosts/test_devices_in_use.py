"""No device is opened while a workload has one, or may be about to."""

import json
from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab import _lifecycle
from ansible_collections.ttfleet.tenstorrent.apps.umd import _runner
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import HostError
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import firmware, flash_record, health, programs
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.facts import gather
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._versions import FlashRules

NAME = "bare-0001"
pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
    pytest.mark.parametrize("rig", ["n300"], indirect=True),
]


def wanted(version):
    return firmware.Flash(version, FlashRules(f"{version}.0"), holder_grace=0)


def prepare(rig, host, flash):
    source = rig.lab.mirror / f"fw_pack-{flash.version}.fwbundle"
    return firmware.prepare(host, flash, source=source, sha256=None, check_mode=False)


def is_due(host, flash):
    facts = gather(host)
    return flash_record.is_due(facts.firmware, facts.flash, facts.bundle, flash.rules, "")


def test_nothing_before_the_drain_opens_a_chip_and_nothing_after_it_beside_a_holder(rig, host):
    flash = wanted("19.8.0")
    assert prepare(rig, host, flash)
    assert not programs.examine(host, "tt-flash").broken
    assert not list(health.problems(host, hugepages_per_device=0, executables=["tt-smi"]))
    rig.fault(NAME, "device-held")
    with pytest.raises(HostError, match=r"only while nobody has a device.*train-model"):
        firmware.activate(host, flash, check_mode=False)
    assert not rig.happened(NAME, "tt-smi", "tt-flash")
    rig.fault(NAME, "device-held", clear=True)
    assert firmware.activate(host, flash, check_mode=False)
    assert {event["holders"] for event in rig.happened(NAME, "tt-smi", "tt-flash")} == {0}


def test_an_unknown_second_chip_costs_one_look_and_no_flash(rig, host):
    flash = wanted("19.6.0")
    assert is_due(host, flash)
    prepare(rig, host, flash)
    firmware.activate(host, flash, check_mode=False)
    _lifecycle.reboot(rig.lab, NAME)
    assert not is_due(host, flash)
    assert [event["event"] for event in rig.happened(NAME, "tt-smi", "tt-flash")] == ["tt-smi"]


def test_a_second_chip_that_does_not_answer_is_refused_before_the_next_drain(rig, host, answer):
    flash = wanted("19.6.0")
    prepare(rig, host, flash)
    answer("tt-smi -s", json.dumps({"device_info": []}))
    with pytest.raises(HostError, match="remote runs an unreadable version"):
        firmware.activate(host, flash, check_mode=False)
    with pytest.raises(HostError, match="read again after a reboot"):
        prepare(rig, host, flash)
    _lifecycle.reboot(rig.lab, NAME)
    assert (prepare(rig, host, flash), is_due(host, flash)) == (False, True)


def test_a_card_that_was_taken_out_is_written_off_by_name(rig, host, machine):
    flash, chips = wanted("19.6.0"), tuple(sorted(gather(host).firmware))
    flash_record.save(host, flash_record.FlashRecord(flash_record.UNVERIFIED, "19.6.0.0", "", chips))
    machine.chips[1].unplug()
    with pytest.raises(HostError, match=r"did not return.*firmware_removed_cards"):
        prepare(rig, host, replace(flash, removed=(machine.chips[0].address,)))
    prepare(rig, host, replace(flash, removed=(machine.chips[1].address,)))
    firmware.activate(host, flash, check_mode=False)
    assert (is_due(host, flash), rig.happened(NAME, "tt-flash")) == (False, [])


def test_the_probe_of_the_device_services_does_not_start_beside_a_workload(rig, host, monkeypatch):
    rig.fault(NAME, "device-held")
    with monkeypatch.context() as patch, pytest.raises(_runner.CalledOffError):  # noqa: PT012
        patch.setattr(_runner.subprocess, "Popen", lambda *_, **__: pytest.fail("it was started"))
        _runner.probe(host, lambda: False, readings=True)
