from __future__ import annotations

from ..plugin_utils._actions.base import HostAction
from ..plugin_utils._rules.components.registry import FIRMWARE


class ActionModule(HostAction):
    module = "firmware_activate"
    kind = FIRMWARE
