from __future__ import annotations

from ..plugin_utils._actions.prepare_action import PrepareAction
from ..plugin_utils._rules.components.registry import FIRMWARE


class ActionModule(PrepareAction):
    module = "firmware_prepare"
    kind = FIRMWARE
