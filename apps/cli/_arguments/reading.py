"""The commands that only look."""

from __future__ import annotations

from .common import (
    Commands,
    add_cluster,
    add_command,
    add_fleet,
    add_namespace,
    add_output,
    add_policies,
    add_policy_file,
    duration,
)


def add(commands: Commands) -> None:
    about = "Show each policy's progress and time left, and what each node waits for."
    status = add_command(commands, "status", "cli._status:status", about)
    add_policies(status)
    status.add_argument("-w", "--watch", action="store_true", help="keep it current; in a pipe, print each change")
    add_output(status, wide=True)
    add_cluster(status)

    about, more = "Wait until the cluster's policies are met.", "Exit 0 if so, 3 on a failure, and 4 at the timeout."
    wait = add_command(commands, "wait", "cli._wait:wait", about, more)
    add_policies(wait)
    add_policy_file(wait, "wait for these policies, once the cluster has them")
    text = "such as 90s or 1h30m; 0 looks once (default: 1h)"
    wait.add_argument("--timeout", type=duration, default=3600, metavar="TIME", help=text)
    add_output(wait)
    add_cluster(wait)

    about = "Write the last rollout as one HTML page."
    more = "Without a cluster, give the playbook ttfleet_report=FILE."
    report = add_command(commands, "report", "cli._report:report", about, more)
    add_policies(report)
    text = "- is standard output (default: ttfleet-report.html for HTML on a terminal, else standard output)"
    report.add_argument("--file", metavar="FILE", help=text)
    report.add_argument(
        "--since", type=duration, metavar="TIME", help="all that has moved within this time, such as 24h"
    )
    report.add_argument("-o", "--output", choices=["html", "json", "yaml"], default="html")
    add_cluster(report, uses_namespace=False)

    about = "Show what a rollout would do. Changes nothing."
    plan = add_command(commands, "plan", "cli._plan:plan", about)
    add_output(plan, wide=True)
    add_fleet(plan)
    add_namespace(plan)

    about = "Say what a tt-smi snapshot, a firmware bundle, or a cluster or factory descriptor holds."
    inspect = add_command(commands, "inspect", "cli._inspect:inspect", about)
    inspect.add_argument("file", metavar="FILE", help="- reads standard input, but not a bundle")
    add_output(inspect)
