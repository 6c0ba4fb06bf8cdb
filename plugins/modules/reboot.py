#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: reboot
short_description: Reboot a host that is safe to reboot, and prove that it did
description:
  - Refuses while a device is in use, or while the flash may hold half an image.
  - It succeeds only when the host answers with a new boot ID. It then gives the devices time to return.
options:
  timeout:
    description: Seconds to wait for the new boot ID.
    type: int
    default: 900
  power_cycle:
    description:
      - A program and its arguments, such as V([ipmitool, chassis, power, cycle]), that has the BMC cycle the power.
      - It runs on the host, after C(sync), in place of an orderly reboot.
    type: list
    elements: str
    default: []
author: The ttfleet developers
extends_documentation_fragment:
  - ttfleet.tenstorrent._host
"""

EXAMPLES = r"""
- name: Reboot
  ttfleet.tenstorrent.reboot:
"""

RETURN = r"""
# Only the facts.
"""

from ..module_utils import _module
from ..module_utils._host import shutdown


def reboot(task: _module.Task) -> dict[str, object]:
    """Start the reboot. The action plugin does the waiting."""
    shutdown.reboot(task.host, check_mode=task.check_mode, power_cycle=task.params["power_cycle"])
    return {"changed": True}


def main() -> None:
    power_cycle = {"type": "list", "elements": "str", "default": []}
    _module.run({"timeout": {"type": "int", "default": 900}, "power_cycle": power_cycle}, reboot)


if __name__ == "__main__":
    main()
