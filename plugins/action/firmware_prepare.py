from __future__ import annotations

from ..module_utils._fleet.vocabulary import FIRMWARE
from ..plugin_utils._prepare_action import PrepareAction


class ActionModule(PrepareAction):
    module = "firmware_prepare"
    kind = FIRMWARE
