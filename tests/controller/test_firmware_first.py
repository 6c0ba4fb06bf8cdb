"""Chips whose firmware the new driver could not read are flashed first, in the same drain."""

from support.builders import manifest
from support.controller import Controller

NODE, BARE = "tt-0001", "bare-0001"


def test_the_playbook_and_the_controller_flash_before_they_swap(make_rig):
    rig = make_rig(nodes=1, bare_hosts=1, kmd="1.34", firmware="80.17.0.0")
    driver, firmware, only_bare = manifest("driver"), manifest("firmware", version="18.12.1"), ("--limit", BARE)
    assert "IncompatibleVersions" in rig.rollout(driver, args=only_bare, ok=False).row(BARE)
    steps = ["firmware 80.17.0.0 -> 18.12.1.0", "driver 1.34 -> 2.8.0"]
    assert rig.plan(driver, firmware)[NODE]["steps"] == ["cordon", "drain", *steps, "uncordon"]
    rig.rollout(driver, firmware, args=only_bare)

    controller = Controller(rig)
    rig.apply(driver)
    controller.reaches("driver", {NODE: "Pending/IncompatibleVersions"})
    rig.apply(firmware)
    controller.reaches("driver", {NODE: "Done/Ready"})

    for host in (BARE, NODE):
        events = [one["event"] for one in rig.happened(host, "reset", "rmmod")]
        assert (events, rig.versions(host)) == (["reset", "rmmod"], ("2.8.0", "18.12.1.0"))
    assert rig.cordons()[0] == {NODE: 1}
