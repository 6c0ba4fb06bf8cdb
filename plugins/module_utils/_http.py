"""A small HTTP server, mostly for the metrics and the probes."""

from __future__ import annotations

import socket
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from ._errors import InputError

Page = Callable[[], tuple[int, bytes]]


def split(flag: str, address: str) -> tuple[str, int]:
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 1 << 16):
        raise InputError(f"{flag}: {address} is not an address such as :8080 or 127.0.0.1:8080")
    return host.strip("[]"), int(port)


class Handler(BaseHTTPRequestHandler):
    timeout = 10

    def answer(self, status: int, body: bytes, kind: str = "text/plain; version=0.0.4; charset=utf-8") -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


def serve(flag: str, address: str, pages: Mapping[str, Page]) -> None:
    class Pages(Handler):
        def do_GET(self) -> None:
            page = pages.get(self.path.partition("?")[0])
            self.answer(*(page() if page else (404, b"not found\n")))

    listen(flag, address, Pages)


def listen(flag: str, address: str, handler: type[Handler]) -> None:
    """Serve in a thread. As in the vendor's flags, the address ":8080" means every interface, and "0" none."""
    if address in ("", "0"):
        return
    host, port = split(flag, address)
    everywhere = not host and socket.has_dualstack_ipv6()

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if everywhere or ":" in host else socket.AF_INET
        request_queue_size = 128

        def server_bind(self) -> None:
            if everywhere:
                self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self.socket.bind(self.server_address)  # the inherited one would also ask DNS for this machine's name

        def handle_error(self, *_: Any) -> None:
            """A client that hangs up is no news."""

    try:
        server = Server((host, port), handler)
    except OSError as error:
        raise InputError(f"{flag}: cannot listen on {address}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, args=(60,), name=flag, daemon=True).start()


def probe(problem: Callable[[], str]) -> Page:
    return lambda: (503, f"{why}\n".encode()) if (why := problem()) else (200, b"ok\n")
