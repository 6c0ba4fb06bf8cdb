"""`ttfleet lab`."""

from __future__ import annotations

import argparse
import shlex
from dataclasses import replace

from ...plugins.module_utils._errors import InputError
from ..lab import _lifecycle
from ..lab._guest import lifecycle as guest_lifecycle
from ..lab._layout import Lab

_SLURM_HOSTS = 2


def lab(args: argparse.Namespace) -> None:
    folder = Lab.at(args.dir)
    lifecycle = guest_lifecycle if folder.marker.exists() and folder.guest.exists() else _lifecycle
    if args.action == "up":
        _lifecycle.up(folder, _size(args))
    elif args.action == "guest":
        guest_lifecycle.up(folder, debian=args.debian, board=args.board, cards=args.cards, firmware=args.firmware)
    elif args.action == "fault":
        lifecycle.fault(folder, args.host, args.kind, clear=args.clear)
    elif args.action == "reboot":
        lifecycle.reboot(folder, args.host)
    else:
        _lifecycle.down(folder)
    if args.action in ("up", "guest"):
        print(f"The lab is ready. To use it:  . {shlex.quote(str(folder.env))}")


def _size(args: argparse.Namespace) -> _lifecycle.LabSize:
    bare_hosts = args.bare_hosts
    if bare_hosts is None:
        bare_hosts = _SLURM_HOSTS if args.slurm else 0
    size = _lifecycle.LabSize(
        args.nodes, args.plain_nodes, bare_hosts, args.kmd, args.firmware, args.board, args.instant
    )
    named = [name for name in args.slurm_hosts.split(",") if name]
    if unknown := sorted(set(named).difference(size.names)):
        raise InputError(f"--slurm-hosts: the lab would have no host named {unknown[0]}")
    bare = [name for name in size.names if name.startswith("bare")] if args.slurm else []
    if args.slurm and not (named or bare):
        raise InputError("--slurm needs hosts: raise --bare-hosts, or name some with --slurm-hosts")
    return replace(size, slurm=tuple(dict.fromkeys(named or bare)))
