"""Connection options, named as in kubernetes.core, and the configuration that they amount to."""

from __future__ import annotations

import json
import os
import re
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .._errors import InputError
from .._files import write_atomically

# Imported with the action plugins, in the main process, so that no fork pays for it.
try:
    from kubernetes import config as kube_config
    from kubernetes.client import Configuration
    from kubernetes.client.rest import RESTClientObject
except ImportError:
    Configuration = None  # bare metal needs none of it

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
_ATTRIBUTES = {
    "validate_certs": "verify_ssl",
    "ca_cert": "ssl_ca_cert",
    "client_cert": "cert_file",
    "client_key": "key_file",
    "proxy": "proxy",
    "no_proxy": "no_proxy",
}
_LOADED = ("host", "api_key", "tls_server_name", *_ATTRIBUTES.values())
_SHARED_SECONDS = 10
_DEFAULT_KUBECONFIG = "~/.kube/config"


def resolve(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set, by argument or by a K8S_AUTH_ variable. Empty if nothing points at a cluster."""
    options = {}
    for name, spec in OPTIONS.items():
        variables = (f"K8S_AUTH_{alias.upper()}" for alias in (name, *spec.get("aliases", ())))
        text = next(filter(None, map(os.environ.get, variables)), None)
        if given.get(name) is not None:
            options[name] = given[name]
        elif text and spec["type"] == "bool":
            options[name] = text.lower() not in ("0", "false", "no", "off")
        elif text:
            options[name] = text.split(",") if spec["type"] == "list" else text
    if "kubeconfig" in options or ("host" in options and options.keys() & {"api_key", "username", "client_cert"}):
        return options
    if os.environ.get("KUBECONFIG") or "context" in options or Path(_DEFAULT_KUBECONFIG).expanduser().exists():
        return {**options, "kubeconfig": os.environ.get("KUBECONFIG") or _DEFAULT_KUBECONFIG}
    if "host" not in options and os.path.exists("/var/run/secrets/kubernetes.io/serviceaccount/token"):
        return {**options, "in_cluster": True}
    return options if "host" in options else {}


def configure(options: Mapping[str, Any], scratch: str, *, shared: bool = False) -> tuple[Any, Any]:
    """A configuration and its connection pool. Keys from a kubeconfig are written under `scratch`.

    With `shared`, all who use that folder have the same options.
    """
    if Configuration is None:
        raise InputError("a cluster is configured, so the control node needs the Python package kubernetes")
    configuration = Configuration()
    (_load_shared if shared else _load)(options, configuration, scratch)
    for name, attribute in _ATTRIBUTES.items():
        if name in options:
            setattr(configuration, attribute, options[name])
    if "host" in options:
        configuration.host = options["host"] if "://" in options["host"] else f"https://{options['host']}"
    is_near = options.get("in_cluster") or urlsplit(configuration.host).hostname in ("127.0.0.1", "localhost", "::1")
    if "proxy" not in options and is_near:
        configuration.proxy = None  # a proxy in the environment is for downloads
    if not configuration.verify_ssl:  # urllib3 would say so in every task
        warnings.filterwarnings("ignore", "Unverified HTTPS request")
    configuration.connection_pool_maxsize = 16
    return configuration, RESTClientObject(configuration).pool_manager


def _load_shared(options: Mapping[str, Any], configuration: Any, scratch: str) -> None:
    """Each task is a new process, which would parse the kubeconfig and run its credential plugin all over again."""
    path = Path(scratch, "connection")
    try:
        expires, settings = json.loads(path.read_bytes())
    except FileNotFoundError:
        expires, settings = 0, {}

    def renew(_: object) -> None:
        if time.monotonic() > expires:
            configuration.refresh_api_key_hook = None
            _load(options, configuration, scratch)

    if time.monotonic() > expires:
        _load(options, configuration, scratch)
        settings = {name: getattr(configuration, name) for name in _LOADED if hasattr(configuration, name)}
        stored = json.dumps([time.monotonic() + _SHARED_SECONDS, settings]).encode()
        write_atomically(path, stored, mode=0o600, durable=False)
        return
    for name, value in {**settings, "refresh_api_key_hook": renew}.items():
        setattr(configuration, name, value)


def _load(options: Mapping[str, Any], configuration: Any, scratch: str) -> None:
    kubeconfig = options.get("kubeconfig")
    common = {"context": options.get("context"), "client_configuration": configuration, "temp_file_path": scratch}
    try:
        if isinstance(kubeconfig, Mapping):
            kube_config.load_kube_config_from_dict(dict(kubeconfig), persist_config=False, **common)
        elif kubeconfig:
            if not any(os.path.exists(os.path.expanduser(path)) for path in kubeconfig.split(os.pathsep)):
                raise InputError(f"kubeconfig {kubeconfig}: no such file")
            kube_config.load_kube_config(kubeconfig, persist_config=False, **common)
        elif options.get("in_cluster"):
            kube_config.load_incluster_config(configuration)
    except InputError:
        raise
    except Exception as error:  # the loader lets any error through, and a YAML one would quote a line with a token
        known = isinstance(error, kube_config.ConfigException | OSError)
        name = kubeconfig if isinstance(kubeconfig, str) else "given"
        cause = str(error) if known else "is not a valid kubeconfig"
        if missing := re.search(r"with name (.*) in .*/contexts list", cause):
            cause = f"has no context {missing[1]}"
        raise InputError(f"kubeconfig {name}: {cause}") from None
