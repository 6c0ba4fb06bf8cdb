"""`ttfleet inventory`, `init` and `rollback`, from snapshots on."""

import csv
import io
import json
from dataclasses import replace

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.apps.cli import _inventory
from ansible_collections.ttfleet.tenstorrent.apps.cli._main import main
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.bundle_record import WrittenBundle
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._turns import Software, Turn
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._versions import FlashRules
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.components.registry import software_of
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.fleet.matching import claims
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy_loader import read_policies
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.generated_policies import as_it_runs
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.inventory import entry_of
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.way_back import way_back
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.work.needs import need
from support.builders import NOW, facts, node, policy, snapshot

SHA = "ab" * 32
OLD, NEW = facts(), facts("2.8.0", ("19.8.0.0",) * 2)
CUSTOM = replace(OLD, driver=replace(OLD.driver, custom_source=True, loaded_source=SHA, installed_source=SHA))


def fleet(*policies, **hosts):
    """A host of None cannot be read."""
    nodes = {name: node(name, {"kubernetes.io/hostname": f"host-{name}"}) for name in hosts}
    return [snapshot(*policies, node=nodes[name], facts=host) for name, host in hosts.items()]


def applied(generated, snapshots):
    """Each node's policies, once the manifests have been through a file."""
    policies = read_policies(yaml.safe_dump_all(generated.manifests).encode(), "generated.yml")
    found = {one.node.name: claims(policies, one.node, require_presence=True) for one in snapshots}
    assert not any(claim.conflicts for claim in found.values())
    return {name: claim.owners for name, claim in found.items()}


def versions(generated, snapshots):
    return {name: [one.version for one in owners] for name, owners in applied(generated, snapshots).items()}


def turn(before, after, *kinds):
    before = before if isinstance(before, Software) else software_of(before)
    keys = tuple(f"{kind}/fleet" for kind in kinds or ("driver", "firmware"))
    return Turn(NOW, NOW + 9, before, software_of(after), "Done", "controller", policies=keys)


def test_the_odd_one_stands_out_among_a_thousand():
    hosts = {f"n{number:04}": OLD for number in range(1000)} | {
        "n0500": facts(stalled=("0000:01:00.0",)),
        "n0007": None,
    }
    lines = _inventory._as_text([entry_of(one) for one in fleet(**hosts)], 0, wide=False).splitlines()
    assert [line.split()[0] for line in lines] == ["COUNT", "998", "1", "no", "1", "chip"]
    assert lines[-2].split()[-2:] == ["NO", "n0500"]


@pytest.mark.parametrize(
    ("host", "owner", "healthy"),
    [(facts(dkms=("x",)), "dkms", True), (facts(None), None, False), (facts(busy=True), "other", None)],
)
def test_an_entry_says_who_owns_the_driver_and_whether_the_host_is_healthy(host, owner, healthy):
    entry = entry_of(fleet(n1=host)[0]).to_dict()
    assert (entry["driverOwner"], entry["healthy"], entry["boards"]) == (owner, healthy, ["n150", "n150"])


@pytest.mark.parametrize("text", ["=cmd|'/c calc'!A1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1"])
def test_a_hosts_text_is_no_formula_in_csv(text, capsys):
    _inventory._write_csv([entry_of(fleet(n1=replace(OLD, kernel=f'{text},"x"'))[0])])
    (row,) = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert (row["kernel"][0], row["kernel"][-4:], row["driver"]) == ("'", ',"x"', "2.7.0")


def test_a_uniform_fleet_gets_two_plain_policies():
    generated = as_it_runs(fleet(a=OLD, b=OLD), is_whole_fleet=True)
    assert [one["spec"] for one in generated.manifests] == [
        {"version": "2.7.0", "nodeAffinity": {}},
        {"version": "19.6.0", "nodeAffinity": {}},
    ]


