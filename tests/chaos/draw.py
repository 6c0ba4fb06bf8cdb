"""Draws an episode from a seed and its number alone, so that any one can be played again by itself."""

import random
from dataclasses import replace

from . import steps
from .auditor.api import KINDS
from .auditor.hosts import SICKNESSES
from .faults import GROUPS
from .plan import CLOCK, PATCHING, REBOOTING, START, VALIDATING, WRITING, Fault, Plan
from .stage import MESH, NAMES, RACK

_CASTS = {
    "instant": {"size": 4},
    "pair": {"size": 4, "controllers": 2},
    "jobs": {"real_jobs": True},
    "playbook": {"controllers": 0, "playbooks": 1},
    "playbooks": {"size": 3, "controllers": 0, "playbooks": 2},
    "both": {"size": 3, "playbooks": 1},
}
_CYCLE = ("instant", "pair", "playbook", "instant", "jobs", "instant", "both", "pair", "instant", "playbooks")
_SIDES = ("before", "after")
_KILLS = {"controller": 4, "playbook": 3}
_STEPS = {
    "controller": (*steps.TURN, *steps.REPORTS, *steps.JOBS, *steps.MISHAPS),
    "playbook": (*steps.TURN, *steps.REPORTS),
}
# The faults that bring each rare step about.
_CAUSES = {
    "adopt": Fault("kill-all", "cordon"),
    "fail": Fault("flash-fails", START, node=NAMES[1]),
    "park": Fault("chip-lost", START, node=NAMES[0]),
    "forget": Fault("chip-lost", START, node=NAMES[0]),
    "heartbeat": Fault("pod-lingers", "cordon", seconds=11),
}
_NEEDS = {"gate-closes": "healthGates", "canary": "canary"}
_SIDE_OF = {"write-dropped": "before", "write-refused": "before", "reply-lost": "after", "reply-is-an-error": "after"}
_CUES_OF = {
    "device-held": (START, "cordon"),
    "pod-lingers": ("cordon",),
    "pod-protected": (START, "slot", "cordon"),
    "pod-deleted": ("slot", "cordon"),
    "admin-uncordons": ("eviction", "begin"),
    "leader-and-run-freeze": ("cordon", "begin"),
    **dict.fromkeys(("build-fails", "load-fails", "flash-fails", "flash-skips", "chip-lost"), (START,)),
}
_WITH_CONTROLLER = ("late-", "watches-", "job", "no-image", "kill-children", "chip-lost")
_ONLY_IN_MID_WRITE = ("power-cut", "job-pod-forced-out")
_IN_MID_WRITE = ("kill-all", "kill-parent", "policy-deleted", "version-raised", "outage", "power-cut")
_IN_MID_JOB = ("jobs-deleted", "job-pods-deleted", "job-pod-forced-out")
_OTHERS = ("api", "api", "api", "policy", "node", "pod", "host")


