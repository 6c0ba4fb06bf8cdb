"""The driver's Job that is started before the cordon. It is a real one here, with Ansible and the module."""

import signal

from support.builders import manifest
from support.controller import Controller
from support.lab import NEW_DRIVER, OLD, eventually

NODE = "tt-0001"


def waiting_pods(rig):
    pods = rig.api.items("/api/v1/pods", labelSelector="ttfleet.io/work=activate")
    return [pod for pod in pods if pod["status"]["phase"] in ("Pending", "Running")]


def test_it_is_ready_before_the_cordon_and_acts_only_on_its_cue(make_rig):
    rig = make_rig(nodes=1)
    rig.add_pod("job", NODE)  # which has no device open, so the host's own check would not save it
    rig.protect("job")
    rig.apply(manifest("driver"))
    first = Controller(rig)
    first.until(lambda: rig.is_cordoned(NODE), "the cordon")
    (pod,) = waiting_pods(rig)
    assert pod["status"]["containerStatuses"][0]["ready"]

    # Neither its deletion nor its run's death is a cue.
    rig.kubectl("delete", "pod", "--namespace", pod["metadata"]["namespace"], pod["metadata"]["name"])
    first.run.process.send_signal(signal.SIGKILL)
    assert (rig.versions(NODE), rig.happened(NODE, "rmmod")) == (OLD, [])

    rig.kubectl("delete", "poddisruptionbudgets", "--all")
    second = Controller(rig)
    second.reaches("driver", {NODE: "Done/Ready"})
    assert (rig.versions(NODE), len(rig.happened(NODE, "rmmod")), rig.cordons()[0]) == (NEW_DRIVER, 1, {NODE: 1})


def test_it_is_called_off_when_the_drain_fails_or_the_policy_changes(make_rig):
    rig = make_rig(nodes=1, instant=True)
    rig.add_pod("job", NODE)
    rig.protect("job")
    rig.apply(manifest("driver", drain={"timeoutSeconds": 2}))
    controller = Controller(rig)
    controller.reaches("driver", {NODE: "Failed/DrainTimeout"})
    eventually(lambda: not waiting_pods(rig), "the Job to go")
    assert (len(controller.said("a Job stands by")), rig.versions(NODE)) == (1, OLD)

    rig.apply(manifest("driver", version="2.9.0"))
    controller.until(lambda: rig.states("driver")[NODE] == "Draining/EvictionBlocked", "the next drain")
    rig.apply(manifest("driver", version="2.10.0"))
    controller.until(lambda: len(controller.said("a Job stands by")) == 3, "a Job for the new version")
    rig.kubectl("delete", "poddisruptionbudgets", "--all")
    controller.reaches("driver", {NODE: "Done/Ready"})
    assert (rig.versions(NODE)[0], len(rig.happened(NODE, "rmmod")), controller.jobs("activate")) == (
        "2.10.0",
        1,
        [NODE],
    )


def test_an_ordinary_job_does_the_work_where_no_pod_may_be_edited(make_rig):
    rig = make_rig(nodes=1, instant=True)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods"]}
    no_cue = "!has(object.metadata.annotations) || !('ttfleet.io/cue' in object.metadata.annotations)"
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [{"expression": no_cue}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": "no-cue", "validationActions": ["Deny"]},
    }
    for kind, spec in specs.items():
        rig.apply(
            {
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": kind,
                "metadata": {"name": "no-cue"},
                "spec": spec,
            }
        )
    rig.add_pod("job", NODE)
    probe, cue = (
        "/api/v1/namespaces/default/pods/job?dryRun=All",
        {"metadata": {"annotations": {"ttfleet.io/cue": "go"}}},
    )
    eventually(lambda: not rig.api.call_unless((403, 422), "PATCH", probe, cue), "the rule to hold")

    rig.apply(manifest("driver", drain={"waitForCompletion": {"podSelector": "ttfleet.io/work"}}))
    controller = Controller(rig)
    controller.reaches("driver", {NODE: "Done/Ready"})
    assert (len(controller.said("a Job stands by")), len(rig.happened(NODE, "rmmod"))) == (1, 1)
