"""An admission webhook on loopback, which a lab's real API server calls."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_PATH = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"


@contextmanager
def webhook(rig, resource, patch=(), before_answer=lambda request: None, **selectors):
    """Admits each creation of `resource` with the JSON patch. Yields the list of the requests that it gets."""
    requests, folder = [], rig.lab.control_plane
    change = {"patchType": "JSONPatch", "patch": _encoded(json.dumps(patch).encode())} if patch else {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(request := review.pop("request"))
            before_answer(request)
            body = json.dumps({**review, "response": {"uid": request["uid"], "allowed": True, **change}}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "server.crt", folder / "server.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        address, authority = f"https://127.0.0.1:{server.server_port}/", _encoded((folder / "ca.crt").read_bytes())
        hook = {
            "name": "test.example.com",
            "clientConfig": {"url": address, "caBundle": authority},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": [resource]}],
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
            **selectors,
        }
        rig.api.call("POST", _PATH, {"metadata": {"name": "test"}, "webhooks": [hook]})
        try:
            yield requests
        finally:
            rig.api.call("DELETE", f"{_PATH}/test")
            server.shutdown()


def _encoded(content):
    return base64.b64encode(content).decode()
