from __future__ import annotations

import base64
from pathlib import Path

from ansible.module_utils.parsing.convert_bool import boolean

from ..module_utils._errors import InputError
from ..module_utils._fleet.vocabulary import DRIVER, Json
from ..plugin_utils._prepare_action import PrepareAction


class ActionModule(PrepareAction):
    module = "kmd_prepare"
    kind = DRIVER
    downloads = True

    def perform(self, args: Json) -> Json:
        if args.get("custom_source") is None:
            args["custom_source"] = any(args.get(name) for name in ("url", "sha256", "remote_src"))
        paths = [args.get("signing_key"), args.get("signing_cert")]
        if all(paths) and not boolean(args.get("signing_on_host", False), strict=False):
            args["signing_content"] = [base64.b64encode(self._read(str(path))).decode() for path in paths]
        return super().perform(args)

    def _read(self, name: str) -> bytes:
        path = Path(name).expanduser().absolute()
        if not path.is_file():
            raise InputError(f"the signing key or certificate {name} is not on the control node")
        return Path(self._loader.get_real_file(str(path))).read_bytes()