def draw(seed, number):
    """Every other episode has groups, and in each cycle the other half of the casts."""
    dice, cast = random.Random(f"{seed}/{number}"), _cast(number)
    plan, role = Plan(**_CASTS[cast]), _role(cast)
    kills = _boundary_kills(seed, number, dice)
    faults = [*{_CAUSES[kill.cue]: None for kill in kills if kill.cue in _CAUSES}, *kills]
    faults += [_place(dice, plan, role, dice.choice(_kinds(plan, "kill")), CLOCK)]
    groups = _OTHERS if role == "controller" else dice.sample(_OTHERS, 3)
    for group in (*groups, *["leader"] * (plan.controllers > 1)):
        faults += [_place(dice, plan, role, dice.choice(_kinds(plan, group)))]
    if plan.real_jobs or not plan.controllers:
        kinds = [dice.choice(_IN_MID_JOB)] * plan.real_jobs + dice.sample(_IN_MID_WRITE, 1 + plan.real_jobs)
        faults += [Fault(kind, WRITING) for kind in kinds]
    drains = (
        any(kill.cue in ("cordon", "eviction", "uncordon", *steps.MISHAPS) for kill in kills) or dice.random() < 0.7
    )
    needed = {_NEEDS[name] for fault in faults for name in (fault.kind, fault.cue) if name in _NEEDS}
    rules = {kind: _rules(dice, drains, needed) for kind in KINDS}
    plan = Plan(tuple(faults), **_CASTS[cast], rules=rules, checks_idle=dice.random() < 0.4)
    plan = _in_groups(dice, plan, role) if (seed + number + number // len(_CYCLE)) % 2 else plan
    plan = _with_losses(dice, plan, seed + number)
    plan = _with_validation(dice, plan) if (seed + number) % 3 == 2 else plan
    plan = _with_repairs(dice, plan) if (seed + number) % 4 > 1 else plan
    return _with_maintenance(dice, plan) if (seed + number) % 5 < 3 and plan.drains else plan


def _with_maintenance(dice, plan):
    """A patch and a reboot join the upgrades, and ttfleet is killed in both."""
    faults = [
        *(Fault(dice.choice(_kinds(plan, "kill")), cue, skip=dice.randrange(2)) for cue in (PATCHING, REBOOTING)),
        *(Fault("kill-all", cue, dice.choice(_SIDES)) for cue in ("maintenance-job", "reboot-job")),
        Fault(
            dice.choice(_kinds(plan, "maintenance")), START, node=dice.choice(plan.nodes), seconds=dice.randrange(2, 9)
        ),
    ]
    spec = {"command": ["apt-get", "upgrade"], "reboot": dice.choice(("IfRequired", "Always"))}
    return replace(plan, faults=(*plan.faults, *faults), maintenance={**spec, "upgrade": plan.rules["driver"]})


def _with_repairs(dice, plan):
    """Chips fall sick and flap among the upgrades, and ttfleet is killed in their repair. One node stays well."""
    shared = ("maxParallel", "maxUnavailable", "perDomain", "groupBy", "validation", "drain")
    rules = {name: value for name, value in plan.rules["driver"].items() if name in shared}
    limits = {"cooldownSeconds": dice.choice((0, 2)), "maxAttempts": 2, "maxUnhealthy": dice.choice((1, 4))}
    faults = [Fault("kill-all", cue, dice.choice(_SIDES)) for cue in ("repair-job", "quarantine")]
    for kind in ("chip-flaps", *dice.sample(SICKNESSES, 2)):
        cue = dice.choice((START, CLOCK, CLOCK, "cordon", "begin", "uncordon"))
        skip, seconds = round(dice.uniform(1, 15), 1) * (cue == CLOCK), round(dice.uniform(0.5, 4), 1)
        faults += [Fault(kind, cue, skip=skip, node=dice.choice(plan.nodes[:-1]), seconds=seconds)]
    # The auditor could not tell a chip that these have lost from one that is sick.
    kept = (fault for fault in plan.faults if fault.kind not in ("chip-lost", "load-fails"))
    return replace(plan, faults=(*kept, *faults), repair={"afterSeconds": 1, **limits, "upgrade": rules})


def _with_validation(dice, plan):
    """One node's validation fails or hangs, and ttfleet is killed in a validation, a rollback and their records."""
    check = {"name": "burn-in", "command": ["burn-in"], "timeoutSeconds": 4}
    rules = {kind: {**own, "validation": [check]} for kind, own in plan.rules.items()}
    faults = [
        Fault(dice.choice(_kinds(plan, "validation")), START, node=dice.choice(plan.nodes)),
        Fault(dice.choice(_kinds(plan, "kill")), VALIDATING, skip=dice.randrange(2)),
        *(Fault("kill-all", cue, dice.choice(_SIDES)) for cue in ("validated", "rollback-job", "fail")),
    ]
    # A policy that is deleted takes its validation along, which the auditor could not tell from a fault.
    kept = (fault for fault in plan.faults if fault.kind not in ("policy-deleted", "policy-replaced"))
    return replace(plan, faults=(*kept, *faults), rules=rules)


def _with_losses(dice, plan, turn):
    """Each kind comes up in turn: something is lost in mid-turn or after a failure, and something is there to lose."""
    losses, data = _kinds(plan, "loss"), _kinds(plan, "data")
    kind = losses[turn % len(losses)]
    cue = "park" if kind == "failed-node-deleted" else dice.choice(("begin", "park"))
    seconds = round(dice.uniform(1, 6), 1)
    faults = [_CAUSES[cue]] if cue in _CAUSES and _CAUSES[cue] not in plan.faults else []
    faults += [
        Fault(kind, cue, seconds=seconds),
        Fault(data[turn % len(data)], START, node=plan.nodes[-1], seconds=seconds),
    ]
    return replace(plan, faults=(*plan.faults, *faults))


def _in_groups(dice, plan, role):
    """Two nodes are a group, which for a playbook with one fork is too wide."""
    kill = Fault("kill-all", "mark", dice.choice(_SIDES), skip=dice.randrange(14))
    rules = {kind: {**own, "groupBy": MESH} for kind, own in plan.rules.items()}
    forks = dice.choice((1, 5)) if role == "playbook" else plan.forks
    return replace(plan, faults=(*plan.faults, kill), rules=rules, forks=forks)


def _cast(number):
    return _CYCLE[number % len(_CYCLE)]


def _role(cast):
    return "playbook" if "playbooks" in _CASTS[cast] else "controller"


def _boundary_kills(seed, number, dice):
    """Dealt from one deck for the whole run, so that both sides of every step come up before any comes up twice."""
    role = _role(_cast(number))
    deck = [(step, side) for step in _STEPS[role] for side in _SIDES]
    random.Random(f"{seed}/{role}").shuffle(deck)
    dealt = _KILLS[role] * sum(_role(_cast(earlier)) == role for earlier in range(number))
    hand = [deck[(dealt + place) % len(deck)] for place in range(_KILLS[role])]
    # The controller itself makes the other writes, at times when it has no run.
    by_run = (*steps.TURN, *steps.HOST_WORK) if role == "controller" else ()
    return [
        Fault(dice.choice(("kill-all", "kill-children")) if step in by_run else "kill-all", step, side)
        for step, side in hand
    ]


def _kinds(plan, group):
    kinds = [kind for kind, its in GROUPS.items() if its == group and kind not in _ONLY_IN_MID_WRITE]
    return [kind for kind in kinds if plan.controllers or not kind.startswith(_WITH_CONTROLLER)]


def _place(dice, plan, role, kind, cue=None):
    writes = [*steps.TURN, *(steps.JOBS[:-1] if role == "controller" else ())]
    if kind in _SIDE_OF or kind == "write-delayed":
        cues = [*writes, *steps.REPORTS]
    else:
        cues = _CUES_OF.get(kind) or [*writes, CLOCK, CLOCK, CLOCK]
    cue = cue or dice.choice(cues)
    is_write = cue not in (START, CLOCK)
    return Fault(
        kind,
        cue,
        side=_SIDE_OF.get(kind) or (dice.choice(_SIDES) if is_write and kind not in _CUES_OF else "after"),
        skip=round(dice.uniform(2, 20), 1) if cue == CLOCK else dice.randrange(2) * is_write,
        node="" if is_write else dice.choice(plan.nodes),
        policy=dice.choice(KINDS),
        seconds=round(dice.uniform(1, 6), 1),
    )


def _rules(dice, drains, needed):
    rules = {
        "maxParallel": dice.choice((1, 2, 2, 3, "50%", "75%")),
        "haltOnFailure": dice.random() < 0.5,
        "drain": {"enable": drains, "timeoutSeconds": dice.choice((8, 600))},
    }
    health = {"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "name": "health"}
    extras = {
        "maxUnavailable": dice.choice((2, 3)),
        "perDomain": {"topologyKey": RACK, "maxParallel": 1},
        "canary": {"nodes": 1, "soakSeconds": 2},
        "healthGates": [{"name": "health", "object": health, "expression": "data.ok == 'true'", "stableSeconds": 1}],
    }
    chosen = {name for name in extras if dice.random() < 0.25} | needed
    return rules | {name: value for name, value in extras.items() if name in chosen}
