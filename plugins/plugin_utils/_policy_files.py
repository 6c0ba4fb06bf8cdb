"""Reading policies from wherever a user keeps them: a file, a folder or standard input, in plain or in a vault."""

from __future__ import annotations

import multiprocessing
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..module_utils import _urls
from ..module_utils._errors import InputError
from ._rules.policy.model import Policy
from ._rules.policy.yaml_documents import MAX_BYTES
from ._rules.policy_loader import read_policy_set
from ._vault import Vault

STANDARD_INPUT = "standard input"
_SUFFIXES = (".json", ".yaml", ".yml")
_VAULT_HEADER = b"$ANSIBLE_VAULT"


def read_policy_file(name: str, vault_ids: Sequence[str] = ()) -> tuple[Policy, ...]:
    """The policies in a file, a folder or -. Outside a playbook, `vault_ids` are as for Ansible's --vault-id."""
    if not name:
        raise InputError("policy is empty: give a file, or leave it out to use the cluster's policies")
    vault = Vault(vault_ids)
    origin = STANDARD_INPUT if name in ("-", "/dev/stdin") else name
    return tuple(read_policy_set(_contents(_files(origin), origin, vault), origin, vault.decrypt_text))


def _files(name: str) -> list[str]:
    """The files to read. Of a folder, those that kubectl would take: by their suffix, and not from subfolders."""
    if name == STANDARD_INPUT:
        return [name]
    path = os.path.expanduser(name)
    if not os.path.exists(path) and ("\n" in name or name.startswith(("{", "["))):  # it may hold a secret
        raise InputError("policy must name a file or a folder; a playbook takes the policies' text in policy_text")
    if not os.path.isdir(path):
        return [name]
    try:
        found = [file.name for file in Path(path).iterdir() if file.name.endswith(_SUFFIXES) and not file.is_dir()]
    except OSError as error:
        raise InputError(f"{name}: cannot read the folder: {error.strerror}") from None
    if not found:
        raise InputError(f"{name}: the folder has no file whose name ends in {', '.join(_SUFFIXES)}")
    return [os.path.join(name, file) for file in sorted(found)]


def _contents(files: Sequence[str], origin: str, vault: Vault) -> Iterator[tuple[str, bytes]]:
    room = MAX_BYTES
    for name in files:
        try:
            content = _read_standard_input() if name == STANDARD_INPUT else _read(os.path.expanduser(name))
        except OSError as error:
            raise InputError(f"{_urls.shown(name)}: cannot read the policy file: {error.strerror}") from None
        if (room := room - len(content)) < 0:
            raise InputError(f"{origin}: is larger than the limit of {MAX_BYTES >> 20} MiB")
        if (trimmed := content.removeprefix(b"\xef\xbb\xbf").lstrip()).startswith(_VAULT_HEADER):
            try:
                content = vault.decrypt(trimmed)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        yield name, content


def _read(path: str) -> bytes:
    with open(path, "rb") as stream:
        return stream.read(MAX_BYTES + 1)


def _read_standard_input() -> bytes:
    if playbook := multiprocessing.parent_process():  # Ansible gives its workers /dev/null
        path = f"/proc/{playbook.pid}/fd/0"
        if os.path.realpath(path).startswith(("/dev/pts/", "/dev/tty")):
            raise InputError(f"{STANDARD_INPUT}: is a terminal; pipe the policies into the playbook")
        return _read(path)
    return sys.stdin.buffer.read(MAX_BYTES + 1) if sys.stdin else b""
