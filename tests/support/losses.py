"""What other tools in a cluster do to ttfleet's state."""

SLOT_RECORD = "/api/v1/namespaces/kube-system/configmaps/ttfleet-slots"
PROTECTIONS = {
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
    "remediation.medik8s.io/exclude-from-remediation",
}


def delete_node(api, name):
    """Returns the Node as its kubelet and Node Feature Discovery would register it again."""
    node = api.get(f"/api/v1/nodes/{name}")
    api.call("DELETE", f"/api/v1/nodes/{name}")
    labels = {key: value for key, value in node["metadata"]["labels"].items() if "kubernetes.io/" in key}
    return {"metadata": {"name": name, "labels": labels}, "status": node["status"]}


def register(api, node):
    api.call_unless((409,), "POST", "/api/v1/nodes", node)


def delete_slot_record(api):
    api.call_unless((404,), "DELETE", SLOT_RECORD)


def protections(node):
    marks = {**node["metadata"].get("labels", {}), **node["metadata"].get("annotations", {})}
    return {key for key in PROTECTIONS if marks.get(key) == "true"}