@pytest.mark.parametrize("is_whole_fleet", [True, False])
def test_no_node_of_a_mixed_fleet_is_disturbed(is_whole_fleet):
    snapshots = fleet(
        a=OLD,
        b=OLD,
        c=NEW,
        custom=replace(CUSTOM, bundle=WrittenBundle("19.6.0.0", SHA, True)),
        dkms=facts("1.34", ("80.17.0.0",) * 2, dkms=("x",)),
        candidate=facts("2.8.0-rc1", ("19.8.0.1",) * 2),
        split=facts(firmware=("19.6.0.0", "19.8.0.0")),
        strange=facts("2.8.0+local"),
        unloaded=facts(None),
        unread=None,
    )
    generated = as_it_runs(snapshots, is_whole_fleet=is_whole_fleet)
    owners = applied(generated, snapshots)
    needs = {need(one, seen.progress).name for seen in snapshots for one in owners[seen.node.name]}
    assert needs == {"NOTHING", "HOST_MANAGED"}
    left_out = {name: 2 - len(policies) for name, policies in owners.items() if len(policies) < 2}
    assert left_out == {"split": 1, "strange": 1, "unloaded": 2, "unread": 2}
    assert all(name in " ".join(generated.lines()) for name in left_out)
    assert bool(applied(generated, fleet(later=OLD))["later"]) == is_whole_fleet


