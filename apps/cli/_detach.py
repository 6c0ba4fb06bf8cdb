"""`ttfleet detach`: remove the VolumeAttachments that keep a drained node from rebooting."""

from __future__ import annotations

import argparse

from ...plugins.module_utils._errors import InputError
from ...plugins.plugin_utils._kube import volumes
from ...plugins.plugin_utils._kube.cluster import Cluster
from ._connect import connected


def detach(args: argparse.Namespace) -> None:
    with connected(args) as client:
        cluster = Cluster(client)
        node = cluster.node(args.node)
        if node is None:
            raise InputError(f"there is no node {args.node}")
        if not node.unschedulable:
            raise InputError(f"{node.name} is not cordoned, so a new pod could be about to use its volumes")
        idle = volumes.idle(client, node.name, cluster.workloads.pods(node.name))
        for attachment in idle:
            volumes.force_detach(client, attachment)
            print(f"Removed the attachment of {attachment}.")
    if not idle:
        print(f"No volume is attached to {node.name} without a pod that uses it.")
