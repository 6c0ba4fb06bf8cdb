"""The taint with which a node may register, so that it takes no work until its policies are met."""

from __future__ import annotations

from ..._text import listing
from ..objects.health import describe
from ..objects.node import Node, Patch
from ..snapshot import Snapshot
from ..states import PRESENCE_LABEL, UP_TO_DATE, Reason
from ..work.triage import triage

KEY = "ttfleet.io/startup"
# For each family of labels that a service of ours adds some time after the node has come, one that it always adds.
_LATE_LABELS = {
    ("tenstorrent.com/device.", "tenstorrent.com/accelerator."): "tenstorrent.com/device.present",
    ("tenstorrent.com/asic.", "tenstorrent.com/fabric.", "tenstorrent.com/datacenter."): "tenstorrent.com/asic.count",
}


def is_set(node: Node) -> bool:
    return any(taint["key"] == KEY for taint in node.taints)


def lift(snapshot: Snapshot) -> Patch:
    """The patch that removes the taint. Empty if the node has none, or must keep it."""
    if not is_set(snapshot.node) or why_kept(snapshot):
        return Patch()
    return Patch(taints=tuple(taint for taint in snapshot.node.taints if taint["key"] != KEY))


def why_kept(snapshot: Snapshot) -> str:
    """Why the node must keep the taint; empty if it need not."""
    facts, claims = snapshot.progress.facts, snapshot.claims
    if snapshot.slot:
        return "it is out of service"
    if facts is None or not facts.kernel or facts.busy:
        return "its devices are not known yet"
    if (facts.devices or facts.other_cards) and (label := _lacking_label(snapshot)):
        return f"it has a device but not yet the label {label}, so it is not known which policies select it"
    if facts.symptoms:
        return describe(facts)
    # A run that was given files speaks for them alone.
    known = {policy.key for policy in (*claims.owners, *(policy for policy, _ in claims.conflicts))}
    if claims.keys - known or (not claims.owners and any(policy.file for policy in snapshot.policies)):
        return "this run does not serve its policies"
    work = triage(snapshot)
    unmet = (one for one, said in work.settled if said.state not in UP_TO_DATE and said.reason != Reason.NO_DEVICE)
    behind = [*work.due, *(policy for policy in unmet if policy in claims.owners)]
    return f"it has yet to meet {listing(behind)}" if behind else ""


def _lacking_label(snapshot: Snapshot) -> str:
    """A label that selectors depend on, and that the node has yet to get; empty if there is none."""
    labels = snapshot.node.labels
    if snapshot.run.require_presence and labels.get(PRESENCE_LABEL) != "true":
        return PRESENCE_LABEL
    keys = [term.key for policy in snapshot.policies if policy.selector for term in policy.selector.requirements]
    late = (label for prefixes, label in _LATE_LABELS.items() if any(key.startswith(prefixes) for key in keys))
    return next((label for label in late if label not in labels), "")
