#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: stack
short_description: Install ttfleet in a cluster, with JobSet and Node Feature Discovery
description:
  - Runs C(helm), 3.13 or later, on the control node. It makes the namespace, and lets privileged pods run there.
  - The official charts of JobSet and Node Feature Discovery go in the same namespace, unless the cluster already runs
    them. With E(TTFLEET_MIRROR) they come from there, and their images from the value C(registry).
  - Every chart is fetched and its values are checked before anything changes. It never uninstalls.
options:
  values:
    description:
      - The chart's values, or the name of a file with them. They replace those of an earlier install.
      - What stands under C(jobset) and C(node-feature-discovery) goes to those charts.
    type: raw
  chart:
    description: A folder, an archive or an C(oci://) address. By default, the chart that came with this ttfleet.
    type: str
  release:
    description: The name of ttfleet's release.
    type: str
    default: ttfleet
  namespace:
    description: Where all releases go.
    type: str
    default: ttfleet-system
  jobset:
    description: Whether JobSet is wanted. By default the value C(jobset.enabled), or else yes.
    type: bool
  nfd:
    description:
      - Whether Node Feature Discovery is wanted. By default the value C(node-feature-discovery.enabled), or else yes.
      - With V(false), ttfleet's own discovery sets the presence label.
    type: bool
  timeout:
    description: Seconds to wait for each release's Deployments.
    type: int
    default: 600
  kubeconfig:
    description: A kubeconfig file. By default E(KUBECONFIG), then C(~/.kube/config).
    type: path
  context:
    description: A context in it.
    type: str
author: The ttfleet developers
"""

EXAMPLES = r"""
- name: Install all but Node Feature Discovery
  ttfleet.tenstorrent.stack:
    values: {registry: registry.example.com/tt}
    nfd: false
"""

RETURN = r"""
releases:
  description: For each, V(installed), V(upgraded), V(unchanged), or why it was left alone.
  returned: success
  type: dict
"""
