from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import InputError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.fleet import matching
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.fleet.host_identity import (
    InventoryHost,
    NodeFinder,
)
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.node import Node
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.selectors import Selector, label_value
from support.builders import facts, node, policy


def claims(policies, labels=None):
    return matching.claims(policies, node(labels=labels), require_presence=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(
            (text, True)
            for text in ("", "a=1", "a==1", "a", "!c", "c!=1", "a in (1, 2),b notin (y)", " a = 1 , b ", "a<2")
        ),
        *((text, False) for text in ("a=2", "c", "!a", "a!=1", "b notin (x)", "a=1,c", "a>1", "c=")),
    ],
)
def test_kubectl_selector_syntax(text, expected):
    assert Selector.from_text(text).matches({"a": "1", "b": "x"}) is expected


@pytest.mark.parametrize("text", ["a in b", "a=1,", ",", "!a=1", "a b", "a=(1)", "-a", "a>x", "a in (b"])
def test_malformed_selectors_are_refused(text):
    with pytest.raises(ValueError, match=r"cannot read|not a valid"):
        Selector.from_text(text)


def test_long_names_get_distinct_valid_label_values():
    one, other = label_value("a" * 200), label_value("a" * 201)
    assert one != other
    assert Selector.from_text(f"k={one}").matches({"k": label_value("a" * 200)})


def test_no_match_says_which_condition_excluded_each_host():
    nodes = [node("a"), Node("b", {"pool": "x"}), node("c", {"pool": "x", "driver.tenstorrent.com/skip": "true"})]
    why = matching.why_no_match(
        policy("driver", nodeAffinity={"matchLabels": {"pool": "x"}}), nodes, require_presence=True
    )
    assert "a: the selector asks for pool=x" in why
    assert "b: the label feature.node.kubernetes.io/pci-1200_1e52.present=true is missing" in why
    assert "c: the label driver.tenstorrent.com/skip=true is set" in why


def test_each_kind_has_its_own_skip_label_and_only_true_counts():
    both = [policy("driver"), policy("firmware")]
    assert claims(both, {"driver.tenstorrent.com/skip": "true"}).keys == {"firmware/fleet"}
    assert len(claims(both, {"driver.tenstorrent.com/skip": "no"}).owners) == 2


def test_the_presence_label_can_be_waived():
    assert matching.exclusion(policy("driver"), Node("n"), require_presence=False) is None


def test_the_incumbent_keeps_the_node_until_it_stops_selecting_it():
    first, second = policy("firmware", "first"), policy("firmware", "second")
    owned = {"firmware.tenstorrent.com/owned-by": "second"}
    assert claims([first, second]).owners == (first,)
    assert claims([first, second], owned).owners == (second,)
    ((loser, status),) = claims([first, second], owned).conflicts
    assert (loser, status.reason) == (first, "NodeConflict")
    assert "second" in status.message
    assert claims([first], owned).owners == (first,)


def test_a_file_yields_to_the_cluster_unless_it_is_the_same_policy():
    in_cluster = policy("driver", file="")
    rival = claims(
        matching.combine([in_cluster], [policy("driver", version="2.9.0")]), {"ttfleet.io/driver-owned-by": "fleet"}
    )
    assert (rival.owners, len(rival.conflicts)) == ((), 1)
    same = claims(matching.combine([in_cluster], [policy("driver")]))
    assert ([owner.file for owner in same.owners], same.conflicts) == ([""], ())


def test_a_cluster_policy_leaves_bare_hosts_to_files():
    policies = matching.combine([policy("driver", "theirs", file="")], [policy("driver")])
    assert [one.name for one in matching.claims(policies, node(in_cluster=False), require_presence=True).owners] == [
        "fleet"
    ]


class TestFindingAHostsNode:
    NODES = (Node("a", boot_id="boot-a", addresses=("10.0.0.1",)), Node("b", boot_id="boot-b"))

    def find(self, host, seen):
        return NodeFinder(self.NODES).find(host, seen)

    @pytest.mark.parametrize(
        ("host", "seen", "expected"),
        [
            (InventoryHost("rack1"), facts(boot_id="boot-b"), "b"),
            (InventoryHost("a"), facts(boot_id="boot-b", kubelet=True), "b"),
            (InventoryHost("rack1"), facts(boot_id="new", kubelet=True, hostname="A"), "a"),
            (InventoryHost("rack1", address="10.0.0.1"), None, "a"),
            (InventoryHost("rack1", node_name="b"), facts(boot_id="new"), "b"),
        ],
    )
    def test_found(self, host, seen, expected):
        found, obstacle = self.find(host, seen)
        assert (found.name, found.in_cluster, obstacle) == (expected, True, None)

    def test_a_kubelet_with_no_node_never_passes_for_a_bare_host(self):
        stranger = facts(boot_id="other", kubelet=True)
        assert self.find(InventoryHost("c"), stranger)[1].reason == "NodeNotFound"
        assert self.find(InventoryHost("c", standalone=True), stranger)[1] is None

    def test_a_bare_host_is_labelled_from_its_facts_and_the_inventory(self):
        host = InventoryHost("c", labels={"pool": "x"})
        wanted = policy("driver", nodeAffinity={"matchLabels": {"pool": "x", "kubernetes.io/hostname": "c"}})
        assert matching.exclusion(wanted, self.find(host, facts())[0], require_presence=True) is None
        without = self.find(host, replace(facts(), devices=()))[0]
        assert matching.exclusion(wanted, without, require_presence=True) == "there is no Tenstorrent device"

    @pytest.mark.parametrize("name", ["missing", "a"])
    def test_a_wrong_node_name_is_an_error(self, name):
        with pytest.raises(InputError, match="ttfleet_node_name"):
            self.find(InventoryHost("c", node_name=name), facts(boot_id="boot-b"))

    def test_one_machine_under_two_names_is_an_error(self):
        finder = NodeFinder([])
        finder.find(InventoryHost("one"), facts(boot_id="same"))
        with pytest.raises(InputError, match="one and two are the same machine"):
            finder.find(InventoryHost("two"), facts(boot_id="same"))
