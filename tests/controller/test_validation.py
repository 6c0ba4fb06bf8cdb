"""Validations, the history and the way back, under the controller."""

import json

import yaml
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import DEFAULT_NAMESPACE
from support.builders import BURN_IN, BURN_IN_POD, manifest
from support.controller import Controller, everywhere
from support.lab import NEW, OLD


def test_real_jobs_roll_a_driver_back_and_a_retry_takes_it_on(make_rig):
    rig = make_rig(nodes=1)
    rig.fault("tt-0001", "burn-in-fails")
    rig.apply(manifest("driver", upgrade={"validation": [BURN_IN]}))
    controller = Controller(rig)

    controller.reaches("driver", {"tt-0001": "Failed/ValidationFailed"})
    message = rig.entry("driver", "tt-0001")["message"]
    assert "burn-in exited with code 1: burn-in: chip 0 gave a wrong result" in message
    assert message.endswith("driver 2.7.0 is back, and passes")
    assert (rig.versions("tt-0001"), rig.is_cordoned("tt-0001")) == (OLD, False)
    reasons = [event["reason"] for event in rig.events("Driver", "tt-0001")]
    assert reasons[reasons.index("Validating") :] == ["Validating", "RollingBack", "Validating", "ValidationFailed"]

    rig.fault("tt-0001", "burn-in-fails", clear=True)
    rig.ttfleet("retry")
    controller.reaches("driver", {"tt-0001": "Done/Ready"})
    rig.kubectl("delete", "ttdp", "fleet")
    turns = json.loads(rig.ttfleet("history", "tt-0001", "-o", "json"))["turns"]
    assert [(one["result"], one["after"]["driver"], one["by"]) for one in turns] == [
        ("Failed", "2.7.0", "controller"),
        ("Done", "2.8.0", "controller"),
    ]


def test_a_pod_validates_a_group_and_a_retry_flashes_nothing(make_rig):
    rig = make_rig(nodes=2, instant=True)
    rig.kubectl("label", "nodes", "--all", "mesh=a")
    rig.fault("tt-0001", "slow-flash=2")
    rig.fault("tt-0002", "burn-in-hangs")
    slip = {**BURN_IN_POD, "podTemplate": {"spec": {"containers": [{"name": "main", "imgae": "none"}]}}}
    rig.apply(manifest("firmware", upgrade={"groupBy": "mesh", "validation": [slip]}))
    controller = Controller(rig)
    controller.reaches("firmware", everywhere("Pending/InvalidPolicy", 2))
    assert "imgae" in rig.condition("firmware")["message"]
    assert not rig.cordon_order()

    rig.apply(manifest("firmware", upgrade={"groupBy": "mesh", "validation": [{**BURN_IN_POD, "timeoutSeconds": 12}]}))
    controller.reaches("firmware", {"tt-0001": "Done/FlashSucceeded", "tt-0002": "Failed/ValidationFailed"})
    assert "did not finish within 12 s" in rig.entry("firmware", "tt-0002")["message"]
    assert [rig.is_cordoned(node) for node in ("tt-0001", "tt-0002")] == [False, True]
    resets = [event["time"] for node in ("tt-0001", "tt-0002") for event in rig.happened(node, "reset")]
    assert max(resets) < rig.happened("tt-0001", "burn-in")[0]["time"]
    assert not rig.kubectl("get", "pods", "-n", DEFAULT_NAMESPACE, "--field-selector=status.phase=Running", "-oname")

    rig.fault("tt-0002", "burn-in-hangs", clear=True)
    rig.ttfleet("retry")
    controller.reaches("firmware", everywhere("Done/FlashSucceeded", 2))
    assert (len(rig.happened("tt-0002", "reset")), rig.is_cordoned("tt-0002")) == (1, False)


def test_the_selected_canary_goes_first_and_a_rollback_in_mid_rollout_turns_back(make_rig):
    rig = make_rig(nodes=3, instant=True)
    rig.fault("tt-0001", "slow-flash=25")
    rules = {"canary": {"selector": {"matchLabels": {"canary": "yes"}}}}
    rig.apply(manifest("driver", upgrade=rules), manifest("firmware", upgrade=rules))
    controller = Controller(rig)
    controller.reaches("driver", everywhere("Pending/NoCanary", 3))

    rig.add_pod("busy", "tt-0002")
    rig.kubectl("label", "node", "tt-0003", "canary=yes")
    controller.until(lambda: rig.states("firmware").get("tt-0001") == "Flashing/Flashing", "the second node's flash")
    assert (rig.cordon_order(), rig.versions("tt-0003")) == (["tt-0003", "tt-0001"], NEW)
    rig.ttfleet("pause")
    rig.fault("tt-0001", "slow-flash", clear=True)
    rig.start("sh", "-c", "ttfleet rollback --from-labels >back.yml").wait()
    policies = list(yaml.safe_load_all((rig.folder / "back.yml").read_text()))
    assert [(one["metadata"]["name"], one["spec"]["version"]) for one in policies] == [
        ("fleet", "2.7.0"),
        ("fleet", "19.6.0"),
    ]
    rig.apply(*policies)
    rig.ttfleet("resume")

    controller.reaches("driver", everywhere("Done/Ready", 3))
    controller.until(lambda: rig.condition("firmware")["status"] == "True", "the firmware to be back")
    assert [rig.versions(node) for node in everywhere("", 3)] == [OLD] * 3
    controller.until(lambda: not rig.slots(), "the last turn to end")
    assert "no turn to undo" in rig.ttfleet("rollback", "--from-labels", "--since=0", ok=False)
    assert (len(rig.happened("tt-0001", "reset")), list(rig.pods())) == (2, ["busy"])
