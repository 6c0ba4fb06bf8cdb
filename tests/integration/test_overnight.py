"""The playbook, left alone: canaries, gates, windows, kindness to workloads, notifications and the ways out."""

from datetime import UTC, datetime, timedelta

from support.builders import manifest
from support.lab import NEW_DRIVER, OLD, eventually
from support.prometheus import free_address, start_prometheus
from support.receiver import TOKEN


def test_the_plan_and_the_run_agree_on_canaries_idle_nodes_and_blocked_ones(make_rig, receiver):
    rig = make_rig(nodes=4)
    rig.add_pod("kept", "tt-0001")
    rig.protect("kept")
    rig.add_pod("bystander", "tt-0001")
    rig.add_pod("busy", "tt-0002")
    policy = manifest("driver", upgrade={"canary": {"soakSeconds": 6}})
    rig.apply(policy)
    order = ["tt-0003", "tt-0004", "tt-0002", "tt-0001"]
    plan = rig.plan(policy)
    assert ([plan[name]["wave"] for name in order], plan["tt-0003"]["steps"][-1]) == ([1, 2, 3, 4], "soak as a canary")

    run = rig.start_rollout(ttfleet_webhook_url=receiver.url, args=["--forks=3"])
    eventually(lambda: rig.states("driver").get("tt-0004") == "Pending/CanarySoaking", "the soak")
    assert rig.states("driver")["tt-0001"] == "Pending/EvictionBlocked"
    assert (rig.cordon_order(), len(rig.pods())) == (["tt-0003"], 3)
    eventually(lambda: rig.states("driver")["tt-0001"] == "Draining/EvictionBlocked", "the blocked node's drain")
    eventually(lambda: rig.condition("driver", of="Stalled")["status"] == "True", "the hitch to count as a stall")
    stalled = rig.condition("driver", of="Stalled")
    assert (stalled["reason"], "default/kept" in stalled["message"]) == ("EvictionBlocked", True)
    rig.kubectl("delete", "pdb", "keep-kept")
    run.wait()

    assert rig.cordon_order() == order
    assert rig.happened("tt-0004", "rmmod")[0]["time"] > rig.happened("tt-0003", "rmmod")[0]["time"] + 6
    assert (receiver.events, TOKEN in run.output) == (["start", "completion"], False)


def test_gates_hold_back_only_new_nodes(make_rig):
    rig, address = make_rig(nodes=2), free_address()
    storage = {"apiVersion": "v1", "kind": "Node", "selector": "kubernetes.io/hostname"}
    gates = [
        {"name": "storage", "object": storage, "expression": "!(spec.unschedulable)", "stableSeconds": 2},
        {"name": "metrics", "prometheus": {"url": f"http://user:{TOKEN}@{address}", "query": "up == 1"}},
    ]
    policy = manifest("driver", upgrade={"maxParallel": 1, "healthGates": gates})
    (blocker,) = rig.plan(policy, args=["--from-labels"])["tt-0001"]["blockedBy"]
    assert "metrics" in blocker
    assert f"it cannot be read: http://{address}: " in blocker
    rig.apply(policy)
    rig.fault("tt-0001", "slow-load=5")
    run = rig.start_rollout()
    eventually(lambda: set(rig.states("driver").values()) == {"Pending/HealthGateClosed"}, "the closed gate")
    assert not rig.cordon_order()

    start_prometheus(rig, address)
    run.wait()
    # Our own cordon closed the first gate, which delayed the second node and harmed neither.
    assert [rig.versions(name) for name in ("tt-0001", "tt-0002")] == [NEW_DRIVER] * 2
    assert "HealthGateSettling" in [event["reason"] for event in rig.events("Driver", "tt-0002")]
    assert TOKEN not in run.output


def test_pods_may_finish_first_and_a_rack_loses_one_node_at_a_time(make_rig):
    rig = make_rig(nodes=3)
    for name, rack in zip(("tt-0001", "tt-0002", "tt-0003"), "aab", strict=True):
        rig.kubectl("label", "node", name, f"rack={rack}")
        rig.add_pod(f"on-{name}", name)
    wait = {"podSelector": "app=on-tt-0001"}
    upgrade = {"maxParallel": "100%", "perDomain": {"topologyKey": "rack"}}
    rig.apply(manifest("driver", upgrade=upgrade, drain={"waitForCompletion": wait}))
    rig.fault("tt-0002", "slow-build=3")
    run = rig.start_rollout()

    expected = {"tt-0001": "Draining/WaitingForCompletion", "tt-0002": "Pending/", "tt-0003": "Done/Ready"}
    eventually(lambda: rig.states("driver") == expected, "the other rack to be done")
    assert set(rig.pods()) == {"on-tt-0001", "on-tt-0002"}
    finished = {"status": {"phase": "Succeeded"}}
    rig.api.call("PATCH", "/api/v1/namespaces/default/pods/on-tt-0001/status", finished)
    run.wait()
    assert set(rig.states("driver").values()) == {"Done/Ready"}
    assert set(rig.pods()) == {"on-tt-0001"}


def test_without_a_cluster_a_window_a_pause_a_dead_chip_and_a_release(make_rig, receiver):
    rig = make_rig(cluster=False, bare_hosts=2)
    opens = datetime.now(UTC) + timedelta(hours=2)
    window = {"start": f"{opens:%H}:00", "end": f"{opens + timedelta(hours=1):%H}:00"}
    told = {"ttfleet_webhook_url": receiver.url}
    closed = rig.rollout(manifest("driver", upgrade={"windows": [window]}), **told)
    assert f"the next one opens at {opens:%Y-%m-%dT%H}:00:00Z" in closed.row("bare-0001")
    rig.ttfleet("pause")
    assert "`ttfleet resume` goes ahead" in rig.plan(manifest("driver"))["bare-0001"]["blockedBy"][0]
    assert "Resumed every policy" in rig.ttfleet("resume")
    assert not receiver.events

    rig.fault("bare-0001", "heartbeat-stops")
    halted = rig.rollout(manifest("driver"), ok=False, **told)
    assert "the heartbeat of 0000:01:00.0 stands still" in halted.row("bare-0001")
    assert (rig.versions("bare-0002"), receiver.events) == (OLD, ["start", "failure", "halt"])

    assert "these do or have: bare-0001" in rig.ttfleet("release", "bare-0002", ok=False)
    rig.ttfleet("release", "bare-0001")
    receiver.answering.clear()
    rest = rig.rollout(manifest("driver"), **told)
    assert ("Released" in rest.row("bare-0001"), rig.versions("bare-0002")) == (True, NEW_DRIVER)
    assert "the webhook has not taken 2 of the notifications" in rest.output


def test_a_killed_playbook_is_not_silent(make_rig, receiver):
    rig = make_rig(cluster=False, bare_hosts=1)
    rig.fault("bare-0001", "slow-load=3")
    run = rig.start_rollout(manifest("driver"), ttfleet_webhook_url=receiver.url)
    eventually(lambda: rig.happened("bare-0001", "rmmod"), "the swap")
    run.kill()
    eventually(lambda: receiver.events == ["start", "stall"], "the last words")
    assert "with bare-0001 in mid-turn" in receiver.bodies[1]["text"]
    eventually(lambda: rig.versions("bare-0001") == NEW_DRIVER, "the swap's end")
