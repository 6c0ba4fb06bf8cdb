from __future__ import annotations

from ..plugin_utils._actions.base import HostAction


class ActionModule(HostAction):
    module = "slurm_node"
