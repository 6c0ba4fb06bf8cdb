#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: kmd_activate
short_description: Swap the loaded tt-kmd for a prepared one
description:
  - Checks that nobody holds a device, unloads the old driver and loads what M(ttfleet.tenstorrent.kmd_prepare) built.
  - It succeeds only if the kernel then reports that version and every device that was bound is bound again.
    Only then is the module installed for the next boot.
  - With O(take_over), DKMS's entries, copies and package are removed after that, and its source is kept.
  - It drains nothing.
options:
  state:
    description:
      - V(absent) unloads the driver and removes it from every kernel, whatever its version.
        It leaves alone a driver that neither ttfleet nor the vendor's operator put there.
    type: str
    choices: [present, absent]
    default: present
  unload:
    description: When false, a host with another version loaded is left as it is.
    type: bool
    default: true
  force_unload:
    description: Kill the processes that hold a device. The module itself is never removed by force.
    type: bool
    default: false
  rollback:
    description: Load the old driver again if the new one fails.
    type: bool
    default: true
  keep_previous:
    description: Leave a copy of the old driver on the host, for M(ttfleet.tenstorrent.kmd_rollback).
    type: bool
    default: false
  cue:
    description:
      - A named pipe on the host. The module waits until that is closed, and does nothing unless it has read V(go).
      - So it can be started ahead of a drain, as the controller's Jobs do.
    type: path
  stand_by:
    description:
      - Only read the host, and leave a process that waits up to 10 minutes to do a later call's work.
      - A rollout does this before the cordon, so that no node is out of service while the module starts.
    type: bool
    default: false
  process:
    description: The RV(process) that is to do the work. If it has ended, the module runs as usual.
    type: dict
author: The ttfleet developers
extends_documentation_fragment:
  - ttfleet.tenstorrent._host
  - ttfleet.tenstorrent._host.driver
"""

EXAMPLES = r"""
- name: Swap the driver
  ttfleet.tenstorrent.kmd_activate:
    version: 2.8.0
"""

RETURN = r"""
host_managed:
  description: DKMS owns the driver, so nothing was done.
  returned: success
  type: bool
process:
  description: How to reach the process that stands by.
  returned: with O(stand_by)
  type: dict
reason:
  description: V(RolledBack) if the new driver failed and the old one is loaded again.
  returned: failure
  type: str
"""

from functools import partial
from pathlib import Path

from ..module_utils import _module
from ..module_utils._host import cleanup, kmd_swap, known_chips, standby

OPTIONS = {
    **_module.DRIVER_OPTIONS,
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
    "unload": {"type": "bool", "default": True},
    "force_unload": {"type": "bool", "default": False},
    "rollback": {"type": "bool", "default": True},
    "keep_previous": {"type": "bool", "default": False},
    "cue": {"type": "path"},
    "stand_by": {"type": "bool", "default": False},
    "process": {"type": "dict"},
}


def stand_by(task: _module.Task) -> dict[str, object]:
    if task.check_mode:
        return {"changed": False, "process": {}}
    known_chips.remember(task.host)
    is_wanted = partial(task.host.exists, "/proc")  # a mounted root may go
    return {"changed": False, "process": standby.start(partial(_module.run_again, OPTIONS, activate), is_wanted)}


def activate(task: _module.Task) -> dict[str, object]:
    host, params = task.host, task.params
    if params["stand_by"]:
        return stand_by(task)
    swap = kmd_swap.Swap(
        _module.wanted_from(params),
        params["unload"],
        params["force_unload"],
        params["rollback"],
        keep_previous=params["keep_previous"],
    )
    if params["cue"] and Path(params["cue"]).read_text().strip() != "go":
        return {"changed": False, "host_managed": False}
    if _module.is_host_managed(host, params):
        return {"changed": False, "host_managed": True}
    if params["state"] == "absent":
        removed = cleanup.remove_driver(host, kill=swap.force_unload, check_mode=task.check_mode)
        return {"changed": removed, "host_managed": False}
    return {"changed": kmd_swap.activate(host, swap, check_mode=task.check_mode), "host_managed": False}


def main() -> None:
    _module.run(OPTIONS, activate)


if __name__ == "__main__":
    main()
