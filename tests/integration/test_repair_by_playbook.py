"""A RepairPolicy in a file, and `ttfleet reset` with no controller."""

from support.builders import manifest

HUNG, GONE = "bare-0001", "bare-0002"


def test_bare_hosts_are_repaired_with_their_services_stopped(make_rig):
    rig = make_rig(cluster=False, bare_hosts=2)
    rig.on_host(HUNG, "systemctl", "start", "tt-workload")
    for host, fault in ((HUNG, "needs-reboot"), (HUNG, "chip-hung"), (GONE, "chip-off-bus")):
        rig.fault(host, fault)
    policy = manifest("repair", afterSeconds=1, maxUnhealthy=2, actions=["rescan", "reset", "reboot"])

    run = rig.rollout(policy, ttfleet_services=["tt-workload"])

    assert all(run.row(host).endswith("Done Healthy") for host in (HUNG, GONE))
    assert [event["args"][0] for event in rig.happened(HUNG, "systemctl") if event["args"][0] != "show"] == [
        *("start", "stop", "reboot", "start")
    ]
    assert (rig.happened(GONE, "reset"), {event["holders"] for event in rig.happened(HUNG, "reset")}) == ([], {0})


def test_a_reset_by_hand_upgrades_nothing_and_leaves_no_mark(make_rig):
    rig = make_rig(nodes=2)
    rig.apply(manifest("driver", drain={"force": True}))
    rig.add_pod("training", "tt-0001", owned=False, opens=True)

    assert "tt-0001: reset, and healthy" in rig.ttfleet("reset", "tt-0001")

    assert (rig.cordons()[0], rig.is_cordoned("tt-0001"), rig.versions("tt-0001")[0]) == (
        {"tt-0001": 1},
        False,
        "2.7.0",
    )
    assert ([event["holders"] for event in rig.happened("tt-0001", "reset")], rig.happened("tt-0002", "reset")) == (
        [0],
        [],
    )
    assert "repair" not in str(rig.labels("tt-0001"))
