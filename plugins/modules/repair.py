#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: repair
short_description: Bring a host's sick chips back, by the gentlest action that works
description:
  - It saves the evidence, and then rescans the PCI bus, resets all chips and reloads the driver, until all are well.
  - It refuses while a device is in use, or while the flash may hold half an image. It drains nothing.
options:
  actions:
    description: Those that it may take. They are always taken in this order.
    type: list
    elements: str
    choices: [rescan, reset, reloadDriver]
    default: [rescan, reset, reloadDriver]
  always_reset:
    description: Reset the chips even if all seem well.
    type: bool
    default: false
  reset_whole_galaxy:
    description: Reset a Galaxy even if most of its chips are well. That has been seen to take those off the bus.
    type: bool
    default: false
  accepted:
    description: The PCI addresses of the chips whose absence or slow link is no fault.
    type: list
    elements: str
    default: []
  known:
    description: Chips that the host has had besides those in its own record, in the form of the fact C(known).
    type: dict
    default: {}
  attempt:
    description: Calls with the same value are one attempt, in which no action is taken twice. By default, a new one.
    type: str
  fail_if_sick:
    description: Fail if a chip is still sick afterwards.
    type: bool
    default: true
author: The ttfleet developers
extends_documentation_fragment:
  - ttfleet.tenstorrent._host
"""

EXAMPLES = r"""
- name: Reset the chips, and see that all are well
  ttfleet.tenstorrent.repair:
    always_reset: true
    reset_whole_galaxy: true
"""

RETURN = r"""
tried:
  description: The actions of this attempt.
  returned: success
  type: list
  elements: str
"""

import uuid

from ..module_utils import _module
from ..module_utils._errors import HostError
from ..module_utils._host import repair
from ..module_utils._host.repair_record import LADDER

_OPTIONS = {
    "actions": {"type": "list", "elements": "str", "choices": list(LADDER), "default": list(LADDER)},
    "always_reset": {"type": "bool", "default": False},
    "reset_whole_galaxy": {"type": "bool", "default": False},
    "accepted": {"type": "list", "elements": "str", "default": []},
    "known": {"type": "dict", "default": {}},
    "attempt": {"type": "str"},
    "fail_if_sick": {"type": "bool", "default": True},
}


def mend(task: _module.Task) -> dict[str, object]:
    wanted = repair.Repair.from_options({**task.params, "attempt": task.params["attempt"] or uuid.uuid4().hex})
    is_due = wanted.always_reset or bool(repair.look(task.host, wanted))
    if task.check_mode or not (is_due or task.params["attempt"]):
        return {"changed": is_due, "tried": []}
    record = repair.run(task.host, wanted)
    if task.params["fail_if_sick"] and (troubles := [*map(str, repair.look(task.host, wanted))] or record.failed_reset):
        raise HostError("; ".join(dict.fromkeys([*troubles, *record.notes])), changed=True)
    return {"changed": bool(record.tried), "tried": list(record.tried)}


def main() -> None:
    _module.run(_OPTIONS, mend)


if __name__ == "__main__":
    main()
