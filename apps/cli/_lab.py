"""`ttfleet lab`."""

from __future__ import annotations

import argparse
import shlex

from ..lab import _lifecycle
from ..lab._guest import lifecycle as guest_lifecycle
from ..lab._layout import Lab


def lab(args: argparse.Namespace) -> None:
    folder = Lab.at(args.dir)
    lifecycle = guest_lifecycle if folder.marker.exists() and folder.guest.exists() else _lifecycle
    if args.action == "up":
        _lifecycle.up(
            folder,
            _lifecycle.LabSize(
                args.nodes, args.plain_nodes, args.bare_hosts, args.kmd, args.firmware, args.board, args.instant
            ),
        )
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
