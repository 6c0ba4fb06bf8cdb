"""What a kubeconfig's user authenticates with: a token, a password, a certificate, or a plugin's answer."""

from __future__ import annotations

import base64
import json
import math
import os
import re
import subprocess
import time
from dataclasses import dataclass, field
from datetime import datetime

from ...module_utils import _urls
from ...module_utils._errors import FleetError, InputError
from .._text import Json, basic_authorization
from .kubeconfig import Context

_FILE_SECONDS = 60  # then a token or a certificate is read again, as it may have been rotated
_PLUGIN_SECONDS = 300  # enough for a person to log in by a browser
_EXTENSION = "client.authentication.k8s.io/exec"
_FOR_PLUGINS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")


class PluginError(FleetError):
    """A credential plugin gave nothing to use. It may do better later."""


@dataclass(frozen=True)
class Credential:
    authorization: str = field(default="", repr=False)
    certificate: str = field(default="", repr=False)
    """PEM, with its key."""
    expires: float = field(default=math.inf, compare=False)


def needs_plugin(user: Json) -> bool:
    """Whether a plugin gives the credential. As for kubectl, an exec plugin gives way to any other credential."""
    others = {"token", "tokenFile", "username", "client-certificate", "client-certificate-data"}
    return "auth-provider" in user or ("exec" in user and not user.keys() & others)


def issue(context: Context) -> Credential:
    user = context.user
    if "auth-provider" in user:
        authorization = _from_provider(context)
    elif needs_plugin(user):
        return _from_plugin(context)
    elif "tokenFile" in user and ("token" not in user or os.path.isfile(user["tokenFile"])):
        authorization = _bearer(context.file(user, "tokenFile"), context)
    elif "token" in user:
        authorization = _bearer(user["token"], context)
    else:
        authorization = basic_authorization(user["username"], user.get("password", "")) if "username" in user else ""
    certificate = context.pem(user, "client-certificate")
    pair = f"{certificate}\n{context.pem(user, 'client-key')}" if certificate else ""
    return Credential(authorization, pair, time.time() + _FILE_SECONDS)


def _bearer(token: str, context: Context) -> str:
    if not re.fullmatch(r"[ -~]*", token := token.strip()):  # http.client would quote it
        raise InputError(f"{context.origin}: the token must be one line of ASCII")
    return f"Bearer {token}" if token else ""


def _from_plugin(context: Context) -> Credential:
    name = f"the credential plugin {context.user['exec'].get('command')} of {context.origin}"
    try:
        status = json.loads(_run(context, name))["status"]
        token, certificate, key = (status.get(one) or "" for one in ("token", "clientCertificateData", "clientKeyData"))
        until = status.get("expirationTimestamp")
        expires = datetime.fromisoformat(until).timestamp() if until else math.inf
        if (token or certificate) and bool(certificate) == bool(key):
            return Credential(_bearer(token, context), f"{certificate}\n{key}" if key else "", expires)
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise PluginError(f"{name} gives no ExecCredential with a token, or with a certificate and its key")


def _run(context: Context, name: str) -> bytes:
    plugin = context.user["exec"]
    if not (plugin.get("command") and plugin.get("apiVersion")):
        raise PluginError(f"{context.origin}: exec needs a command and an apiVersion")
    is_interactive = plugin.get("interactiveMode") != "Never" and os.isatty(0)
    if plugin.get("interactiveMode") == "Always" and not is_interactive:
        raise PluginError(f"{name} needs a terminal")
    spec: Json = {"interactive": is_interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster(context)
    asked = json.dumps({"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec})
    arguments = [str(argument) for argument in plugin.get("args") or ()]
    variables = {str(entry["name"]): str(entry["value"]) for entry in plugin.get("env") or ()}
    try:
        done = subprocess.run(
            [plugin["command"], *arguments],
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": asked},
            stdin=None if is_interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if os.isatty(2) else subprocess.PIPE,  # it may ask a person to log in
            timeout=_PLUGIN_SECONDS,
        )
    except OSError as error:
        raise PluginError(
            f"{name} cannot be run: {error.strerror}. {plugin.get('installHint') or ''}".strip()
        ) from None
    except subprocess.TimeoutExpired:
        raise PluginError(f"{name} has not answered in {_PLUGIN_SECONDS} s") from None
    if done.returncode:
        given = [*variables.values(), *(word.partition("=")[2] or word for word in arguments)]
        said = _urls.scrubbed(" ".join((done.stderr or b"").decode(errors="replace").split()), given)[-300:]
        ended = f"{name} ended with exit code {done.returncode}"
        raise PluginError(f"{ended}: {said}" if said else ended)
    return done.stdout


def _cluster(context: Context) -> Json:
    cluster = context.cluster
    told = {key: cluster[key] for key in _FOR_PLUGINS if key in cluster}
    if authority := context.pem(cluster, "certificate-authority"):
        told["certificate-authority-data"] = base64.b64encode(authority.encode()).decode()
    for extension in cluster.get("extensions", ()):
        if extension["name"] == _EXTENSION:
            told["config"] = extension["extension"]
    return told


def _from_provider(context: Context) -> str:
    """The authorization from the older auth-provider, which the kubernetes package knows how to refresh."""
    import certifi
    from kubernetes import client, config  # late, as it is slow to load

    provider = context.user["auth-provider"]
    whole = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": "http://localhost"}}],
        "users": [{"name": "it", "user": {"auth-provider": provider}}],
    }
    configuration = client.Configuration()
    try:
        # With no authority named, the package would send the refresh token to a server that it has not verified.
        provider.setdefault("config", {}).setdefault("idp-certificate-authority", certifi.where())
        config.load_kube_config_from_dict(whole, client_configuration=configuration, persist_config=False)
        return str(next(iter(configuration.api_key.values())))
    except Exception:  # the package lets any error through, and some quote a token
        raise PluginError(f"{context.origin}: its auth-provider gives no token; log in again with kubectl") from None
