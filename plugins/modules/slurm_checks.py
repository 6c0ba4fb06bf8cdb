#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: slurm_checks
short_description: Install a Prolog and a HealthCheckProgram that keep Slurm's jobs off a sick chip
description:
  - They are C(prolog) and C(health-check) in C(/opt/ttfleet/slurm). It does not edit C(slurm.conf).
  - The control node packs them. They run under the Python that Ansible uses on the host, and open no device.
options:
  accepted:
    description: The PCI addresses of the chips whose absence or slow link is no fault.
    type: list
    elements: str
    default: []
  remote_src:
    description: The packed program on the host. The action sets it.
    type: path
author: The ttfleet developers
extends_documentation_fragment:
  - ttfleet.tenstorrent._host
"""

EXAMPLES = r"""
- name: Install the checks
  ttfleet.tenstorrent.slurm_checks:
"""

RETURN = r""" # """

from pathlib import Path

from ..module_utils import _module
from ..module_utils._host import slurm_checks

_OPTIONS = {"accepted": {"type": "list", "elements": "str", "default": []}, "remote_src": {"type": "path"}}


def install(task: _module.Task) -> dict[str, object]:
    return {"changed": slurm_checks.install(task.host, Path(task.params["remote_src"]), check_mode=task.check_mode)}


def main() -> None:
    _module.run(_OPTIONS, install)


if __name__ == "__main__":
    main()
