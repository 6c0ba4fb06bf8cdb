from __future__ import annotations

DOCUMENTATION = r"""
name: given_hosts
short_description: The pattern for a first play's C(hosts), once the command line has been checked
description:
  - Gives the variable C(ttfleet_hosts), or else V(all).
  - It refuses an empty C(ttfleet_hosts) or C(--limit), which Ansible would take for all hosts.
  - In a playbook that has only ttfleet's plays and no tags, it also refuses C(--tags), C(--skip-tags), C(--step) and
    C(--start-at-task). No task could, since these options may skip it.
author: The ttfleet developers
options:
  _terms:
    description: A pattern to give in place of C(ttfleet_hosts).
"""

EXAMPLES = r"""
- name: Plan
  hosts: "{{ query('ttfleet.tenstorrent.given_hosts') }}"
  tasks:
    - name: Load the policy
      run_once: true
      ttfleet.tenstorrent.rollout:
        step: load
"""

RETURN = r"""
_list:
  description: Host patterns.
  type: list
"""

from typing import Any

from ansible import context
from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..module_utils._errors import InputError
from ..plugin_utils import _command_line


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: dict[str, Any] | None = None, **kwargs: Any) -> list[Any]:
        try:
            _command_line.refuse_partial_run(context.CLIARGS)
            _command_line.refuse_empty_limit(context.CLIARGS)
        except InputError as error:
            raise AnsibleError(str(error)) from None
        pattern = terms or self._templar.template((variables or {}).get("ttfleet_hosts", "all"))
        if _command_line.is_empty_pattern(pattern):
            raise AnsibleError("ttfleet_hosts is empty: name the hosts, or leave it out for all of them")
        return list(map(str, pattern)) if isinstance(pattern, list) else [str(pattern)]
