"""Reads the policies and fills the folder. One thing that cannot be had does not stop the others."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import yaml

from ...plugins.module_utils._errors import FleetError, InputError
from ...plugins.module_utils._host.tools import NAMES
from ...plugins.plugin_utils._downloads import artifacts
from ...plugins.plugin_utils._downloads.mirror_index import artifact_name, entries
from ...plugins.plugin_utils._helm.charts import UPSTREAM, Upstream
from ...plugins.plugin_utils._kube.cluster import Cluster
from ...plugins.plugin_utils._rules.policy.model import Policy
from ...plugins.plugin_utils._rules.states import PRESENCE_LABEL
from ...plugins.plugin_utils._settings import connection_for
from ...plugins.plugin_utils._text import printable
from .._own_ansible import COLLECTION
from ..cli._arguments.mirror import ARCH, KERNEL, PYTHONS
from ..cli._connect import connected
from ..cli._policies import read_named
from . import _chart, _lists, _wheels
from ._folder import Folder

_Step = Callable[[], tuple[str, str]]
"""Collects one thing. Returns its name in the mirror, and what became of it."""


def mirror(args: argparse.Namespace) -> int:
    policies, kernels = _read(args)
    path = Path(args.dir).expanduser()
    upstream = os.environ.get(artifacts.MIRROR_VARIABLE)
    if upstream and artifacts.local_path(upstream).resolve() == path.resolve():
        del os.environ[artifacts.MIRROR_VARIABLE]  # it cannot be its own source
    os.umask(0o022)  # the controller reads it as a user of its own
    failures = []
    with Folder.open(path, _say) as folder:
        for subject, step in _steps(folder, policies, [*kernels, *args.kernel], args):
            try:
                name, word = step()
                _say(f"{word:9}{name}")
            except FleetError as error:
                failures.append(f"{subject}: {error}")
        if damaged := folder.damaged():
            advice = "run with the policy or the options that brought each, or take its line out of SHA256SUMS"
            failures.append(f"damaged or missing in {path}: {', '.join(damaged)}; {advice}")
    for failure in failures:
        print(printable(f"ttfleet: {failure}"), file=sys.stderr)
    if not failures:
        _say(f"{path} is complete, with {len(folder.index.sums)} files.")
    return 1 if failures else 0


def _read(args: argparse.Namespace) -> tuple[list[Policy], list[str]]:
    """The policies, and the kernels of the device nodes if they come from a cluster."""
    if args.filename:
        return [policy for name in args.filename for policy in read_named(args, name)], []
    if not connection_for(vars(args), cluster=None):
        raise InputError("there is no policy: give a file with -f, or set KUBECONFIG to use a cluster's policies")
    with connected(args) as client:
        policies = Cluster(client).policies()
        if not policies:
            raise InputError(f"{client.server} has no policy: give a file with -f")
        nodes = client.items("/api/v1/nodes", labelSelector=f"{PRESENCE_LABEL}=true")
        kernels = [node.get("status", {}).get("nodeInfo", {}).get("kernelVersion", "") for node in nodes]
    return policies, list(filter(KERNEL.fullmatch, kernels))


def _steps(
    folder: Folder, policies: Sequence[Policy], kernels: Sequence[str], args: argparse.Namespace
) -> Iterator[tuple[str, _Step]]:
    settled: set[str] = set()
    for policy in policies:
        if policy.has_download:
            yield f"{policy.origin}: {policy}", partial(_artifact, folder, policy, settled)

    defaults = yaml.safe_load((COLLECTION / "roles/bringup/defaults/main.yml").read_bytes())
    for tool, python, arch in product(NAMES, args.python or PYTHONS, args.arch or [ARCH]):
        option, target = tool.replace("-", "_"), _wheels.Target(python, arch, args.glibc)
        if not args.no_tools and (given := getattr(args, option)) != "":
            version = given or defaults[f"bringup_{option}_version"]
            yield f"{tool} {version} for {target}", partial(_wheels.collect, folder, tool, version, target)

    others = [UPSTREAM[name] for name in args.chart]
    for other in others:
        yield other.file, partial(_other_chart, folder, other)

    chart = _chart.metadata()
    images = _lists.images(policies, chart["appVersion"]) | {other.image for other in others}
    files = {f"{chart['name']}-{chart['version']}.tgz": _chart.package()}
    lists = {"images.txt": images, **_lists.packages(kernels, args.gcc)}
    files |= {name: _lists.merged(entries(folder.read(name)), names) for name, names in lists.items()}
    for name, content in files.items():
        yield name, partial(_file, folder, name, content)


def _artifact(folder: Folder, policy: Policy, settled: set[str]) -> tuple[str, str]:
    """Collect a policy's download. What is `settled` serves an earlier policy of this run, so it must stay as it is."""
    if policy.defect:
        raise InputError(policy.defect.message)
    name = artifact_name(policy.kind, policy.version, policy.url)
    path = None
    if name in settled or (folder.has(name) and not artifacts.is_at_hand(policy.url)):
        try:
            path = artifacts.fetch_for(policy, folder.scratch, artifacts.Source(str(folder.path.absolute() / name)))
        except InputError:  # as when the policy now pins other bytes
            if name in settled:
                raise
    content = (path or artifacts.fetch_for(policy, folder.scratch)).read_bytes()
    settled.add(name)
    return _file(folder, name, content)


def _other_chart(folder: Folder, chart: Upstream) -> tuple[str, str]:
    if folder.has(chart.file):
        return chart.file, "kept"
    return _file(folder, chart.file, chart.fetch(folder.scratch).read_bytes())


def _file(folder: Folder, name: str, content: bytes) -> tuple[str, str]:
    return name, folder.put(name, content)


def _say(text: str) -> None:
    print(printable(text), flush=True)
