"""Every kind of fault. Each gets the episode, its `Fault`, and the actor and node that its cue was about.

It returns False if it found nothing to act on, and is then not counted. A number is the status that the write at its
cue gets in place of an answer.
"""

import random
import signal
import time
from functools import partial

from ansible_collections.ttfleet.tenstorrent.apps.lab import _lifecycle

from .admin import HEALTH, workload
from .auditor.api import BUDGETS, LEDGER, NODES, PODS, POLICIES, SYSTEM_MAPS
from .auditor.cluster import GATE, POLICY
from .auditor.hosts import SICKNESSES
from .auditor.losses import SECRET
from .proxy import DROP
from .stage import JOB_PODS, JOBS, PRESENT, SKIP

FAULTS = {}
GROUPS = {}
_LEASE_SECONDS, _SILENCE_SECONDS = 15, 60


def _fault(group, *names):
    def register(inject):
        for name in names or [inject.__name__.replace("_", "-")]:
            FAULTS[name], GROUPS[name] = inject, group
        return inject

    return register


# Kills


@_fault("kill", "kill-all", "kill-parent", "kill-children")
def kill(episode, fault, actor, node):
    """The parent is the controller or ansible-playbook. The children are the controller's run, or the workers."""
    itself, children = fault.kind != "kill-children", fault.kind != "kill-parent"
    return actor.signal(signal.SIGKILL, itself=itself, children=children) and DROP


# Leader changes


@_fault("leader")
def leader_stops(episode, fault, actor, node):
    return bool(episode.leader) and episode.leader.signal(signal.SIGTERM, children=False)


@_fault("leader", "leader-freezes", "leader-and-run-freeze")
def leader_freezes(episode, fault, actor, node):
    """For long enough to lose the Lease, or with its run also its slots. Then it wakes up."""
    leader, with_run = episode.leader, fault.kind == "leader-and-run-freeze"
    if not leader:
        return False
    episode.later((_SILENCE_SECONDS if with_run else _LEASE_SECONDS) + 5, lambda: leader.signal(signal.SIGCONT))
    return leader.signal(signal.SIGSTOP, children=with_run)


@_fault("leader")
def leader_cut_off(episode, fault, actor, node):
    return bool(episode.leader) and _for_a_while(
        episode, episode.weather.cut_off, episode.leader.name, _LEASE_SECONDS + 5
    )


# The API


@_fault("api", "write-dropped", "reply-lost")
def drop(episode, fault, actor, node):
    return DROP


@_fault("api", "write-refused", "reply-is-an-error")
def refuse(episode, fault, actor, node):
    return 504 if fault.side == "after" else 500


@_fault("api")
def write_delayed(episode, fault, actor, node):
    time.sleep(fault.seconds)
    return True


@_fault("api")
def outage(episode, fault, actor, node):
    return _for_a_while(episode, episode.weather.cut_off, "*", fault.seconds) and DROP


@_fault("api")
def flaky_calls(episode, fault, actor, node):
    dice = random.Random(fault.seconds)
    answers = (None, None, None, None, DROP, 429, 500, 503)
    return _for_a_while(episode, episode.weather.troubles, lambda: dice.choice(answers), fault.seconds)


@_fault("api")
def slow_calls(episode, fault, actor, node):
    dice = random.Random(fault.seconds)
    return _for_a_while(episode, episode.weather.troubles, lambda: time.sleep(dice.random() / 2), fault.seconds)


@_fault("api", "late-watches", "late-nodes", "late-configmaps", "late-jobs", "late-pods", "late-policies")
def late(episode, fault, actor, node):
    """One watch that lags behind the others is worse than all of them being late."""
    part = fault.kind.removeprefix("late-").replace("watches", "")
    return _for_a_while(episode, episode.weather.lags, (part, min(fault.seconds / 2, 3)), fault.seconds * 2)


@_fault("api", "watches-cut", "watches-expire")
def end_watches(episode, fault, actor, node):
    episode.weather.watches_end = time.time(), fault.kind == "watches-expire"
    return True


def _for_a_while(episode, conditions, condition, seconds):
    conditions.append(condition)
    episode.later(seconds, lambda: conditions.remove(condition))
    return True


# Policies


