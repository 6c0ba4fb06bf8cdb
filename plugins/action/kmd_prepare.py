from __future__ import annotations

from ..module_utils._fleet.vocabulary import DRIVER
from ..plugin_utils._action import PrepareAction


class ActionModule(PrepareAction):
    module = "kmd_prepare"
    kind = DRIVER
