from __future__ import annotations

from ..plugin_utils._actions.base import HostAction
from ..plugin_utils._rules.states import Reason


class ActionModule(HostAction):
    module = "health"
    reason = Reason.SETUP_FAILED
