"""The options of the ansible-playbook that is running: those that ttfleet refuses, and how to repeat them."""

from __future__ import annotations

import json
import os
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import yaml
from ansible.parsing.splitter import parse_kv

from ..module_utils._errors import InputError

Options = Mapping[str, Any]
"""As in `ansible.context.CLIARGS`."""

_COLLECTION = "ttfleet.tenstorrent."
_OWN_PLAYBOOKS = Path(__file__).resolve().parents[2] / "playbooks"
_CONNECTION_ARGUMENTS = ("ssh_common_args", "ssh_extra_args", "scp_extra_args", "sftp_extra_args")
_MOLECULE_SKIPS = {"notest", "molecule-notest", "molecule-idempotence-notest"}  # in every run, unasked
_LAUNCHER = "_TTFLEET_LAUNCHER"
_HIDDEN = "..."  # Ansible refuses it after -e, so a command that is pasted with a gap does not run


@dataclass(frozen=True)
class Launcher:
    """The `ttfleet rollout` that has started this playbook. Advice repeats its command, and not the playbook's."""

    pid: int
    program: str
    options: Sequence[str]
    limit: str
    forks: int | None
    ansible_args: Sequence[str]

    @classmethod
    def find(cls) -> Launcher | None:
        found = cls(**json.loads(os.environ[_LAUNCHER])) if _LAUNCHER in os.environ else None
        return found if found and found.pid == os.getppid() else None  # not that of a playbook which a hook starts

    def environment(self) -> dict[str, str]:
        return {_LAUNCHER: json.dumps(asdict(self))}

    def command(self, name: str, ansible_args: Sequence[str], hosts: Sequence[str] = ()) -> str:
        limit = ",".join(hosts) or self.limit
        words = [name, *self.options]
        if limit:
            words += ["--limit", limit]
        if self.forks and name == "rollout":
            words += ["--forks", str(self.forks)]
        if ansible_args:
            words += ["--", *ansible_args]
        return f"{self.program} {shlex.join(words)}"


def is_empty_pattern(pattern: object) -> bool:
    """Whether a host pattern has nothing in it, which Ansible takes for all hosts."""
    parts = pattern if isinstance(pattern, list) else [pattern]
    return not any(part is not None and str(part).strip(" \t\r\n,:") for part in parts)


def refuse_empty_limit(options: Options) -> None:
    if (limit := options.get("subset")) is None:
        return
    parts = (part.strip() for part in limit.split(","))
    if is_empty_pattern([Path(part[1:]).read_text(errors="replace") if _is_file(part) else part for part in parts]):
        raise InputError("--limit is empty, which Ansible takes for all hosts: name the hosts, or leave it out")


def _is_file(part: str) -> bool:
    return part.startswith("@") and Path(part[1:]).is_file()


def refuse_stepping(options: Options) -> None:
    if options.get("step"):
        raise InputError("--step could skip a drain or a return to service; to see what a run would do, use --check")


def refuse_partial_run(options: Options) -> None:
    """Refuse options that skip tasks, unless the playbook has other plays or tags of its own to choose among."""
    if options.get("listtasks") or options.get("listtags") or not all(map(_is_all_ours, options.get("args") or ())):
        return
    refuse_stepping(options)
    if options.get("start_at_task"):
        raise InputError("--start-at-task would skip the checks; run the whole playbook, which repeats no work")
    for flag, setting, tags in (
        ("--tags", "tags.run", set(options.get("tags") or ()) - {"all"}),
        ("--skip-tags", "tags.skip", set(options.get("skip_tags") or ()) - _MOLECULE_SKIPS),
    ):
        if tags:
            raise InputError(
                f"{flag} {','.join(sorted(tags))} (or the setting {setting}): this playbook has no tags, and runs only"
                " as a whole. To roll out only the driver or only the firmware, give only that policy"
            )


def _is_all_ours(playbook: str) -> bool:
    if playbook.startswith(_COLLECTION) or Path(playbook).resolve().parent == _OWN_PLAYBOOKS:
        return True
    try:
        plays = yaml.load(Path(playbook).read_bytes(), yaml.BaseLoader) if Path(playbook).is_file() else None
    except (OSError, yaml.YAMLError):  # such as one that ansible-vault has encrypted
        return False
    return isinstance(plays, list) and all(map(_is_our_play, plays)) and "tags" not in _keys(plays)


def _is_our_play(play: object) -> bool:
    keys = ("hosts", "import_playbook", "ansible.builtin.import_playbook")
    return isinstance(play, dict) and any("ttfleet" in str(play.get(key)) for key in keys) and "roles" not in play


def _keys(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _keys(item)


def repeated(options: Options, hosts: Sequence[str], may_show: Callable[[str, object], bool]) -> tuple[str, list[str]]:
    """The command for `hosts` alone, and the names of what it leaves out because that may be a secret."""
    if launcher := Launcher.find():
        words, hidden = without_secrets(options, launcher.ansible_args, may_show)
        return launcher.command("rollout", words, hosts), hidden
    given = sys.argv[2:] if sys.argv[0].endswith("__main__.py") else sys.argv[1:]  # python -m ansible playbook
    words, hidden = without_secrets(options, [*given, "--limit", ",".join(hosts)], may_show)
    return shlex.join(["ansible-playbook", *words]), hidden


def remark_on(hidden: Sequence[str]) -> list[str]:
    """The line that explains the gaps in a command, if it has any."""
    return [f"In place of {_HIDDEN}, give again what is not shown here: {', '.join(hidden)}."] if hidden else []


def without_secrets(
    options: Options, words: Sequence[str], may_show: Callable[[str, object], bool]
) -> tuple[list[str], list[str]]:
    """Ansible's arguments with a gap for each value that may be a secret, and the names of those."""
    stand_ins: dict[str, str] = {}
    variables: list[str] = []
    for text in options.get("extra_vars") or ():
        given = _variables(text)
        if hidden := [name for name, value in given.items() if not may_show(name, value)]:
            variables += hidden
            rest = {name: value for name, value in given.items() if name not in hidden}
            stand_ins[text] = json.dumps(rest, default=str) if rest else _HIDDEN
    has_no_gap = bool(variables) and _HIDDEN not in stand_ins.values()
    flags = [name for name in _CONNECTION_ARGUMENTS if options.get(name)]
    stand_ins |= {options[name]: _HIDDEN for name in flags}

    def shown(word: str) -> str:
        """The word with a stand-in for its value, which ends it: `VALUE`, `-eVALUE` or `--extra-vars=VALUE`."""
        value = max((secret for secret in stand_ins if word.endswith(secret)), key=len, default="")
        return word.removesuffix(value) + stand_ins[value] if value else word

    command = [shown(word) for word in words]
    if has_no_gap:
        command += ["-e", _HIDDEN]
    return command, [*dict.fromkeys(variables), *(f"--{name.replace('_', '-')}" for name in flags)]


def _variables(text: str) -> dict[str, object]:
    if not text or text.startswith("@"):
        return {}
    try:
        given = yaml.safe_load(text) if text[0] in "[{" else parse_kv(text)
        return {str(name): value for name, value in given.items()}
    except (yaml.YAMLError, AttributeError):  # such as a value that is tagged !vault
        return {"the extra variables": text}
