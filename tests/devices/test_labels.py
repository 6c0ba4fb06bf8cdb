"""Discovery and the labeller."""

import json

from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks.cordon import RECEIPT
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import PRESENCE_LABEL
from support import chips
from support.lab import eventually

A, B = "0000:01:00.0", "0000:02:00.0"
COUNT, GROUP = "tenstorrent.com/accelerator.count", "tenstorrent.com/fabric.group"


def test_labels_come_and_go_with_the_card_but_not_under_nfd_or_in_mid_turn(cluster, make_node):
    plain, under_nfd, in_turn, ordinary = nodes = [make_node(), *(make_node([A]) for _ in range(3))]
    under_nfd.annotate("nfd.node.kubernetes.io/feature-labels", "cpu-model.family")
    in_turn.annotate(RECEIPT, "{}")
    ordinary.plug(B, None, "n300")  # with no driver
    cluster.start("ttfleet", "labeller")
    for node in nodes:
        node.start("discovery")

    eventually(lambda: all(COUNT in node.labels for node in nodes[1:]) and plain.report["spec"], "the labels")
    assert [PRESENCE_LABEL in node.labels for node in nodes] == [False, False, True, True]
    assert (ordinary.labels[COUNT], ordinary.labels["tenstorrent.com/accelerator.products"]) == ("2", "n150.n300")

    in_turn.unplug(A)
    eventually(lambda: not in_turn.report["spec"]["cards"]["count"], "the report")
    for address in (A, B):
        ordinary.unplug(address)
    eventually(lambda: not ordinary.labels, "the labels to go")
    assert PRESENCE_LABEL in in_turn.labels

    cluster.kubectl("delete", "node", ordinary.name)
    eventually(lambda: not ordinary.report["spec"], "its report to go")


def test_hosts_get_their_group_and_keep_it_while_one_is_upgraded(cluster, make_node):
    first, second, third = nodes = [make_node([A]) for _ in range(3)]
    exits = {first: [(0, 4, 20, 4)], second: [(0, 4, 10, 4), (0, 5, 10, 5)], third: []}
    for number, node in enumerate(nodes, start=1):
        (node.files / "d.yaml").write_text(chips.descriptor([A], first_id=10 * number, exits=exits[node]))
        node.start("fabric-agent", f"--listen=unix:{node.files}/s", f"--descriptor={node.files}/d.yaml")
    (plan := first.files / "plan.textproto").write_text("not a descriptor")
    labeller = cluster.start("ttfleet", "labeller", f"--factory={plan}")

    def groups():
        return [node.labels.get(GROUP) for node in nodes]

    eventually(lambda: groups() == [first.name, first.name, third.name], "the groups")
    assert "plan.textproto:1" in labeller.output

    second.annotate(RECEIPT, "{}")
    second.unplug(A)
    eventually(lambda: [one["peer"] for one in first.report["status"]["faults"]] == [""], "the lost link")
    assert (groups()[:2], first.labels[f"{GROUP}-size"]) == ([first.name] * 2, "2")
    second.plug(A, 0)
    second.annotate(RECEIPT, None)

    plan.write_text(chips.factory([node.name for node in nodes], [((1, 1, 0, 9), (2, 1, 0, 9))]))
    eventually(
        lambda: groups() == [first.name] * 3 and len(second.report["status"]["faults"]) == 2, "the plan to count"
    )
    assert third.labels["tenstorrent.com/datacenter.shelf-u"] == "3"
    eventually(lambda: third.report["status"]["group"] == first.name, "the last status")
    shown = json.loads(cluster.ttfleet("topology", "-o", "json"))
    assert {one["group"] for one in shown["hosts"] if one["name"] == third.name} == {first.name}
    assert [one["kind"] for one in shown["faults"] if one["host"] == second.name] == ["OneSided", "Missing"]
