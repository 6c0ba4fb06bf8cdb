from __future__ import annotations

DOCUMENTATION = r"""
name: rollout_hosts
short_description: The hosts of the rollout under way, for a play's C(hosts)
description:
  - Gives the hosts that still have a turn coming, in the order that M(ttfleet.tenstorrent.rollout) planned.
    A play that takes slots must run in this order, or a host could wait for one that has no fork yet.
  - With nothing to give, the list holds one pattern that matches no host.
author: The ttfleet developers
options:
  _terms:
    description:
      - V(queue) for the hosts with work to do.
      - V(failed) for those that ended in an error, once the step C(close) has run.
      - V(errors) for a mapping from each failed host to its error.
    required: true
    choices: [queue, failed, errors]
"""

EXAMPLES = r"""
- name: Take turns
  hosts: "{{ query('ttfleet.tenstorrent.rollout_hosts', 'queue') }}"
  strategy: host_pinned
  tasks:
    - name: Wait for a slot and a drained node
      ttfleet.tenstorrent.rollout:
        step: acquire
"""

RETURN = r"""
_list:
  description: Inventory names.
  type: list
"""

from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..module_utils._errors import InputError
from ..plugin_utils._action import run_workspace
from ..plugin_utils._rollout.workspace import Stage

_NO_HOST = ["!all"]  # Ansible refuses an empty list


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: dict[str, Any] | None = None, **kwargs: Any) -> list[Any]:
        if terms not in (["queue"], ["failed"], ["errors"]):
            raise AnsibleError("rollout_hosts takes one of queue, failed and errors")
        workspace = run_workspace()
        try:
            setup = workspace.setup()
        except InputError:
            return _NO_HOST  # --syntax-check and --list-hosts run no task
        if terms == ["errors"]:
            return [dict(setup.failed)]
        if terms == ["failed"]:
            return list(setup.failed) or _NO_HOST
        hosts = (setup.hosts[node] for node in setup.queue)
        return [host for host in hosts if workspace.entry(host).stage is not Stage.FINISHED] or _NO_HOST
