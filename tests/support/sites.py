"""Web servers, proxies and certificate authorities on loopback, whose answers a test decides."""

import base64
import ipaddress
import json
import select
import socket
import ssl
import struct
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import StreamRequestHandler, ThreadingTCPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


class Authority:
    """As old MicroK8s and EKS made them: with no key usage and no key identifiers."""

    def __init__(self, name="authority", parent=None):
        self._key, self._name, self._chain = ec.generate_private_key(ec.SECP256R1()), name, ""
        self.pem = (parent or self)._sign(name, self._key, x509.BasicConstraints(ca=True, path_length=None))

    def issue(self, name, *hosts):
        """A certificate and its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = [x509.IPAddress(ipaddress.ip_address(one)) if one[0].isdigit() else x509.DNSName(one) for one in hosts]
        extension = x509.SubjectAlternativeName(names) if names else x509.BasicConstraints(False, None)
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        return self._sign(name, key, extension), key.private_bytes(*form).decode()

    def server(self, folder, *hosts):
        """TLS settings that also take this authority's client certificates."""
        (folder / "server.pem").write_text("".join(self.issue("server", *hosts or ["127.0.0.1"])))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(folder / "server.pem")
        context.load_verify_locations(cadata=self.pem)
        context.verify_mode = ssl.CERT_OPTIONAL
        return context

    def _sign(self, name, key, extension):
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={one}") for one in (name, self._name))
        now, day = datetime.now(UTC), timedelta(days=1)
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        builder = builder.not_valid_before(now - day).not_valid_after(now + day).add_extension(extension, False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


class _Serving:
    daemon_threads = True

    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that refuses the certificate hangs up."""


class Site(_Serving, ThreadingHTTPServer):
    """`answer(request)` gives a status, a body as bytes or JSON, and perhaps headers.

    It is also a proxy: CONNECT leads to the same port on loopback, whatever host it names.
    """

    def __init__(self, answer=lambda _: (200, {}), tls=None):
        super().__init__(("127.0.0.1", 0), _Pages)
        self.answer, self.requests, self.port = answer, [], self.server_port
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.port}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)


class _Pages(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        certificate = isinstance(self.connection, ssl.SSLSocket) and self.connection.getpeercert()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        asked = Asked(self.path, self.headers, certificate["subject"][0][0][1] if certificate else None, body)
        self.server.requests.append(asked)
        status, content, headers = (*self.server.answer(asked), {})[:3]
        self.send_response(status, headers.pop("reason", None))
        if self.command == "CONNECT" and status == 200:
            self.end_headers()
            self.close_connection = True
            _relay(self.connection, int(self.path.rpartition(":")[2]))
            return
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        for name, value in {"Content-Length": len(content), "Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_CONNECT = do_GET

    def log_message(self, *_):
        pass


class Asked:
    def __init__(self, path, headers, certificate, body):
        self.path, self.headers, self.certificate, self.body = path, headers, certificate, body


class Socks(_Serving, ThreadingTCPServer):
    """A SOCKS5 proxy that wants a password and a host's name, and notes both. It leads to loopback."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Socks)
        self.requests, self.port = [], self.server_address[1]


class _Socks(StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        def counted(skip=0):
            return self.rfile.read(self.rfile.read(skip + 1)[-1])

        counted(1)
        self.wfile.write(b"\x05\x02")
        user, password = counted(1), counted()
        self.wfile.write(b"\x01\x00")
        host, port = counted(4), struct.unpack("!H", self.rfile.read(2))[0]
        self.server.requests.append((user.decode(), password.decode(), host.decode()))
        self.wfile.write(b"\x05\x00\x00\x01" + bytes(6))
        _relay(self.connection, port)


def _relay(near, port):
    with socket.create_connection(("127.0.0.1", port)) as far, suppress(OSError):
        while True:
            for source in select.select([near, far], [], [])[0]:
                if not (data := source.recv(1 << 16)):
                    return
                (far if source is near else near).sendall(data)


def encoded(text):
    return base64.b64encode(text.encode()).decode()
