"""The modules that talk to the cluster, each used alone."""

from support.builders import GATE, manifest


def idempotent(module, **args):
    """Check mode predicts a change, the task makes it, and then there is none."""
    task = {f"ttfleet.tenstorrent.{module}": args}
    return [
        {**task, "check_mode": True, "register": "dry"},
        {**task, "register": "first"},
        {**task, "register": "second"},
        {**task, "check_mode": True, "register": "dry_again"},
        {
            "assert": {
                "that": ["dry is changed", "first is changed", "second is not changed", "dry_again is not changed"]
            }
        },
    ]


def test_drain(make_rig):
    rig = make_rig(nodes=3)
    rig.add_pod("job", "tt-0001")
    rig.add_pod("web", "tt-0001", device=False)
    rig.add_pod("kept", "tt-0002")
    rig.protect("kept")
    rig.kubectl("cordon", "tt-0003")

    def fails(node, check):
        return {
            "ttfleet.tenstorrent.drain": {"name": node, "timeout": 1},
            "register": "out",
            "failed_when": f"not ({check})",
        }

    rig.play(
        *idempotent("drain", name="tt-0001", full_node=False),
        {"assert": {"that": "dry.evicted == first.evicted == ['default/job']"}},
        *idempotent("drain", name="tt-0001", state="released"),
        fails("tt-0002", "out.reason == 'DrainTimeout' and 'keep-kept' in out.msg"),
        fails("tt-0003", "out.reason == 'ExternalCordon'"),
        {"ttfleet.tenstorrent.drain": {"name": "tt-0003", "state": "released"}},
    )

    assert sorted(rig.pods()) == ["kept", "web"]
    assert [rig.is_cordoned(f"tt-000{n}") for n in (1, 2, 3)] == [False, False, True]
    assert GATE not in rig.node("tt-0001")["metadata"]["labels"]


def test_node_state_and_policy_match(make_rig):
    rig = make_rig(nodes=1, plain_nodes=1)
    rig.apply(manifest("firmware"))
    state = {"name": "tt-0001", "kind": "firmware", "policy": "fleet", "state": "Failed", "reason": "FlashJobFailed"}
    offline = {"policy": rig.write("p.yml", manifest("driver")), "nodes": {"x": {}}, "require_presence_label": False}

    rig.play(
        *idempotent("node_state", **state, detail="it broke", current_version="19.6.0.0"),
        {"ttfleet.tenstorrent.policy_match": {}, "register": "found"},
        {"assert": {"that": ["found.policies[0].nodes == ['tt-0001']", "'cpu-0001' in found.policies[0].excluded"]}},
        {"ttfleet.tenstorrent.policy_match": offline, "register": "found"},
        {"assert": {"that": "found.policies[0].nodes == ['x']"}},
    )

    assert [(event["type"], event["message"]) for event in rig.events("Firmware", "tt-0001")] == [
        ("Warning", "tt-0001: it broke")
    ]
    assert rig.status("firmware")["conditions"][0]["reason"] == "NodesFailed"
    assert rig.node("tt-0001")["metadata"]["labels"]["firmware.tenstorrent.com/upgrade-state"] == "Failed"
