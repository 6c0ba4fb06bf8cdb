"""What several commands share."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

from ....plugins.plugin_utils._rules.selectors import DNS_NAME

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"
_NAMESPACE_HELP = "the controller's (default: TT_OPERATOR_NAMESPACE, or else where its Lease is)"


def add_command(commands: Commands, name: str, run: str, about: str, more: str = "") -> argparse.ArgumentParser:
    """Add a command, which `run` carries out. That is `module:function`, relative to the `apps` package."""
    command = commands.add_parser(name, help=about, description=f"{about} {more}".strip())
    command.set_defaults(run=run, about=about)
    return command


# These also go before the command's name, and a default here would overwrite what was given there.


def add_connection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kubeconfig", metavar="FILE", default=argparse.SUPPRESS, help="default: as for kubectl")
    parser.add_argument("--context", default=argparse.SUPPRESS, metavar="CONTEXT", help="default: the current one")


def add_namespace(parser: argparse.ArgumentParser, text: str = _NAMESPACE_HELP) -> None:
    parser.add_argument("-n", "--namespace", type=_namespace, metavar="NAME", default=argparse.SUPPRESS, help=text)


def add_cluster(parser: argparse.ArgumentParser, *, uses_namespace: bool = True) -> None:
    """The connection and the namespace. Like kubectl, a command about the whole cluster takes one and ignores it."""
    add_connection(parser)
    add_namespace(parser, _NAMESPACE_HELP if uses_namespace else argparse.SUPPRESS)


def add_output(parser: argparse.ArgumentParser, *, wide: bool = False, default: str = "text") -> None:
    """The option -o, for `_output.show`."""
    for_people = ["text", "wide"] if wide else ["text"]
    parser.add_argument("-o", "--output", choices=[*for_people, "json", "yaml"], default=default)


def add_fleet(
    parser: argparse.ArgumentParser,
    policies: str = "policies to use in place of the cluster's",
    *,
    reads_labels: bool = True,
) -> None:
    """The policies, the cluster and the hosts, for `_survey.opened`. With no `policies` there is no -f."""
    if policies:
        add_policy_file(parser, policies)
    else:
        add_vault(parser)
        parser.set_defaults(filename=None)
    add_connection(parser)
    parser.add_argument("--no-cluster", action="store_true", help="ignore any kubeconfig")
    hosts = parser.add_mutually_exclusive_group()
    hosts.add_argument("-i", "--inventory", action="append", help="the hosts (default: Ansible's own)")
    parser.set_defaults(from_labels=False)
    if reads_labels:
        text = "read no host; trust the agents, or else the labels"
        hosts.add_argument("--from-labels", action="store_true", help=text)
    parser.add_argument("-l", "--limit", type=_pattern, metavar="PATTERN", help="only these inventory hosts")
    parser.add_argument("ansible_args", nargs="*", metavar="-- ARG", help="for ansible-playbook, as in -- -u admin -K")


def add_policy_file(parser: argparse.ArgumentParser, about: str, *, repeats: bool = False) -> None:
    """The option -f and the vault's options, for `_policies.read_named`."""
    text = f"{about}: a file, a folder, or - for standard input" + ("; repeat for more" if repeats else "")
    parser.add_argument("-f", "--filename", action="append" if repeats else _Once, metavar="FILE", help=text)
    add_vault(parser)


def add_vault(parser: argparse.ArgumentParser) -> None:
    """Ansible's own flags. Each adds to `vault_ids` what --vault-id would."""
    group = parser.add_argument_group("for what ansible-vault encrypted (default: as in Ansible's settings)")
    adds: dict[str, Any] = {"dest": "vault_ids", "default": []}
    group.add_argument("--vault-id", action="append", metavar="LABEL@SOURCE", **adds)
    group.add_argument(
        "--vault-password-file", "--vault-pass-file", action="append", type="@{}".format, metavar="FILE", **adds
    )
    group.add_argument("-J", "--ask-vault-pass", "--ask-vault-password", action="append_const", const="prompt", **adds)


def add_policies(parser: argparse.ArgumentParser) -> None:
    text = "a name, or KIND/NAME as in driver/fleet (default: all)"
    parser.add_argument("policies", nargs="*", type=_policy, metavar="POLICY", help=text)


def add_help(parser: argparse.ArgumentParser, commands: Commands) -> None:
    """The command `help`. It knows only the commands that were added before it."""
    command = add_command(commands, "help", "cli._main:show_help", "Show this help, or that of a command.")
    command.add_argument("topic", nargs="?", choices=list(commands.choices), metavar="COMMAND")
    command.set_defaults(topics={None: parser, **commands.choices})


def duration(text: str) -> float:
    """The seconds in a length of time, written as for kubectl or as a plain number."""
    sizes, part = {"d": 86400, "h": 3600, "m": 60, "s": 1}, r"([0-9]{1,9}(?:\.[0-9]+)?)([dhms]|$)"
    if not re.fullmatch(f"(?:{part})+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a length of time, such as 90s, 45m or 1h30m")
    return sum(float(number) * sizes[unit or "s"] for number, unit in re.findall(part, text))


def positive(text: str) -> int:
    if not re.fullmatch("[1-9][0-9]{0,5}", text):
        raise argparse.ArgumentTypeError("must be a whole number, at least 1")
    return int(text)


def seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError("must be a number of seconds")


class _Once(argparse.Action):
    """Refuses a second use of an option. kubectl reads every -f, so one that is dropped in silence would mislead."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            raise argparse.ArgumentError(self, "may be given once; put several files in a folder")
        setattr(namespace, self.dest, values)


def _pattern(text: str) -> str:
    if not text.strip(" ,:"):
        raise argparse.ArgumentTypeError("is empty, which would mean every host; leave it out if you mean that")
    return text


def _matching(pattern: str, what: str) -> Callable[[str], str]:
    """The type of an argument that must match `pattern`. `what` names it in the error."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise argparse.ArgumentTypeError(f"{text!r} is not {what}")
        return text

    return check


object_name = _matching(DNS_NAME, "a name in Kubernetes")
_policy = _matching(
    rf"((driver|firmware|maintenance|repair)/)?{DNS_NAME}", "a policy's name, or KIND/NAME as in driver/NAME"
)
_namespace = _matching(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "the name of a namespace")
