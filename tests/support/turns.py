"""Nodes with the records that a rollout leaves on them."""

from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks import cordon as cordons
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks import node_status
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import State, Status

from .builders import NOW, patched, policy

DRIVER, FIRMWARE = policy("driver", file=""), policy("firmware", file="")
_VERSIONS = {"driver": ("2.7.0", "2.8.0"), "firmware": ("19.6.0.0", "19.8.0.0")}


def say(node, second, status, *policies, cordon=None, new=False, message=""):
    """The node once `State/Reason` is published, with its cordon set or lifted in the same write."""
    (state, _, reason), policies, now = status.partition("/"), policies or [DRIVER], NOW + second
    reports = [
        node_status.Report(one, Status(State(state), reason, message), _VERSIONS[one.kind.name][new])
        for one in policies
    ]
    owners = [(one.kind, one.name) for one in policies]
    also = None if cordon is None else cordons.impose(node, owners, (), now) if cordon else cordons.lift(node, owners)
    return patched(node, node_status.marks(node, reports, observed_at=now, now=now, also=also))


def upgraded(node, second, seconds, *policies):
    """After a turn that began at `second` and kept it out of service for `seconds`."""
    node = say(node, second, "Cordoning", *policies, cordon=True)
    node = say(node, second + seconds, "Uncordoning", *policies, cordon=False, new=True)
    return say(node, second + seconds + 1, "Done/Ready", *policies, new=True)
