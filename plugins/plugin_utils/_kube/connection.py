"""Connection options, named as in kubernetes.core, and the connection that they amount to."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from ...module_utils import _urls
from ...module_utils._errors import InputError
from ...module_utils._files import locked, write_atomically
from . import credentials, kubeconfig, transport
from .credentials import Credential
from .kubeconfig import Context

OPTIONS: dict[str, dict[str, Any]] = {
    "kubeconfig": {"type": "raw"},
    "context": {"type": "str"},
    "host": {"type": "str"},
    "api_key": {"type": "str", "no_log": True},
    "username": {"type": "str"},
    "password": {"type": "str", "no_log": True},
    "validate_certs": {"type": "bool", "aliases": ["verify_ssl"]},
    "ca_cert": {"type": "path", "aliases": ["ssl_ca_cert"]},
    "client_cert": {"type": "path", "aliases": ["cert_file"]},
    "client_key": {"type": "path", "aliases": ["key_file"]},
    "proxy": {"type": "str"},
    "no_proxy": {"type": "str"},
    "impersonate_user": {"type": "str"},
    "impersonate_groups": {"type": "list", "elements": "str"},
}
_NEVER_EMPTY = ("kubeconfig", "context", "host", "impersonate_user")  # the default would be another cluster or user
_FILES = {"ca_cert": "certificate-authority", "client_cert": "client-certificate", "client_key": "client-key"}
_LOGINS = ("token", "tokenFile", "username", "password", "exec", "auth-provider")
_IMPERSONATION = ("as", "as-uid", "as-groups", "as-user-extra")
_RENEWAL_SECONDS = 330  # a little longer than a credential plugin may take
_DEFAULT_KUBECONFIG = "~/.kube/config"


def resolve(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set, by argument or by a K8S_AUTH_ variable. Empty if nothing points at a cluster."""
    options = {}
    for name, spec in OPTIONS.items():
        variables = (f"K8S_AUTH_{alias.upper()}" for alias in (name, *spec.get("aliases", ())))
        text = next(filter(None, map(os.environ.get, variables)), None)
        if name in _NEVER_EMPTY and given.get(name) in ("", {}):
            raise InputError(f"{name} is empty: give it a value, or leave it out")
        if given.get(name) is not None:
            options[name] = given[name]
        elif text and spec["type"] == "bool":
            options[name] = text.lower() not in ("0", "false", "no", "off")
        elif text:
            options[name] = text.split(",") if spec["type"] == "list" else text
    if "kubeconfig" in options or ("host" in options and options.keys() & {"api_key", "username", "client_cert"}):
        return options
    if os.environ.get("KUBECONFIG") == os.devnull and "context" not in options:
        return options if "host" in options else {}
    if os.environ.get("KUBECONFIG") or "context" in options or Path(_DEFAULT_KUBECONFIG).expanduser().exists():
        return {**options, "kubeconfig": os.environ.get("KUBECONFIG") or _DEFAULT_KUBECONFIG}
    if "host" not in options and os.path.exists(f"{kubeconfig.SERVICE_ACCOUNT}/token"):
        return {**options, "in_cluster": True}
    return options if "host" in options else {}


