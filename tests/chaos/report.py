"""What a run prints: a table of its faults and of what was audited, and the course of an episode that went wrong."""

from collections import Counter

from .auditor.api import ALL_KINDS
from .auditor.promises import PROMISES, extent
from .auditor.timeline import Timeline
from .faults import GROUPS
from .plan import CLOCK, WRITING


class Tally:
    def __init__(self):
        self.faults, self.audited, self.broken, self.kills = Counter(), Counter(), Counter(), Counter()

    def add(self, episode):
        self.audited.update({"episodes": 1, **extent(episode.history)})
        self.broken.update({finding.promise for finding in episode.findings})
        for _, fault, actor, _ in episode.injected:
            self.faults[GROUPS[fault.kind], fault.kind] += 1
            if GROUPS[fault.kind] == "kill":
                self.kills[fault.cue, actor.partition("-")[0], fault.side] += 1

    def __str__(self):
        lines = ["FAULTS INJECTED"]
        lines += [f"{count:6}  {group:8}{kind}" for (group, kind), count in sorted(self.faults.items())]
        lines += [f"{self.faults.total():6}  in all", "", f"{'KILLS, before/after':22}controller  playbook"]
        for cue in sorted({cue for cue, _, _ in self.kills}):
            pairs = [
                [self.kills[cue, role, side] for side in ("before", "after")] for role in ("controller", "playbook")
            ]
            cells = [str(after) if cue in (CLOCK, WRITING) else f"{before}/{after}" for before, after in pairs]
            lines += [f"  {cue:20}{cells[0]:12}{cells[1]}"]
        lines += ["", "AUDITED", *(f"{count:6}  {what}" for what, count in self.audited.items()), "", "PROMISES"]
        for number, (name, _) in PROMISES.items():
            lines += [f"{number:6}  {name:36}{f'BROKEN in {self.broken[number]}' if self.broken[number] else 'kept'}"]
        return "\n".join(lines)


def course(episode):
    """Faults, writes, statuses and host events, in the order in which they were seen."""
    history = episode.history
    lines = [
        (time, f"FAULT {fault} ({actor}, {node}, {fault.policy})") for time, fault, actor, node in episode.injected
    ]
    for call in history.calls:
        if call.step not in ("lease", "event", "node-status", "policy-status"):
            lines += [(call.time, f"{call.actor} {call.step} {call.node or call.path}{' (failed)' * (not call.ok)}")]
    for node, events in history.events.items():
        lines += [(event["time"], f"host {node} {event['event']} {event.get('chip', '')}") for event in events]
    timeline = Timeline(history)
    for kind in ALL_KINDS:
        for moment in timeline.of(kind):
            before, after = (_states(cluster, kind) for cluster in (moment.before, moment.after))
            lines += [(moment.latest, f"  {kind} {said}") for said in after if said not in before]
    began = min((time for time, _ in lines), default=0)
    return "\n".join([repr(episode.plan), *(f"{time - began:7.2f} {text}" for time, text in sorted(lines))])


def _states(cluster, kind):
    version = cluster.policy(kind).get("status", {}).get("desiredVersion")
    return [
        f"{version} {node} {entry['state']}/{entry.get('reason', '')} {entry.get('message', '')}"
        for node, entry in cluster.entries(kind).items()
    ]
