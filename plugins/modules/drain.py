#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: drain
short_description: Cordon and drain a Kubernetes node, or return it to service
description:
  - Cordons the node, signs the cordon and closes the deploy gates in one patch, then evicts in parallel until
    the pods are really gone. An eviction that a disruption budget refuses is tried again.
  - The first pass takes pods that reach a device by hostPath, C(tenstorrent.com/*) resource or ResourceClaim.
    The second takes the rest. DaemonSet, static and finished pods stay, and so do those that ask an autoscaler
    not to evict them. The host is not asked, so a pod that opens a device without naming it is among the rest.
  - A pod that only O(force) or O(delete_empty_dir) would evict stays. If it uses a device it is waited for, before
    the cordon and before any eviction.
  - At the timeout it fails, names the pods and lifts its cordon. It never lifts or takes over another's.
  - It takes no slot. For a budget across nodes, use M(ttfleet.tenstorrent.rollout).
options:
  name:
    description: The node.
    type: str
    required: true
  state:
    description: V(released) lifts the cordon if it is O(owner)'s, and puts the gates back.
    type: str
    choices: [drained, released]
    default: drained
  owner:
    description: The value of the annotation C(cordoned-by).
    type: str
    default: ttfleet
  kind:
    description: Whose annotations sign the cordon.
    type: str
    choices: [driver, firmware]
    default: driver
  force:
    description: Also evict pods that have no controller, which nothing starts again.
    type: bool
    default: false
  delete_empty_dir:
    description: Also evict pods that have an emptyDir on disk, whose data is then lost.
    type: bool
    default: false
  full_node:
    description: Run the second pass.
    type: bool
    default: true
  pod_selector_label:
    description: A selector in kubectl syntax that limits the second pass.
    type: str
    default: ""
  timeout:
    description: Seconds until the drain fails.
    type: int
    default: 600
author: The ttfleet developers
extends_documentation_fragment:
  - ttfleet.tenstorrent._k8s
  - ttfleet.tenstorrent._k8s.drain
"""

EXAMPLES = r"""
- name: Take the device pods off the node
  ttfleet.tenstorrent.drain:
    name: "{{ inventory_hostname }}"
    full_node: false

- name: Return it to service
  ttfleet.tenstorrent.drain:
    name: "{{ inventory_hostname }}"
    state: released
"""

RETURN = r"""
evicted:
  description: The pods that were evicted, as namespace/name.
  returned: when O(state=drained)
  type: list
  elements: str
blocked_by:
  description: The pods that must leave and may not be evicted, each with the cause.
  returned: in check mode, when O(state=drained)
  type: list
  elements: str
reason:
  description: V(DrainTimeout) or V(ExternalCordon).
  returned: on those failures
  type: str
"""