class Connection:
    """One API server, and a credential that is renewed when it expires or is refused.

    With `shared`, all who use the folder `scratch` have the same options. They then keep to the cluster that the first
    of them found, and to one answer of its credential plugin: each task of a playbook is a new process.
    """

    def __init__(self, options: Mapping[str, Any], scratch: str, *, shared: bool = False) -> None:
        self._options, self._scratch, self._lock = options, scratch, threading.Lock()
        self._store = Path(scratch, "connection") if shared else None
        self._credential = Credential(expires=0)
        if not self._read_shared():
            self._context = _context(options, options.get("context"))
            if not credentials.needs_plugin(self._context.user):  # so that a missing file counts as bad input
                self._credential = credentials.issue(self._context)
            self._write_shared()
        self.url = self._context.cluster["server"]
        self._proxy = transport.proxy_for(self.url, self._context, options)
        self._impersonation = list(_impersonation(self._context))
        self._pool: tuple[str, Any] | None = None
        self.pool(self._credential)

    def credential(self, refused: Credential | None = None) -> Credential:
        """The credential, renewed if it has expired or is the `refused` one. FleetError if there is none to be had."""

        def is_stale() -> bool:
            return self._credential == refused or time.time() >= self._credential.expires

        if is_stale():
            with self._renewal_lock():
                self._read_shared()
                if is_stale():
                    self._renew()
        return self._credential

    def headers(self, credential: Credential) -> list[tuple[str, str]]:
        authorization = [("Authorization", credential.authorization)] if credential.authorization else []
        return [*authorization, *self._impersonation]

    def pool(self, credential: Credential) -> Any:
        """The connections for a credential. A new certificate needs new ones."""
        known = self._pool
        if known is None or known[0] != credential.certificate:
            pool = transport.pool(self._context, self._proxy, credential.certificate, self._scratch)
            self._pool = known = credential.certificate, pool
        return known[1]

    def _renew(self) -> None:
        """Issue a new credential. A new login in the kubeconfig is taken only if it is for the same server."""
        with suppress(InputError):
            fresh = _context(self._options, self._context.name)
            # A provider's refreshed token is in our copy only.
            if fresh.cluster["server"] == self.url and "auth-provider" not in fresh.user:
                self._context = replace(self._context, user=fresh.user)
        self._credential = credentials.issue(self._context)
        self._write_shared()

    def _renewal_lock(self) -> AbstractContextManager[object]:
        """A lock among processes if they share the credential, or else among threads."""
        return locked(self._store.with_suffix(".lock"), timeout=_RENEWAL_SECONDS) if self._store else self._lock

    def _read_shared(self) -> bool:
        if self._store is None or not self._store.exists():
            return False
        context, credential = json.loads(self._store.read_bytes())
        self._context, self._credential = Context(**context), Credential(**credential)
        return True

    def _write_shared(self) -> None:
        if self._store:
            content = json.dumps([asdict(self._context), asdict(self._credential)]).encode()
            write_atomically(self._store, content, mode=0o600, durable=False)


def _context(options: Mapping[str, Any], name: str | None) -> Context:
    """The kubeconfig's context, with the options laid over it."""
    if options.get("kubeconfig"):
        base = kubeconfig.load(options["kubeconfig"], name)
    else:
        base = kubeconfig.in_cluster() if options.get("in_cluster") else Context("the connection options")
    server, login = _server(options, base)
    cluster, user = {**base.cluster, "server": server}, dict(base.user)
    if _urls.is_in_clear(server):  # as kubectl does, a kubeconfig's credentials are kept from plain http
        user = _without(user, _LOGINS)
    if "validate_certs" in options:
        cluster["insecure-skip-tls-verify"] = not options["validate_certs"]
    for option, key in _FILES.items():
        if options.get(option):
            section = cluster if option == "ca_cert" else user
            section.pop(f"{key}-data", None)
            section[key] = os.path.expanduser(options[option])
    login = (options["username"], options.get("password", "")) if "username" in options else login
    if "api_key" in options:
        user = {**_without(user, _LOGINS), "token": options["api_key"]}
    elif login:
        user = {**_without(user, _LOGINS), "username": login[0], "password": login[1]}
    if "impersonate_user" in options:
        user = {**_without(user, _IMPERSONATION), "as": options["impersonate_user"]}
    if options.get("impersonate_groups"):
        user["as-groups"] = list(options["impersonate_groups"])
    return replace(base, cluster=cluster, user=user)


def _server(options: Mapping[str, Any], base: Context) -> tuple[str, tuple[str, str] | None]:
    """The server's URL, and the login that was in it."""
    if "host" in options:
        name, scheme, given = "host", "https", str(options["host"])
    else:
        name, scheme = f"{base.origin}: the server of context {base.name}", "http"
        given = base.cluster.get("server", "")
    if not given:
        raise InputError(f"{name} is not given")
    url = given if "://" in given else f"{scheme}://{given}"
    if cause := _urls.address_flaw(url):
        raise InputError(f"{name} {cause}")
    bare, login = _urls.split_login(url)
    parts = urlsplit(bare)
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}", login


def _without(user: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: value for key, value in user.items() if key not in keys}


def _impersonation(context: Context) -> Iterator[tuple[str, str]]:
    user = context.user
    if "as" not in user and user.keys() & _IMPERSONATION:  # to ignore them would be to act with more rights
        raise InputError(f"{context.origin}: groups, a uid or extras to act as need a user to act as")
    extras = {f"Extra-{quote(key, safe='')}": values for key, values in user.get("as-user-extra", {}).items()}
    wanted = {"User": user.get("as"), "Uid": user.get("as-uid"), "Group": user.get("as-groups"), **extras}
    for name, values in wanted.items():
        for value in map(str, values if isinstance(values, list) else filter(None, [values])):
            if not value.isprintable():
                raise InputError(f"{context.origin}: a name to act as has a control character")
            yield f"Impersonate-{name}", value.encode().decode("latin-1")  # http.client sends headers as Latin-1
