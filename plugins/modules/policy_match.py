#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: policy_match
short_description: Check policies and say which nodes each one owns
description:
  - Applies the selector, the presence and skip labels, and ownership, as a rollout does. It changes nothing.
options:
  policy:
    description: A policy file, or a folder of them, on the control node. By default, the cluster's policies.
    type: str
  nodes:
    description: Labels by node name. By default, the cluster's nodes. With O(policy) too, no cluster is needed.
    type: dict
author: The ttfleet developers
extends_documentation_fragment:
  - ttfleet.tenstorrent._k8s
  - ttfleet.tenstorrent._k8s.presence
"""

EXAMPLES = r"""
- name: See what the policies would own
  ttfleet.tenstorrent.policy_match:
    policy: fleet.yml
  register: matched
"""

RETURN = r"""
policies:
  description: One entry for each policy.
  returned: success
  type: list
  elements: dict
  contains:
    kind: {description: V(driver) or V(firmware)., type: str}
    name: {description: The policy's name., type: str}
    spec: {description: Its spec with the defaults filled in and each URL cut down to its host., type: dict}
    problem: {description: Why it cannot be carried out. Usually empty., type: str}
    nodes: {description: The nodes that it owns., type: list, elements: str}
    conflicts: {description: For each node that another policy owns a message that names it., type: dict}
    excluded: {description: For each other node the condition that excluded it., type: dict}
"""
