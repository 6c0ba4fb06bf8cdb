#!/usr/bin/python
from __future__ import annotations

DOCUMENTATION = r"""
module: dkms_restore
short_description: Give the driver back to DKMS
description:
  - Undoes a take-over. It installs the package again if that version can still be had, and otherwise registers the
    source that was kept. Only when DKMS has installed a module is ttfleet's removed.
  - Nothing is unloaded. DKMS's module takes over at the next boot.
author: The ttfleet developers
extends_documentation_fragment:
  - ttfleet.tenstorrent._host
  - ttfleet.tenstorrent._host.downloads
"""

EXAMPLES = r"""
- name: Go back to DKMS
  ttfleet.tenstorrent.dkms_restore:
"""

RETURN = r"""
# Only the facts.
"""

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from ..module_utils import _module
from ..module_utils._host import cleanup
from ..module_utils._host.system import Host


def restore(host: Host, module: AnsibleModule) -> dict[str, Any]:
    return {"changed": cleanup.hand_back(host, check_mode=module.check_mode)}


def main() -> None:
    _module.run(_module.DOWNLOAD_OPTIONS, restore)


if __name__ == "__main__":
    main()
