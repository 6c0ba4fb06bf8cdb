from __future__ import annotations

import base64

from ansible.module_utils.parsing.convert_bool import boolean

from ..plugin_utils._actions.prepare_action import PrepareAction
from ..plugin_utils._rules.components.registry import DRIVER
from ..plugin_utils._text import Json


class ActionModule(PrepareAction):
    module = "kmd_prepare"
    kind = DRIVER
    downloads = True

    def perform(self, args: Json) -> Json:
        if args.get("custom_source") is None:
            args["custom_source"] = any(args.get(name) for name in ("url", "sha256", "remote_src"))
        paths = [args.get("signing_key"), args.get("signing_cert")]
        if all(paths) and not boolean(args.get("signing_on_host", False), strict=False):
            args["signing_content"] = [base64.b64encode(self.read_signing_file(str(path))).decode() for path in paths]
        return super().perform(args)
