"""The inventory plugin, against a real API server."""

import json

import yaml
from support import awx
from support.builders import manifest
from support.lab import NEW_DRIVER, OLD, eventually

REPORTS = "/apis/ttfleet.io/v1alpha1/nodereports"
PLUGIN = {"plugin": "ttfleet.tenstorrent.nodes"}


def test_device_nodes_become_grouped_hosts_that_a_rollout_takes(make_rig):
    rig = make_rig(nodes=2, plain_nodes=1)
    eventually(lambda: len(list(rig.api.items(REPORTS))) == 2, "the agents")
    rig.kubectl("label", "node", "tt-0002", "rack=r.1")
    rig.apply(manifest("driver", "rack-one", nodeAffinity={"matchLabels": {"rack": "r.1"}}))
    # A node that no agent overwrites, whose own words would be templates.
    addresses = [{"type": "InternalIP", "address": "{{ 6 * 7 }}"}, {"type": "ExternalIP", "address": "127.0.0.9"}]
    labels = rig.labels("tt-0001")
    rig.api.call(
        "POST", "/api/v1/nodes", {"metadata": {"name": "odd", "labels": labels}, "status": {"addresses": addresses}}
    )
    report = rig.api.get(f"{REPORTS}/tt-0001")
    report["spec"]["facts"]["boot_id"], report["spec"]["facts"]["driver"]["loaded"] = "", "{{ 6 * 7 }}"
    rig.api.call("POST", REPORTS, {**report, "metadata": {"name": "odd"}})
    credential, authority = awx.kubernetes_credential(rig)
    (rig.folder / "ca").write_text(authority)
    credential |= {"K8S_AUTH_VERIFY_SSL": "True", "K8S_AUTH_SSL_CA_CERT": str(rig.folder / "ca")}
    del rig.env["KUBECONFIG"]
    source = PLUGIN | {
        "kubeconfig": str(rig.lab.kubeconfig),
        "keyed_groups": [{"key": "ttfleet_node.labels.rack", "prefix": "rack"}],
        "groups": {"serving": "not ttfleet_node.cordoned"},
        "compose": {"runs": "ttfleet_node.driver"},
    }
    rig.env["ANSIBLE_INVENTORY"] = rig.write("cluster.ttfleet.yml", source)

    rig.start("ansible-inventory", "--list", "--output=list.json").wait()
    text = (rig.folder / "list.json").read_text()
    listed = json.loads(text, object_hook=lambda one: one.get("__ansible_unsafe", one))
    groups = {name: one["hosts"] for name, one in listed.items() if "hosts" in one}
    assert "{{" not in text
    assert listed["_meta"]["hostvars"]["odd"]["ansible_host"] == "127.0.0.9"
    assert listed["_meta"]["hostvars"]["tt-0001"]["runs"] == "2.7.0"
    assert groups.pop("driver_2_7_0") == ["tt-0001", "tt-0002"]
    assert groups.pop("policy_driver_rack_one") == groups.pop("rack_r_1") == ["tt-0002"]
    for name in ("tenstorrent", "board_n150", "firmware_19_6_0_0", "serving"):
        assert groups.pop(name) == ["odd", "tt-0001", "tt-0002"]
    assert list(groups.values()) == [["odd"]]

    # The lab's hosts need its variables to be reached; the cluster is known only through the plugin.
    lab = yaml.safe_load(rig.lab.inventory.read_text())["all"]
    (rig.folder / "host_vars").mkdir()
    rig.write("host_vars/tt-0002.yml", lab["vars"] | lab["children"]["nodes"]["hosts"]["tt-0002"])
    rig.rollout(args=["--limit", "policy_driver_rack_one"])
    assert (rig.versions("tt-0001"), rig.versions("tt-0002"), rig.cordon_order()) == (OLD, NEW_DRIVER, ["tt-0002"])

    def hosts(ok=True, env=None, **options):
        rig.write("cluster.ttfleet.yml", PLUGIN | options)
        run = rig.start("ansible", "all", "--list-hosts", ANSIBLE_INVENTORY_UNPARSED_FAILED="true", **(env or {}))
        return " ".join(run.wait(ok=ok).output.split())

    assert hosts(env=credential, label_selector="rack").endswith("hosts (1): tt-0002")
    assert "did you mean label_selector" in hosts(ok=False, labelselector="rack")
    assert "label_selector: has no value" in hosts(ok=False, env=credential, label_selector=None)
    assert "no cluster is configured" in hosts(ok=False)
