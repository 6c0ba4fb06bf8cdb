#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: firmware_prepare
short_description: Put a firmware bundle on a host and check that it can be flashed
description:
  - Checks the bundle's manifest against the version, its boards against the host's, the driver and the tools
    against the firmware's minimums, and that tt-flash would make this step.
  - It opens no device. An n300's second chip is left for M(ttfleet.tenstorrent.firmware_activate) to read.
  - Does nothing if every chip already runs that version, unless it is known to be from another bundle.
options:
  driver_version:
    description: The driver that will be loaded by the time of the flash. By default, the present one.
    type: str
  removed_cards:
    description: The PCI addresses of cards that did not return from the last flash and have been taken out.
    type: list
    elements: str
    default: []
  follows_repair:
    description: A repair comes before the flash, so what the chips run is judged only then.
    type: bool
    default: false
author: The ttfleet developers
extends_documentation_fragment:
  - ttfleet.tenstorrent._host
  - ttfleet.tenstorrent._host.artifact
  - ttfleet.tenstorrent._host.flash
"""

EXAMPLES = r"""
- name: Stage the firmware
  ttfleet.tenstorrent.firmware_prepare:
    version: 19.8.0
"""

RETURN = r"""
# Only the facts.
"""

from dataclasses import replace

from ..module_utils import _module
from ..module_utils._flash_options import FLASH_OPTIONS, flash_from
from ..module_utils._host import firmware

OPTIONS = {
    "driver_version": {"type": "str"},
    "removed_cards": {"type": "list", "elements": "str", "default": []},
    "follows_repair": {"type": "bool", "default": False},
}


def prepare(task: _module.Task) -> dict[str, object]:
    flash = replace(flash_from(task.params), removed=tuple(task.params["removed_cards"]))
    source, sha256 = task.remote_src, task.params["sha256"]
    return {"changed": firmware.prepare(task.host, flash, source=source, sha256=sha256, check_mode=task.check_mode)}


def main() -> None:
    _module.run({**OPTIONS, **FLASH_OPTIONS, **_module.ARTIFACT_OPTIONS}, prepare)


if __name__ == "__main__":
    main()
