"""Names the step that a write to the API server stands for."""

import re

from .auditor.api import LEDGER, SYSTEM_MAPS
from .auditor.cluster import ledger_of, order_of

TURN = ("slot", "cordon", "eviction", "begin", "uncordon", "release")
REPORTS = ("node-status", "policy-status", "event")
HOST_WORK = ("prepare-job", "observe-job", "driver-job", "cue", "flash-job")
JOBS = (*HOST_WORK, "job-read", "job-deleted", "host-report", "lease")
MISHAPS = ("adopt", "fail", "park", "forget", "heartbeat", "canary")
"""These come only after something else has gone wrong, has taken long, or with canaries."""

_BY_PATH = {"/leases": "lease", "/events": "event", "/nodereports": "host-report", "policies/": "policy-status"}


def name(api, method, path, body):
    """The step, and its node if it has one."""
    path, _, query = path.partition("?")
    if path.startswith(SYSTEM_MAPS) and body.get("metadata", {}).get("name") == LEDGER:
        return _ledger_step(ledger_of(api.get(f"{SYSTEM_MAPS}/{LEDGER}")), ledger_of(body))
    if path.startswith("/api/v1/nodes/"):
        cordons = body.get("spec", {}).get("unschedulable", "")
        return "node-status" if cordons == "" else "cordon" if cordons else "uncordon", path.split("/")[4]
    if path.endswith("/eviction"):
        is_dry = "dryRun" in query or body.get("deleteOptions", {}).get("dryRun")
        return "dry-eviction" if is_dry else "eviction", _node_in(path)
    if cue := body.get("metadata", {}).get("annotations", {}).get("ttfleet.io/cue"):
        return "cue" if cue == "go" else "job-deleted", _node_in(path)
    if "/jobs" in path:
        return _job_step(method, path, body)
    if path.endswith("accessreviews"):
        return "", ""  # a question, though it is posted
    return next((step for part, step in _BY_PATH.items() if part in path), "other"), _node_in(path)


def _ledger_step(old, new):
    for node in sorted({*old["slots"], *new["slots"]}):
        before, after = old["slots"].get(node), new["slots"].get(node)
        if not (before and after):
            return "release" if before else "slot", node
        for field, step in (("run", "adopt"), ("parked", "park" if after["parked"] else "adopt"), ("touched", "begin")):
            if before[field] != after[field]:
                return step, node
        if before["phase"] != after["phase"]:
            return "mark", node
    if changed := set(old.get("quarantined", {})) ^ set(new.get("quarantined", {})):
        return "quarantine", min(changed)
    if old.get("musters", {}) != new.get("musters", {}):
        return "mark", ""
    for step, these, those in (("fail", new, old), ("forget", old, new)):
        if changed := [failure for failure in these["failures"] if failure not in those["failures"]]:
            return step, changed[0]["node"]
    for node, slot in new["slots"].items():
        if any(slot.get(field) != old["slots"][node].get(field) for field in ("unvalidated", "validation")):
            return "validated", node
    return "canary" if old.get("rollouts", {}) != new.get("rollouts", {}) else "heartbeat", ""


def _job_step(method, path, body):
    if method != "POST":
        return "job-read" if method == "PATCH" else "job-deleted", _node_in(path)
    order = order_of(body)
    work = order["kind"].replace("firmware", "flash") if order["work"] == "activate" else order["work"]
    return f"{work}-job", order["node"]


def _node_in(path):
    """An episode's pods are named after their nodes, as Jobs are."""
    return next(iter(re.findall(r"tt-\d{4}", path)), "")
