"""The policies that a command's -f names."""

from __future__ import annotations

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from ...plugins.module_utils._files import write_atomically
from ...plugins.plugin_utils._policy_files import read_policy_file
from ...plugins.plugin_utils._rules.policy.model import Policy
from ._arguments.common import add_vault


def read_named(args: argparse.Namespace, name: str) -> tuple[Policy, ...]:
    """The policies in a file, read once for a command: a pipe cannot be read again, nor a password asked twice."""
    known: dict[str, tuple[Policy, ...]] = vars(args).setdefault("policies_read", {})
    if name not in known:
        known[name] = read_policy_file(name, [*args.vault_ids, *_vault_ids_among(getattr(args, "ansible_args", ()))])
    return known[name]


def write_copy(policies: Sequence[Policy], path: Path) -> str:
    """A private, plain file of the same policies, for a playbook that the command starts. Returns its name."""
    manifests = [
        {
            "apiVersion": policy.kind.api_version,
            "kind": policy.kind.resource,
            "metadata": {"name": policy.name},
            "spec": policy.spec,
        }
        for policy in policies
    ]
    write_atomically(path, json.dumps(manifests, ensure_ascii=False).encode(), mode=0o600, durable=False)
    return str(path)


def _vault_ids_among(ansible_args: Sequence[str]) -> list[str]:
    parser = argparse.ArgumentParser(prog="ansible-playbook", add_help=False, allow_abbrev=False)
    add_vault(parser)
    return list(parser.parse_known_args(ansible_args)[0].vault_ids)
