"""Promise 12: no data is destroyed, no device is opened beside a workload, and no secret is shown."""

import json

from .api import KINDS
from .devices import is_running

SECRET = "s3cr3t-of-the-mirror"


def nothing_is_lost(timeline):
    by_admin = {call.path.rpartition("/")[2] for call in timeline.history.calls if call.step == "DELETE"}
    for moment in timeline.of("pods"):
        name, pod = moment.change.name, moment.before.all("pods").get(moment.change.name)
        is_ended = is_running(pod) and not is_running(moment.change.object) and name not in by_admin
        if is_ended and _keeps_data(pod) and not timeline.was_deleted(pod["spec"]["nodeName"]):
            yield f"the pod {name} was evicted, and its emptyDir is gone"
    for node in timeline.nodes:
        if any(event["holders"] for event in timeline.events(node, "tt-smi")):
            yield f"tt-smi opened the chips of {node} while a process held one"
    for change in timeline.history.changes:
        shown = (change.object or {}).get("status") if change.resource in KINDS else change.object
        if change.resource in (*KINDS, "nodes", "ledger", "events") and SECRET in json.dumps(shown):
            yield f"a password was shown in {change.resource}"


def _keeps_data(pod):
    return any(one["emptyDir"].get("medium") != "Memory" for one in pod["spec"].get("volumes", ()) if "emptyDir" in one)
