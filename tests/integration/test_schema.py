"""The check of a file agrees with the API server's own."""

import json

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import InputError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube.client import ApiError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy_loader import read_policies
from support.builders import manifest
from support.lab import ROOT

SELECTOR = {"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "c", "operator": "NotIn", "values": ["d"]}]}
DRAIN = {"enable": True, "force": True, "deleteEmptyDir": False, "timeoutSeconds": -1}
IMAGE = {"image": "registry.example/x:1", "imagePullPolicy": "Always"}
FLASHER = {"forceWrite": True, "continueOnReadbackFailure": True, "homogenizeFirmwareVersions": True, **IMAGE}

GOOD = [
    manifest(
        "driver",
        nodeSelector=SELECTOR,
        paused=True,
        unmanage=True,
        installer=IMAGE,
        upgrade={"forceUnload": True},
        drain={**DRAIN, "fullNode": False, "podSelectorLabel": "k notin (a,b)"},
    ),
    manifest(
        "firmware",
        nodeAffinity=SELECTOR,
        readbackVersion="19.8.0.1",
        bundleURL="https://mirror.example/fw",
        flasher=FLASHER,
        upgrade={"autoUpgrade": False, "maxParallel": 3, "flashTimeoutSeconds": 60, "haltOnFailure": False},
        drain=DRAIN,
    ),
    manifest("driver", upgrade={"maxParallel": "10%"}, drain={"force": None}),
    yaml.safe_load((ROOT / "examples/overnight.yml").read_text()),
    manifest(
        "firmware",
        upgrade={"perDomain": {"topologyKey": "rack"}},
        drain={"waitForCompletion": {"podSelector": SELECTOR}},
    ),
    *(manifest("driver", version=version, drain={"enable": True}) for version in ("1.34", "2.8.0-rc1")),
    *(manifest("firmware", version=version, drain={"enable": True}) for version in ("80.17.0.0", "19.8.0-rc1")),
]
BAD = [
    manifest("driver", version=2.8),
    manifest("driver", version="2.8"),
    manifest("firmware", version="19.8.0-pre"),
    manifest("driver", nodeSelector={"pool": "a"}),
    manifest("driver", nodeSelector={}, nodeAffinity={}),
    manifest("driver", nodeAffinity=None),
    manifest("driver", flasher={}),
    *(manifest("driver", upgrade={"maxParallel": limit}) for limit in (0, "0%", "2", "101%", 1.5)),
    manifest("firmware", upgrade={"flashTimeoutSeconds": 59}),
    manifest("firmware", drain={"fullNode": True}),
    manifest("firmware", force=True),
    manifest("firmware", bundleSHA256="abc"),
    manifest("firmware", "Upper"),
    manifest("driver", upgrade={"maxUnavailable": "150%"}),
    manifest("firmware", upgrade={"canary": {"soakSeconds": -1}}),
    *(
        manifest("firmware", upgrade={"windows": [{"start": "21:00", "end": "05:00", **wrong}]})
        for wrong in ({"timeZone": "Mars/Olympus"}, {"start": "24:30"}, {"days": ["Mon-Fri"]}, {"end": None})
    ),
    manifest("driver", upgrade={"healthGates": [{"name": "neither"}]}),
    manifest(
        "driver", upgrade={"healthGates": [{"name": "x", "object": {"apiVersion": "v1", "kind": "Node", "name": "n"}}]}
    ),
]


def test_the_same_policies_pass_with_the_same_defaults(make_rig):
    rig = make_rig(nodes=0)

    def admit(policy):
        path = f"/apis/{policy['apiVersion']}/{policy['kind'].lower()[:-1]}ies?dryRun=All&fieldValidation=Strict"
        return rig.api.call("POST", path, policy)

    for policy in GOOD:
        assert read_policies(json.dumps(policy).encode(), "file")[0].spec == admit(policy)["spec"]
    for policy in BAD:
        with pytest.raises(InputError):
            read_policies(json.dumps(policy).encode(), "file")
        with pytest.raises(ApiError, match=r"gave (400|422)"):
            pytest.fail(f"the API server admits {admit(policy)['spec']}")
