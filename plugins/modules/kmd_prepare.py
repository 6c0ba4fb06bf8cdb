#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: kmd_prepare
short_description: Build tt-kmd for a host, without touching the driver in use
description:
  - Builds against the running kernel's headers into C(/var/cache/tt-kmd), and checks the result's version.
  - Does nothing if that version is already in place or built, or if DKMS owns the driver.
options:
  version:
    description: The release, such as V(2.8.0).
    type: str
    required: true
author: The ttfleet developers
extends_documentation_fragment:
  - ttfleet.tenstorrent._host
  - ttfleet.tenstorrent._host.artifact
"""

EXAMPLES = r"""
- name: Build the driver
  ttfleet.tenstorrent.kmd_prepare:
    version: 2.8.0
"""

RETURN = r"""
host_managed:
  description: DKMS owns the driver, so nothing was done.
  returned: success
  type: bool
"""

from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _module
from ..module_utils._host import kmd, kmd_build
from ..module_utils._host.system import Host
from ..module_utils._versions import release


def prepare(host: Host, module: AnsibleModule) -> dict[str, Any]:
    params = module.params
    version = release(params["version"])
    if kmd.dkms_signals(host):
        return {"changed": False, "host_managed": True}
    source = Path(params["remote_src"]) if params["remote_src"] else None
    built = kmd_build.prepare(
        host, version=version, source=source, sha256=params["sha256"], check_mode=module.check_mode
    )
    return {"changed": built, "host_managed": False}


def main() -> None:
    _module.run({"version": {"type": "str", "required": True}, **_module.ARTIFACT_OPTIONS}, prepare)


if __name__ == "__main__":
    main()
