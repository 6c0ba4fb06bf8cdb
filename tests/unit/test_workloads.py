"""Pods are listed from the API server's cache, which may lag. Promise 5 must not rest on that."""

from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._kube.workloads import Workloads
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.state_machine import decide
from support.builders import patched, policy, slot, snapshot

CHIPS = ("0000:01:00.0", "0000:02:00.0")
POD = {
    "metadata": {
        "namespace": "ml",
        "name": "job",
        "uid": "job",
        "ownerReferences": [{"kind": "Job", "controller": True}],
    },
    "spec": {"volumes": [{"name": "device", "hostPath": {"path": "/dev/tenstorrent"}}]},
}


class Api:
    """etcd is at version 10, and the cache shows no pod."""

    def __init__(self, cache_version, stored):
        self._cache_version, self._stored, self.full_lists = cache_version, stored, 0

    def call(self, _, path):
        return {"metadata": {"resourceVersion": str(self._cache_version if "resourceVersion=0" in path else 10)}}

    def items(self, *_, **__):
        self.full_lists += 1
        return self._stored


@pytest.mark.parametrize(
    ("cache_version", "stored", "step", "full_lists"),
    [(9, [POD], Step.EVICT, 1), (9, [], Step.ACTIVATE, 1), (10, [], Step.ACTIVATE, 0)],
)
def test_only_a_list_from_after_the_cordon_lets_work_begin(cache_version, stored, step, full_lists):
    seen = snapshot(policy("driver"), slots={"n1": slot(touched=True, drained=True, bound=CHIPS, readable=CHIPS)})
    seen = replace(seen, node=patched(seen.node, decide(seen).patch))
    workloads = Workloads(api := Api(cache_version, stored))
    assert (workloads.decided(workloads.added_to(seen), decide)[1].step, api.full_lists) == (step, full_lists)


@pytest.mark.parametrize(("driver", "expected"), [("tenstorrent.com", True), ("nic.example", False)])
def test_a_claim_that_the_scheduler_made_for_an_extended_resource_counts(driver, expected):
    spec = {"containers": [{"resources": {"limits": {"example.com/accelerator": "1"}}}]}
    api = Api(10, [{**POD, "spec": spec, "status": {"extendedResourceClaimStatus": {"resourceClaimName": "made"}}}])
    claim = {"status": {"allocation": {"devices": {"results": [{"driver": driver}]}}}}
    api.get = {"/apis/resource.k8s.io/v1/namespaces/ml/resourceclaims/made": claim}.get
    assert [pod.uses_device for pod in Workloads(api).pods("n1")] == [expected]
