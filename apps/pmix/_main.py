"""`ttfleet pmix`."""

from __future__ import annotations

import argparse
import asyncio
import resource
import ssl
import threading

from ...plugins.module_utils import _http
from ...plugins.module_utils._errors import FleetError, InputError
from ...plugins.plugin_utils._kube.client import Client
from .._cluster import own_cluster
from .._service import Service
from ._certificate import Certificate
from ._mutations import environment_for
from ._registry import Registry
from ._switchboard import Switchboard
from ._webhook import Webhook

_RETRY_SECONDS = 1


def pmix(args: argparse.Namespace) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # two for each rank
    with own_cluster() as client:
        asyncio.run(_serve(args, Service(), client))


async def _serve(args: argparse.Namespace, service: Service, client: Client) -> None:
    host, port = _http.split("--bind-address", args.bind_address)
    registry, secret = Registry(client), args.certificate_secret or f"{args.name}-certificate"
    switchboard = Switchboard(args.library, registry.size_of, service.log)
    environment = environment_for(await switchboard.sample_environment(), *_public_address(args, client, port))
    certificate = Certificate(client, args.name, args.namespace, secret, own=not args.certificate_secret)

    def context() -> ssl.SSLContext:
        if certificate.context is None:
            raise FleetError("there is no certificate yet")
        return certificate.context

    def keep_certificate() -> None:
        while not service.stopping.is_set():
            with service.surviving("certificate"):
                certificate.refresh()
            service.stopping.wait(args.interval if certificate.context else _RETRY_SECONDS)

    def unready() -> str:
        return "there is no certificate yet" if certificate.context is None else registry.problem

    while registry.problem and not service.stopping.is_set():  # or the first ranks would be turned away
        service.warn("watch", "" if registry.is_starting else registry.problem)
        await asyncio.sleep(0.1)
    try:
        listener = await asyncio.start_server(switchboard.put_through, host or None, port, backlog=4096)
    except OSError as error:
        raise InputError(f"--bind-address: cannot listen on {args.bind_address}: {error.strerror}") from None
    threading.Thread(target=keep_certificate, daemon=True).start()
    Webhook(registry, environment, service.log).serve("--webhook-bind-address", args.webhook_bind_address, context)
    _http.serve("--health-probe-bind-address", args.health_probe_bind_address, {"/readyz": _http.probe(unready)})
    service.log("info", "serving", pmix=environment.get("PMIX_VERSION", ""), at=environment["PMIX_SERVER_URI2"])
    while not service.stopping.is_set():
        await asyncio.sleep(0.2)
    listener.close()
    await switchboard.wind_down()


def _public_address(args: argparse.Namespace, client: Client, port: int) -> tuple[str, int]:
    """The address for ranks: by default the Service's, which outlives this pod. It is an IP: PMIx looks up no names."""
    if args.advertise_address:
        return _http.split("--advertise-address", args.advertise_address)
    return client.call("GET", f"/api/v1/namespaces/{args.namespace}/services/{args.name}")["spec"]["clusterIP"], port
