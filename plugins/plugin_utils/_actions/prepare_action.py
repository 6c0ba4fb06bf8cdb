"""The action of a module that needs a download."""

from __future__ import annotations

from pathlib import Path
from typing import ClassVar

from ansible import constants

from ...module_utils._errors import InputError
from .._downloads import artifacts
from .._rules.policy.component import Kind
from .._text import Json
from .base import HostAction


def downloads_folder() -> Path:
    return Path(constants.DEFAULT_LOCAL_TMP, "downloads")


class PrepareAction(HostAction):
    """Also fetches the source or the bundle on the control node, and sends it along."""

    kind: ClassVar[Kind]

    def perform(self, args: Json) -> Json:
        location = args.pop("url", None)
        if args.get("remote_src") or args.get("version") is None:
            return self.run_own_module(args)
        version, folder = self.kind.release(str(args["version"])), downloads_folder()
        try:
            path = artifacts.locate(self.kind, version, location or "", folder).fetch(args.get("sha256"), folder)
        except artifacts.ChecksumError:
            raise
        except InputError as error:
            # A host that has what it needs does not depend on the download.
            result = self.run_own_module(args)
            return {**result, "msg": f"{result['msg']}: {error}"} if result.get("artifact_needed") else result
        return self.run_own_module(args, upload=path)
