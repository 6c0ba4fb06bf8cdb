from __future__ import annotations

DOCUMENTATION = r"""
name: rollout_hosts
short_description: The hosts of the rollout under way, for a play's C(hosts)
description:
  - Gives the hosts that still have a turn coming, in the order that M(ttfleet.tenstorrent.rollout) planned.
    A play that takes slots must run in this order, or a host could wait for one that has no fork yet.
  - If the playbook then ends in mid-turn, as by Ctrl-C, it names the hosts that are out of service.
  - With nothing to give, the list holds one pattern that matches no host.
author: The ttfleet developers
options:
  _terms:
    description:
      - V(queue) for the hosts with work to do.
      - V(pinned) for those of them that come before the first group with more hosts than there are forks.
      - V(lockstep) for such groups while they are next in the queue, and after a second plan for all that follows too.
      - V(batches) for the number of hosts in each of their turns.
      - V(unsettled) for those that dropped out of a play in the middle of their turn.
      - V(bystander), after V(queue), V(pinned) or V(unsettled), adds a host with nothing to do, in case the others all
        drop out, because Ansible ends the playbook when a play loses every host.
      - V(selected) for those that a policy owns and is free to change, whether or not they are due.
      - V(done) for those of them that are up to date.
      - V(failed) for those that ended in an error, once the step C(close) has run.
      - V(errors) for a mapping from each failed host to its error.
    required: true
    choices: [queue, pinned, lockstep, batches, unsettled, bystander, selected, done, failed, errors]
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

from collections import Counter
from itertools import dropwhile, takewhile
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..module_utils._errors import InputError
from ..plugin_utils._actions.cluster_action import run_workspace
from ..plugin_utils._playbook import parting, polling
from ..plugin_utils._playbook.workspace import Stage

_STAGES = {
    **dict.fromkeys(("queue", "pinned", "lockstep", "batches"), (Stage.QUEUED,)),
    "unsettled": (Stage.STARTED, Stage.DROPPED),
}
_NO_HOST = ["!all"]  # Ansible refuses an empty list


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: dict[str, Any] | None = None, **kwargs: Any) -> list[Any]:
        which, *more = terms or [""]
        if which not in ("selected", "done", "failed", "errors", *_STAGES) or more not in ([], ["bystander"]):
            raise AnsibleError(f"rollout_hosts does not take {terms}")
        workspace = run_workspace()
        try:
            setup = workspace.setup()
        except InputError:
            return [1] if which == "batches" else _NO_HOST  # --syntax-check and --list-hosts run no task
        parting.arrange(workspace)  # here, because a play's hosts are looked up in Ansible's main process
        polling.slow_down()
        errors = {one.host: f"{one.reason}: {one.message}" for one in setup.results or () if one.is_error}
        if which == "errors":
            return [errors]
        if which == "failed":
            return list(errors) or _NO_HOST
        if which in ("selected", "done"):
            selected = (entry for entry in workspace.entries() if entry.selected)
            return [entry.host.name for entry in selected if which == "selected" or entry.is_done] or _NO_HOST
        entries = sorted(workspace.entries(), key=lambda entry: entry.rank) if setup.queue else []
        chosen = [entry for entry in entries if entry.stage in _STAGES[which]]
        if which == "pinned":
            chosen = list(takewhile(lambda entry: not entry.wide, chosen))
        elif which in ("lockstep", "batches"):
            # Those before the first have failed in an earlier play.
            rest = dropwhile(lambda entry: not entry.wide, chosen)
            chosen = list(takewhile(lambda entry: entry.wide or setup.rounds > 1, rest))
        if which == "batches":
            return list(Counter(entry.unit for entry in chosen).values()) or [1]
        if more and chosen:
            chosen += [entry for entry in entries if entry.stage is Stage.FINISHED][:1]
        return [entry.host.name for entry in chosen] or _NO_HOST
