from __future__ import annotations

from ..plugin_utils._actions.base import HostAction
from ..plugin_utils._rules.components.registry import DRIVER


class ActionModule(HostAction):
    module = "kmd_activate"
    kind = DRIVER