@_fault("policy")
def version_raised(episode, fault, actor, node):
    return bool(episode.admin.edit(fault.policy, version=episode.stage.version(fault.policy, 1)))


@_fault("policy")
def version_lowered(episode, fault, actor, node):
    dice = random.Random(fault.seconds)
    force = {"flasher": {dice.choice(("forceWrite", "allowDowngrade")): True}} if fault.policy == "firmware" else {}
    return bool(episode.admin.edit(fault.policy, version=episode.stage.version(fault.policy, -1), **force))


@_fault("policy")
def budget_lowered(episode, fault, actor, node):
    return bool(episode.admin.edit(fault.policy, upgradePolicy={"maxParallel": 1}))


@_fault("policy")
def paused_in_spec(episode, fault, actor, node):
    episode.on_mending(lambda: episode.admin.edit(fault.policy, paused=False))
    return bool(episode.admin.edit(fault.policy, paused=True))


@_fault("policy")
def paused_by_command(episode, fault, actor, node):
    episode.on_mending(lambda: episode.command("resume"))
    return episode.command("pause")


@_fault("policy", "policy-deleted", "policy-replaced")
def delete_policy(episode, fault, actor, node):
    path = POLICIES[fault.policy]
    old = episode.admin.api.get(f"{path}/{POLICY}")
    if not (old and episode.admin.write("DELETE", f"{path}/{POLICY}")):
        return False
    again = {**old, "metadata": {"name": POLICY}, "status": None}
    if fault.kind == "policy-replaced":
        episode.admin.write("POST", path, again)
    else:
        episode.on_mending(lambda: episode.admin.write("POST", path, again))
    return True


@_fault("policy")
def gate_closes(episode, fault, actor, node):
    episode.later(fault.seconds, lambda: episode.admin.write("PATCH", HEALTH, {"data": {"ok": "true"}}))
    return bool(episode.admin.write("PATCH", HEALTH, {"data": {"ok": "false"}}))


# Nodes


@_fault("node")
def admin_cordons(episode, fault, actor, node):
    """Over ttfleet's cordon, if there is one, by lifting that first."""
    episode.on_mending(lambda: episode.admin.lift_own_cordon(node))
    return bool(episode.admin.cordon(node, False) and episode.admin.cordon(node))


@_fault("node")
def admin_uncordons(episode, fault, actor, node):
    return episode.recorder.cluster.has(node) and bool(episode.admin.cordon(node, False))


@_fault("node")
def admin_labels(episode, fault, actor, node):
    return bool(episode.admin.label(node, {GATE: "by-hand", "chaos.test/note": str(fault.seconds)}))


@_fault("node")
def node_skipped(episode, fault, actor, node):
    episode.on_mending(lambda: episode.admin.label(node, dict.fromkeys(SKIP)))
    return bool(episode.admin.label(node, dict.fromkeys(SKIP, "true")))


@_fault("node")
def node_deleted(episode, fault, actor, node):
    def register():
        episode.stage.register(node)
        episode.admin.label(node, episode.stage.labels(episode.plan, node))

    if not episode.admin.write("DELETE", f"{NODES}/{node}"):
        return False
    episode.later(fault.seconds, register)
    return True


# Losses


@_fault("loss")
def failed_node_deleted(episode, fault, actor, node):
    return node_deleted(episode, fault, actor, node)


@_fault("loss")
def label_lost(episode, fault, actor, node):
    episode.later(fault.seconds * 2, lambda: episode.admin.label(node, {PRESENT: "true"}))
    return bool(episode.admin.label(node, {PRESENT: None}))


@_fault("loss")
def record_lost(episode, fault, actor, node):
    return bool(episode.admin.write("DELETE", f"{SYSTEM_MAPS}/{LEDGER}"))


@_fault("loss")
def cordon_lifted(episode, fault, actor, node):
    return episode.plan.drains and admin_uncordons(episode, fault, actor, node)


@_fault("data", "pod-keeps-data", "device-pod-keeps-data")
def add_pod_with_data(episode, fault, actor, node):
    name = f"data-{node}"
    episode.on_mending(lambda: episode.admin.write("DELETE", f"{PODS}/{name}"))
    device = fault.kind.startswith("device")
    return episode.plan.drains and bool(episode.admin.add_pod(name, node, opens=False, device=device, data=True))


