from __future__ import annotations

from ..plugin_utils._actions.base import HostAction
from ..plugin_utils._rules.components.registry import MAINTENANCE


class ActionModule(HostAction):
    module = "maintenance"
    kind = MAINTENANCE
