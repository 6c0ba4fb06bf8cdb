#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: maintenance
short_description: Run a maintenance command once on a host, and say whether a reboot must follow
description:
  - The host records each O(id) whose command has succeeded, in C(/var/lib/ttfleet/maintenance.json).
  - It refuses while a device is in use. It drains nothing, and leaves the reboot to M(ttfleet.tenstorrent.reboot).
  - It fails if a reboot is due, and the kernel that would boot lacks the driver.
  - The command outlives a lost connection. The last MiB of its output is kept in C(/var/lib/ttfleet/maintenance.log).
options:
  id:
    description: The name of this maintenance. With none, it is due whenever the host asks for a reboot.
    type: str
    default: ""
  command:
    description: The program and its arguments. No shell reads them.
    type: list
    elements: str
    default: []
  reboot:
    description: When a reboot is due after the command.
    type: str
    choices: [Never, IfRequired, Always]
    default: Never
  timeout:
    description: Seconds after which the command and its children are killed.
    type: int
    default: 3600
  prepare:
    description: Only see that the host has the program, and room for the record. This needs no drain.
    type: bool
    default: false
author: The ttfleet developers
extends_documentation_fragment:
  - ttfleet.tenstorrent._host
"""

EXAMPLES = r"""
- name: Install the updates
  ttfleet.tenstorrent.maintenance:
    id: patches-2027-01
    command: [apt-get, --yes, dist-upgrade]
    reboot: IfRequired
"""

RETURN = r"""
reboot_due:
  description: Whether this maintenance ends only with a reboot.
  returned: success
  type: bool
"""

from ..module_utils import _module
from ..module_utils._host import maintenance, maintenance_record
from ..module_utils._host.maintenance import ALWAYS, IF_REQUIRED, NEVER

_OPTIONS = {
    "id": {"type": "str", "default": ""},
    "command": {"type": "list", "elements": "str", "default": []},
    "reboot": {"type": "str", "choices": [NEVER, IF_REQUIRED, ALWAYS], "default": NEVER},
    "timeout": {"type": "int", "default": 3600},
    "prepare": {"type": "bool", "default": False},
}


def maintain(task: _module.Task) -> dict[str, object]:
    host, wanted, changed = task.host, maintenance.Maintenance.from_options(task.params), False
    if task.check_mode:
        changed = not task.params["prepare"] and maintenance.is_due(host, wanted)
    elif task.params["prepare"]:
        maintenance.check(host, wanted)
    else:
        changed = maintenance.run(host, wanted)
    return {"changed": changed, "reboot_due": maintenance_record.load(host).owes_reboot(wanted.id, host.boot_id)}


def main() -> None:
    _module.run(_OPTIONS, maintain)


if __name__ == "__main__":
    main()