@_fault("data")
def password_in_url(episode, fault, actor, node):
    """With a slash, so that the URL does not parse."""
    episode.later(fault.seconds, lambda: episode.admin.edit("firmware", bundleURL=None))
    return bool(episode.admin.edit("firmware", bundleURL=f"http://user:x/{SECRET}@127.0.0.1:1/bundle"))


# Pods and Jobs


@_fault("pod")
def pod_deleted(episode, fault, actor, node):
    return bool(episode.admin.write("DELETE", f"{PODS}/{workload(node)}"))


@_fault("pod")
def pod_arrives(episode, fault, actor, node):
    return episode.plan.drains and bool(episode.admin.add_pod(f"late-{time.time_ns()}-{node}", node, opens=False))


@_fault("pod")
def pod_lingers(episode, fault, actor, node):
    path = f"{PODS}/{workload(node)}"
    pod = episode.admin.api.get(path)
    if not pod or "deletionTimestamp" in pod["metadata"]:
        return False
    episode.later(fault.seconds, lambda: episode.admin.api.call("PATCH", path, {"metadata": {"finalizers": None}}))
    return bool(episode.admin.api.call("PATCH", path, {"metadata": {"finalizers": ["chaos.test/linger"]}}))


@_fault("pod")
def pod_protected(episode, fault, actor, node):
    episode.later(fault.seconds * 2, lambda: episode.admin.write("DELETE", f"{BUDGETS}/{workload(node)}"))
    return bool(episode.admin.api.get(f"{PODS}/{workload(node)}") and episode.admin.protect(workload(node)))


@_fault("pod", "jobs-deleted", "job-pods-deleted")
def delete_jobs(episode, fault, actor, node):
    path = JOBS if fault.kind == "jobs-deleted" else JOB_PODS
    return bool(episode.admin.write("DELETE", path, {"propagationPolicy": "Background"})["items"])


@_fault("pod")
def job_pod_forced_out(episode, fault, actor, node):
    began, path = time.time(), f"{JOB_PODS}?labelSelector=ttfleet.io/node%3D{node}"
    deleted = episode.admin.write("DELETE", path, {"gracePeriodSeconds": 0})["items"]
    episode.history.cuts.append((node, began, time.time() + 2))  # the kubelet has yet to hear of it
    return bool(deleted)


# Hosts


@_fault("host", "build-fails", "load-fails", "flash-fails", "flash-skips", "chip-lost", "device-held")
def break_host(episode, fault, actor, node):
    episode.stage.rig.fault(node, fault.kind)
    return True


@_fault("validation", "burn-in-fails", "burn-in-hangs")
def spoil_validation(episode, fault, actor, node):
    return break_host(episode, fault, actor, node)


@_fault("maintenance", "patch-fails")
def spoil_patch(episode, fault, actor, node):
    return break_host(episode, fault, actor, node)


@_fault("maintenance")
def kured_takes_node(episode, fault, actor, node):
    def mark(value):
        annotations = {"weave.works/kured-reboot-in-progress": value}
        return episode.admin.write("PATCH", f"{NODES}/{node}", {"metadata": {"annotations": annotations}})

    episode.later(fault.seconds, lambda: mark(None))
    return bool(mark("now"))


@_fault("sickness", *SICKNESSES)
def sicken(episode, fault, actor, node):
    return break_host(episode, fault, actor, node)


@_fault("sickness")
def chip_flaps(episode, fault, actor, node):
    """It hangs three times, and each time recovers by itself unless a reset comes first."""
    for turn in range(1, 6):
        episode.later(turn * fault.seconds, partial(episode.stage.rig.fault, node, "chip-hung", clear=bool(turn % 2)))
    episode.stage.rig.fault(node, "chip-hung")
    return True


@_fault("host", "no-image", "unreachable")
def hinder_host(episode, fault, actor, node):
    episode.stage.rig.fault(node, fault.kind)
    episode.later(fault.seconds, lambda: episode.stage.rig.fault(node, fault.kind, clear=True))
    return True


@_fault("host")
def power_cut(episode, fault, actor, node):
    began = time.time()
    _lifecycle.reboot(episode.stage.rig.lab, node)
    episode.history.cuts.append((node, began, time.time()))
    return True
