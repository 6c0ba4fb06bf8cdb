"""A kubeconfig's context, read by kubectl's rules.

The kubernetes package's loader has others: it takes current-context from the last file, and drops impersonation.
"""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ...module_utils import _urls
from ...module_utils._errors import InputError
from .._text import Json

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_SHAPES = {"exec": dict, "auth-provider": dict, "as-user-extra": dict, "as-groups": list, "extensions": list}
_TEXTS = ("server", "proxy-url", "tls-server-name", "token", "username", "password", "as", "as-uid", *_PATHS)
_LONGEST_NAME = 255


@dataclass(frozen=True)
class Context:
    """A cluster and a user, in the kubeconfig's own fields, with absolute paths and without empty fields."""

    origin: str
    """How a message names it."""
    name: str = ""
    cluster: Json = field(default_factory=dict, repr=False)
    user: Json = field(default_factory=dict, repr=False)

    def pem(self, section: Json, key: str) -> str:
        """What is under `key`-data, or else in the file under `key`."""
        try:
            if f"{key}-data" in section:
                return base64.b64decode(section[f"{key}-data"]).decode(errors="replace")
        except (ValueError, TypeError):
            raise InputError(f"{self.origin}: {key}-data is not base64") from None
        return self.file(section, key) if key in section else ""

    def file(self, section: Json, key: str) -> str:
        try:
            return Path(section[key]).read_text(errors="replace")
        except OSError as error:
            raise InputError(f"{self.origin}: cannot read {key} {_named(section[key])}: {error.strerror}") from None


def load(source: object, name: str | None) -> Context:
    """The named context, or else the current one. `source` is a kubeconfig's content, or paths as in KUBECONFIG."""
    if not isinstance(source, str | Mapping):
        raise InputError("kubeconfig must be a path, or its content as a dictionary")
    origin = f"kubeconfig {_named(source) if isinstance(source, str) else 'given'}"
    merged: dict[str, dict[str, Json]] = {"cluster": {}, "context": {}, "user": {}}
    try:
        for config, folder in _parts(source, origin):
            name = name or str(config.get("current-context") or "")
            for kind, entries in merged.items():
                for entry in config.get(f"{kind}s") or ():
                    entries.setdefault(str(entry["name"]), _tidied(entry.get(kind) or {}, folder))
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError):
        raise InputError(f"{origin}: is not a valid kubeconfig") from None
    if not name:
        raise InputError(f"{origin}: has no current-context; name a context")
    if name not in merged["context"]:
        raise InputError(f"{origin}: has no context {name}")
    cluster, user = (merged[kind].get(str(merged["context"][name].get(kind)), {}) for kind in ("cluster", "user"))
    return Context(origin, name, cluster, user)


def in_cluster() -> Context:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT")
    if not (host and port):
        raise InputError("the pod has a service account, but KUBERNETES_SERVICE_HOST or its _PORT is not set")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = {"server": server, "certificate-authority": f"{SERVICE_ACCOUNT}/ca.crt"}
    return Context("the pod's service account", "", cluster, {"tokenFile": f"{SERVICE_ACCOUNT}/token"})


def _parts(source: str | Mapping[str, Any], origin: str) -> Iterator[tuple[Any, str]]:
    """Each kubeconfig in `source`, with the folder that its relative paths start from."""
    if not isinstance(source, str):
        yield source, os.getcwd()
        return
    paths = [path for path in map(os.path.expanduser, source.split(os.pathsep)) if os.path.exists(path)]
    if not paths:
        raise InputError(f"{origin}: no such file")
    for path in paths:
        try:
            config = yaml.load(Path(path).read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        except OSError as error:
            raise InputError(f"kubeconfig {path}: {error.strerror}") from None
        except yaml.YAMLError as error:  # its text would quote the line, and so perhaps a token
            mark = getattr(error, "problem_mark", None)
            where = f": its YAML breaks at line {mark.line + 1}" if mark else ""
            raise InputError(f"kubeconfig {path}: is not a valid kubeconfig{where}") from None
        yield config or {}, os.path.dirname(os.path.abspath(path))


def _tidied(fields: Mapping[str, Any], folder: str) -> Json:
    """An entry's fields, as a Context holds them. Raises TypeError for a field of the wrong shape."""
    tidy: Json = json.loads(json.dumps({key: value for key, value in fields.items() if value}, default=str))
    for key, value in tidy.items():
        if not isinstance(value, _SHAPES.get(key, str | int if key in _TEXTS else object)):
            raise TypeError(key)
    tidy |= {key: str(tidy[key]) for key in _TEXTS if key in tidy}
    tidy |= {key: os.path.join(folder, tidy[key]) for key in _PATHS if key in tidy}
    if os.sep in (command := tidy.get("exec", {}).get("command") or ""):
        tidy["exec"]["command"] = os.path.join(folder, command)
    return tidy


def _named(path: str) -> str:
    """A path as a message may show it. People also put a file's content, plain or in base64, in its place."""
    is_content = re.search(r"[\n{]|[A-Za-z0-9+=]{60}", path) or any(len(one) > _LONGEST_NAME for one in path.split(":"))
    return _urls.HIDDEN if is_content or _urls.is_web(path) else path
