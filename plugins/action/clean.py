from __future__ import annotations

from ..plugin_utils._action import HostAction


class ActionModule(HostAction):
    module = "clean"
