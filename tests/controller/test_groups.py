"""upgradePolicy.groupBy by the controller, with real fabric agents."""

import pytest
from support.controller import Controller, everywhere
from support.lab import LINGERS, NEW, OLD
from support.meshes import cable, cordon_changes, grouped, join, start_fabric_agent

A, B = ["tt-0001", "tt-0002"], ["tt-0003", "tt-0004", "tt-0005"]


def cabled(rig, controller, node):
    cable(rig, node, 6, 7)
    start_fabric_agent(rig, node)
    path = f"/apis/ttfleet.io/v1alpha1/nodetopologies/{node}"
    controller.until(lambda: rig.api.get(path), "the topology")


def test_groups_go_one_after_another_and_return_when_their_links_have(make_rig):
    rig = make_rig(nodes=5, instant=True)
    join(rig, "a", *A)
    join(rig, "b", *B)
    rig.add_pod("rank", B[1], metadata=LINGERS)
    controller = Controller(rig)
    cabled(rig, controller, B[0])
    rig.ttfleet("pause")
    rig.apply(grouped("driver"), grouped("firmware"))
    rig.ttfleet("resume")

    waiting = {B[0]: "Draining/WaitingForGroup", B[1]: "Draining/Draining", B[2]: "Draining/WaitingForGroup"}
    controller.until(lambda: rig.states("driver").items() >= waiting.items(), "the second group's drain")
    assert [rig.versions(name) for name in (*A, *B)] == [NEW] * 2 + [OLD] * 3
    cable(rig, B[0], 6)
    rig.kubectl("patch", "pod", "rank", "--type=merge", '--patch={"metadata": {"finalizers": null}}')
    controller.until(lambda: "chip 1.0 channel 7" in rig.entry("driver", B[0]).get("message", ""), "the check")
    assert all(map(rig.is_cordoned, B))
    cable(rig, B[0], 6, 7)

    controller.reaches("driver", everywhere("Done/Ready", 5))
    assert cordon_changes(rig, [*A, *B]) == "++--+++---"
    assert "ttfleet.io/check-links" not in rig.node(B[0])["metadata"]["annotations"]
    assert [entry for entry in controller.said("") if entry["level"] == "error"] == []


def test_a_link_that_stays_down_halts_the_rollout_until_it_is_mended_and_retried(make_rig):
    rig = make_rig(nodes=3, instant=True)
    join(rig, "a", *A)
    rig.add_pod("rank", A[1], metadata=LINGERS)
    controller = Controller(rig, NODE_NAME="tt-0003")
    cabled(rig, controller, A[0])
    rig.apply(grouped("driver", haltOnFailure=True))
    controller.until(lambda: rig.states("driver").get(A[0]) == "Draining/WaitingForGroup", "the drain")
    cable(rig, A[0], 7)
    rig.kubectl("patch", "pod", "rank", "--type=merge", '--patch={"metadata": {"finalizers": null}}')

    controller.reaches("driver", {A[0]: "Failed/LinksLost", A[1]: "Done/Ready", "tt-0003": "Pending/RolloutHalted"})
    assert cordon_changes(rig, A) == "++--"
    assert "LinksLost" in rig.ttfleet("doctor", ok=False)
    cable(rig, A[0], 6, 7)
    rig.ttfleet("retry")
    controller.reaches("driver", everywhere("Done/Ready", 3))
    assert cordon_changes(rig, A) == "++--"


def test_a_blocked_group_starts_no_run_until_its_member_is_free(make_rig):
    rig = make_rig(nodes=2, instant=True)
    join(rig, "a", *A)
    rig.kubectl("cordon", A[1])
    controller = Controller(rig)
    rig.apply(grouped("driver"))
    controller.reaches("driver", {A[0]: "Pending/GroupBlocked", A[1]: "Pending/ExternalCordon"})
    runs = controller.runs
    controller.settles()
    assert controller.runs == runs

    rig.kubectl("uncordon", A[1])
    controller.reaches("driver", everywhere("Done/Ready", 2))


@pytest.mark.parametrize("sizes", [(17, 2), pytest.param((32, 32), marks=pytest.mark.slow)], ids=str)
def test_two_groups_need_one_run(make_rig, sizes):
    """17 members are more than the threads that may call the API at once."""
    rig, names = make_rig(nodes=sum(sizes), instant=True), list(everywhere("", sum(sizes)))
    join(rig, "a", *names[: sizes[0]])
    join(rig, "b", *names[sizes[0] :])
    controller = Controller(rig)
    rig.apply(grouped("driver"))
    controller.reaches("driver", everywhere("Done/Ready", len(names)))
    assert cordon_changes(rig, names) in {"".join("+" * n + "-" * n for n in order) for order in (sizes, sizes[::-1])}
    assert controller.runs == 1
