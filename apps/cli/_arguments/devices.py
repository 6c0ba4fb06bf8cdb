"""`topology`, and the device services that the chart runs."""

from __future__ import annotations

import argparse
from pathlib import Path

from .common import Commands, add_cluster, add_command, seconds

_LABEL_KINDS = ("presence", "presence-always", "cards", "fabric")


def add(commands: Commands) -> None:
    about = "Show the hosts' chips, their links and fabric groups, and the links that are wrong."
    topology = add_command(commands, "topology", "cli._topology:topology", about)
    text = "a host's cluster descriptor, in place of the cluster; repeat it for each host"
    topology.add_argument("-f", "--filename", action="append", metavar="[HOST=]FILE", help=text)
    topology.add_argument("-o", "--output", choices=["text", "wide", "json", "yaml", "svg"], default="text")
    _add_factory(topology)
    add_cluster(topology, uses_namespace=False)
    _add_discovery_and_telemetry(commands)
    _add_fabric_and_dra(commands)
    _add_pmix(commands)


def _add_discovery_and_telemetry(commands: Commands) -> None:
    _add_interval(add_command(commands, "discovery", "discovery._cards:discovery", "Report a node's cards."), 10)

    labeller = add_command(commands, "labeller", "discovery._labeller:labeller", "Label the nodes from their reports.")
    kinds = ["presence", "cards", "fabric"]
    labeller.add_argument(
        "--labels", nargs="+", choices=_LABEL_KINDS, default=kinds, help=f"default: {' '.join(kinds)}"
    )
    _add_factory(labeller)

    telemetry = add_command(commands, "telemetry", "telemetry._main:telemetry", "Serve a node's device metrics.")
    telemetry.add_argument("--bind-address", metavar="ADDRESS", default=":8080", help="default: :8080")
    telemetry.add_argument("--open-devices", action="store_true", help="serve only the readings that need UMD")
    telemetry.set_defaults(option_needs={"open_devices": "tt_umd"})  # only a child process imports it
    _add_interval(telemetry, 60, "with --open-devices, between samples")
    _add_factory(telemetry)


def _add_fabric_and_dra(commands: Commands) -> None:
    fabric = add_command(commands, "fabric-agent", "fabric._main:fabric_agent", "Serve and report a node's topology.")
    fabric.add_argument("--listen", action="append", metavar="ADDRESS", help="or unix:PATH (default: [::]:50053)")
    text = "a staged cluster descriptor, or a folder with NODE.yaml"
    fabric.add_argument("--descriptor", type=Path, metavar="PATH", help=text)
    fabric.add_argument("--remember", type=Path, metavar="FILE", help="where to keep UMD's last answer")
    fabric.add_argument("--rediscover-interval", type=seconds, default=600, metavar="SECONDS", help="default: 600")
    fabric.add_argument("--discover-while-in-use", action="store_true", help="run UMD beside a workload too")
    _add_interval(fabric, 5)

    dra = add_command(commands, "dra-plugin", "dra._main:dra_plugin", "Publish a node's devices, and prepare claims.")
    for flag, default in (("--kubelet-dir", "/var/lib/kubelet"), ("--cdi-root", "/var/run/cdi")):
        dra.add_argument(flag, type=Path, default=Path(default), metavar="FOLDER", help=f"default: {default}")
    for flag, name in (("--plugins-dir", "plugins"), ("--registrar-dir", "plugins_registry")):
        dra.add_argument(flag, type=Path, metavar="FOLDER", help=f"default: {name}, in the kubelet's folder")
    dra.add_argument("--fabric-agent", default="", metavar="ADDRESS", help="default: sysfs alone")
    dra.add_argument("--reset-on-release", action="store_true", help="reset a device when its claim is released")
    dra.set_defaults(option_needs={"reset_on_release": "tt_umd"})
    dra.add_argument("--health-probe-bind-address", metavar="ADDRESS", default="0", help="default: 0, which is off")
    _add_interval(dra, 2)


def _add_pmix(commands: Commands) -> None:
    pmix = add_command(commands, "pmix", "pmix._main:pmix", "Wire up the ranks of Jobs and JobSets.")
    pmix.add_argument("--name", required=True, help="of its Service and its MutatingWebhookConfiguration")
    pmix.add_argument("--namespace", required=True, metavar="NAME", help="of its Service and its Secret")
    for flag, default in (("", ":3333"), ("webhook-", ":8443"), ("health-probe-", "0")):
        text = f"default: {default}" + (", which is off" if default == "0" else "")
        pmix.add_argument(f"--{flag}bind-address", metavar="ADDRESS", default=default, help=text)
    pmix.add_argument("--advertise-address", metavar="IP:PORT", help="where ranks find it (default: its Service)")
    text = "one that another keeps (default: it fills NAME-certificate itself)"
    pmix.add_argument("--certificate-secret", metavar="NAME", help=text)
    pmix.add_argument("--library", default="libpmix.so.2", metavar="FILE", help="default: libpmix.so.2")
    _add_interval(pmix, 10, "between looks at its certificate")


def _add_factory(command: argparse.ArgumentParser) -> None:
    text = "a factory system descriptor, or a folder of *.textproto"
    command.add_argument("--factory", type=Path, metavar="PATH", help=text)


def _add_interval(command: argparse.ArgumentParser, default: int, text: str = "between looks at the host") -> None:
    command.add_argument(
        "--interval", type=seconds, default=default, metavar="SECONDS", help=f"{text} (default: {default})"
    )
