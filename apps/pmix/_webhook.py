"""The admission endpoints, over HTTPS."""

from __future__ import annotations

import base64
import json
import socket
import ssl
from collections.abc import Callable, Mapping
from functools import partial
from http import HTTPStatus

from ...plugins.module_utils import _http
from ...plugins.module_utils._errors import FleetError, InputError
from ...plugins.plugin_utils._text import Json
from . import _mutations
from ._registry import Registry

MOST_BYTES = 4 << 20  # the API server takes no object past 3 MiB
_JOBS, _PODS = "/mutate/jobs", "/mutate/pods"


class Webhook:
    def __init__(self, registry: Registry, environment: Mapping[str, str], log: Callable[..., None]) -> None:
        self._registry, self._environment, self._log = registry, environment, log

    def serve(self, flag: str, address: str, context: Callable[[], ssl.SSLContext]) -> None:
        webhook = self

        class Handler(_http.Handler):
            def setup(self) -> None:
                """The handshake is made here, in the request's thread, so that a silent client holds up no other."""
                self.request.settimeout(self.timeout)
                self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.request = context().wrap_socket(self.request, server_side=True)
                super().setup()

            def finish(self) -> None:
                super().finish()
                self.request.close()

            def do_POST(self) -> None:
                path, length = self.path.partition("?")[0], self.headers.get("Content-Length", "")
                if path not in (_JOBS, _PODS):
                    self.answer(HTTPStatus.NOT_FOUND, b"not found\n")
                elif not (length.isascii() and length.isdecimal()):
                    self.answer(HTTPStatus.LENGTH_REQUIRED, b"Content-Length is missing\n")
                elif len(length) > 9 or int(length) > MOST_BYTES:
                    self.answer(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, b"the limit is %d bytes\n" % MOST_BYTES)
                else:
                    self.answer(*webhook.review(path, self.rfile.read(int(length))))

        _http.listen(flag, address, Handler)

    def review(self, path: str, body: bytes) -> tuple[int, bytes, str]:
        try:
            request = json.loads(body)["request"]
            response = {"uid": str(request["uid"]), **self._decide(path, request)}
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            message = f"this is no AdmissionReview for {path} ({type(error).__name__}: {str(error)[:200]})\n"
            return HTTPStatus.BAD_REQUEST, message.encode(errors="replace"), "text/plain; charset=utf-8"
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        return HTTPStatus.OK, json.dumps(review).encode(), "application/json"

    def _decide(self, path: str, request: Json) -> Json:
        subject, problem = request["object"], ""
        try:
            if path == _JOBS:
                patch, problem = _mutations.for_job(subject)
            else:
                seating = partial(self._registry.seat, dry=bool(request.get("dryRun")))
                patch = _mutations.for_pod(subject, request["namespace"], seating, self._environment)
        except FleetError as error:
            self._log("warning", f"denied a pod: {error}", namespace=request["namespace"])
            code = HTTPStatus.FORBIDDEN if isinstance(error, InputError) else HTTPStatus.SERVICE_UNAVAILABLE
            return {"allowed": False, "status": {"code": code, "message": str(error)}}
        changes = {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}
        warnings = [f"its pods will be denied: {problem}"] if problem else []
        return {"allowed": True, "warnings": warnings, **(changes if patch else {})}