def test_the_vendors_tested_set(tmp_path, capsys, serve):
    golden = {"kmd": "2.10.0", "firmware": "19.13.1", "smi": "6.1.0", "sfpi": "7.0.0"}
    (tmp_path / "golden.json").write_text(json.dumps(golden), encoding="utf-8-sig")
    for place in (tmp_path, serve(tmp_path)[0]):
        assert main(["init", "--golden", f"{place}/golden.json"]) == 0
        printed = capsys.readouterr().out
        assert [one.version for one in read_policies(printed.encode(), "")] == ["2.10.0", "19.13.1"]
        assert "bringup_tt_smi_version=6.1.0" in printed


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<html>", "it is not JSON"),
        ("[" * 100_000, "it is not JSON"),
        ("[]", "must be a JSON object"),
        ('{"kmd": "2.10.0"}', "firmware: is missing"),
        ('{"kmd": 2.10}', "kmd: must be a version in quotes"),
        ('{"kmd": "{{ x }}"}', "kmd: "),
        (" " * (2 << 20), "at most 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_golden_file_is_named(tmp_path, capsys, text, cause):
    (tmp_path / "golden.json").write_text(text)
    assert main(["init", "--golden", str(tmp_path / "golden.json")]) == 2
    printed = capsys.readouterr()
    assert (printed.out, f"{tmp_path}/golden.json: " in printed.err, cause in printed.err) == ("", True, True)


def test_the_way_back_keeps_a_policys_name_and_rules_and_drops_what_was_about_the_new_version():
    source = {"bundleURL": "https://example.com/new", "flasher": {"forceWrite": True, "image": "mine"}}
    policies = policy("driver", "d", upgrade={"maxParallel": 3}, paused=True), policy("firmware", "f", **source)
    snapshots = fleet(*policies, a=NEW, unreached=OLD)
    generated = way_back(snapshots, {"a": turn(OLD, NEW)}, is_whole_fleet=True)
    assert {one["metadata"]["name"]: one["spec"] for one in generated.manifests} == {
        "d": {"version": "2.7.0", "nodeAffinity": {}, "upgradePolicy": {"maxParallel": 3}},
        "f": {"version": "19.6.0", "nodeAffinity": {}, "flasher": {"image": "mine", "allowDowngrade": True}},
    }


@pytest.mark.parametrize("policies", [(), (policy("driver"),)])
def test_each_node_goes_back_to_its_own_past_and_no_other_moves(policies):
    snapshots = fleet(*policies, a=NEW, b=NEW, c=NEW, ahead=NEW)
    turns = {
        name: turn(facts(version, ("19.8.0.0",) * 2), NEW, "driver")
        for name, version in zip("abc", ("2.7.0", "2.7.0", "2.6.0"), strict=True)
    }
    found = versions(way_back(snapshots, turns, is_whole_fleet=True), snapshots)
    assert found == {"a": ["2.7.0"], "b": ["2.7.0"], "c": ["2.6.0"], "ahead": ["2.8.0"] * len(policies)}


@pytest.mark.parametrize(
    ("before", "said", "stays"),
    [
        (
            facts(firmware=("18.12.1.0",) * 2),
            "firmware CANNOT BE UNDONE: firmware 18.12.1.0 is a lower major",
            "19.8.0",
        ),
        (facts(firmware=("19.5.0.0", "19.6.0.0")), "firmware CANNOT BE UNDONE: its chips run different", "19.8.0"),
        (CUSTOM, f"driver CANNOT BE UNDONE: 2.7.0 came from a download with the SHA-256 {SHA}", "2.8.0"),
        (Software({"firmware": "19.6.0.0"}), "driver CANNOT BE UNDONE: it ran none", "2.8.0"),
    ],
)
def test_what_cannot_be_undone_is_said_and_left_as_it_is(before, said, stays):
    snapshots = fleet(policy("driver"), policy("firmware"), a=NEW, odd=NEW)
    generated = way_back(snapshots, {"a": turn(OLD, NEW), "odd": turn(before, NEW)}, is_whole_fleet=True)
    assert any(line.startswith(f"odd: its {said}") for line in generated.lines()), generated.lines()
    assert stays in versions(generated, snapshots)["odd"]
    assert versions(generated, snapshots)["a"] == ["2.7.0", "19.6.0"]


@pytest.mark.parametrize("policies", [(), (policy("firmware"),)])
def test_a_node_that_is_being_flashed_may_go_down(policies):
    under_way = replace(turn(OLD, NEW, "firmware"), ended=None, after=Software())
    for host in (facts(busy=True), OLD):
        (manifest,) = way_back(fleet(*policies, a=host), {"a": under_way}, is_whole_fleet=True).manifests
        assert manifest["spec"]["flasher"] == {"allowDowngrade": True}


def test_a_new_policy_takes_no_name_that_is_in_use_and_a_canarys_selector_stays_where_it_selects():
    rules = {"canary": {"selector": "kubernetes.io/hostname=host-a"}}
    policies = (
        policy("driver", upgrade=rules),
        policy("driver", "fleet-2-6-0", nodeAffinity={"matchLabels": {"z": "z"}}),
    )
    turns = {"a": turn(OLD, NEW, "driver"), "b": turn(OLD, NEW, "driver"), "c": turn(facts("2.6.0"), NEW, "driver")}
    generated = way_back(fleet(*policies, a=NEW, b=NEW, c=NEW), turns, is_whole_fleet=True)
    drivers = (one for one in generated.manifests if one["kind"] == "TenstorrentDriverPolicy")
    found = {one["metadata"]["name"]: one["spec"]["upgradePolicy"] for one in drivers}
    assert found == {"fleet": rules, "fleet-2-6-0-2": {"canary": {}}}


def test_what_a_clusters_policy_had_set_is_unset_and_dkms_keeps_a_node_that_was_not_reached():
    given = policy("driver", file="", paused=True, takeOver=True, source={"url": "https://example.com/x"})
    snapshots = fleet(given, a=NEW, b=facts(dkms=("x",)))
    generated = way_back(snapshots, {"a": turn(facts("2.7.0", ("19.8.0.0",) * 2), NEW, "driver")}, is_whole_fleet=True)
    (manifest,) = generated.manifests
    assert manifest["spec"] == {"version": "2.7.0", "nodeAffinity": {}, "paused": False, "takeOver": False}
    assert any("loses spec.source" in line for line in generated.lines())


def test_allow_downgrade_goes_down_within_a_major_version_and_forces_nothing_else():
    rules = FlashRules("19.6.0.0", allow_downgrade=True)
    assert (rules.refusal({"a": "19.8.0.0"}), rules.would_be_skipped({"a": "19.8.0.0"})) == (None, True)
    assert (rules.forces({"a": "19.8.0.0"}), rules.would_be_skipped({"a": "19.5.0.0"})) == (False, False)
    assert "a lower major version needs" in rules.refusal({"a": "20.0.0.0"})
    assert "one major version at a time" in rules.refusal({"a": "17.0.0.0"})
