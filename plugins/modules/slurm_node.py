#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: slurm_node
short_description: Drain a host in Slurm, or return it
description:
  - It runs Slurm's commands on the host, and does nothing on one that is no node of Slurm. A rollout calls it.
  - A drain whose reason is not ttfleet's is never lifted or overwritten.
  - It waits for no job. The fact C(slurm) lists those that still run.
options:
  action:
    description:
      - V(drain) keeps new jobs off the host until V(resume). After a reboot, that waits for slurmd to register.
      - V(cancel) cancels every job on the host.
      - V(quarantine) drains it as the health check does, with O(sickness) as the reason.
    type: str
    choices: [drain, cancel, resume, quarantine]
    required: true
  sickness:
    description: What is wrong with the chips. With it, V(resume) leaves the drain of a health check in place.
    type: str
    default: ""
  now:
    description: The time to record for the drain, in seconds since 1970. By default, the host's.
    type: float
    default: 0
author: The ttfleet developers
extends_documentation_fragment:
  - ttfleet.tenstorrent._host
"""

EXAMPLES = r"""
- name: Let no new job start
  ttfleet.tenstorrent.slurm_node:
    action: drain
"""

RETURN = r"""
# Only the facts.
"""

from ..module_utils import _module
from ..module_utils._host import slurm, slurm_drain

_OPTIONS = {
    "action": {"type": "str", "choices": list(slurm_drain.ACTIONS), "required": True},
    "sickness": {"type": "str", "default": ""},
    "now": {"type": "float", "default": 0},
}


def tell(task: _module.Task) -> dict[str, object]:
    if task.check_mode:
        return {"changed": False}
    host, params, before = task.host, task.params, slurm.read(task.host)
    slurm_drain.carry_out(host, params["action"], now=params["now"], sickness=params["sickness"])
    return {"changed": slurm.read(host) != before}


def main() -> None:
    _module.run(_OPTIONS, tell)


if __name__ == "__main__":
    main()
