"""The short form of `make chaos`, the seeds that once broke a promise, and proof that the auditor sees a broken one."""

import re
import sys

import pytest
from support.lab import ROOT, copy_collection

from chaos import steps
from chaos.auditor.api import KINDS
from chaos.auditor.promises import extent
from chaos.draw import draw
from chaos.episode import Episode
from chaos.plan import START, VALIDATING, Fault, Plan
from chaos.report import course
from chaos.stage import MESH, NAMES, Stage

ONE_AT_A_TIME = {kind: {"maxParallel": 1} for kind in KINDS}


@pytest.fixture(scope="module")
def stage(make_module_rig):
    return Stage(make_module_rig(nodes=len(NAMES), instant=True))


def spoil(folder, file, right, wrong):
    """Puts a copy of the collection in the folder, with one fault."""
    source = copy_collection(folder) / "plugins" / file
    assert source.read_text().count(right) == 1
    source.write_text(source.read_text().replace(right, wrong))


def assert_kept(episode):
    assert not episode.findings, course(episode)
    assert episode.injected
    assert extent(episode.history)["driver unloads"]


@pytest.mark.parametrize(("seed", "number"), [(2, 8), (1, 2)], ids=["controller", "playbook"])
def test_a_drawn_episode_breaks_no_promise(stage, seed, number):
    assert_kept(Episode(stage, draw(seed, number)).play())


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "number"), [pytest.param(1, 6, id="a playbook hung when its workers were killed")])
def test_an_episode_that_once_went_wrong(stage, seed, number):
    assert_kept(Episode(stage, draw(seed, number)).play())


@pytest.mark.slow
@pytest.mark.parametrize("side", ["before", "after"])
def test_a_playbook_is_killed_at_every_step(stage, side):
    """A drawn run has too few of its episodes for that."""
    faults = tuple(Fault("kill-all", step, side) for step in (*steps.TURN, *steps.REPORTS))
    episode = Episode(stage, Plan(faults, size=2, controllers=0, playbooks=1)).play()
    assert_kept(episode)
    assert {fault for _, fault, *_ in episode.injected} == set(faults)


def test_a_validation_hangs_and_is_killed_at_every_step(stage):
    rules = {kind: {"validation": [{"name": "burn-in", "command": ["burn-in"], "timeoutSeconds": 3}]} for kind in KINDS}
    kills = (Fault("kill-all", VALIDATING), *(Fault("kill-all", cue) for cue in ("fail", "rollback-job", "validated")))
    episode = Episode(stage, Plan((Fault("burn-in-hangs", START, node=NAMES[0]), *kills), rules=rules)).play()
    assert_kept(episode)
    assert [fault.cue for _, fault, *_ in episode.injected[1:]] == [kill.cue for kill in kills]


def test_ten_nodes_at_once_with_late_watches_and_a_new_leader(stage):
    faults = (Fault("late-watches", "slot", seconds=6), Fault("leader-stops", "cordon", skip=1))
    plan = Plan(faults, size=10, controllers=2, rules={kind: {"maxParallel": 3} for kind in KINDS})
    episode = Episode(stage, plan).play()
    assert_kept(episode)
    assert (len(episode.injected), extent(episode.history)["cordons"]) == (2, 10)


@pytest.mark.parametrize("seconds", [5, pytest.param(60, marks=pytest.mark.slow)])
def test_the_api_is_down_just_as_the_labels_are_restored(stage, seconds):
    assert_kept(Episode(stage, Plan((Fault("outage", "uncordon", "before", seconds=seconds),))).play())


@pytest.mark.parametrize(
    ("file", "right", "wrong", "faults", "promise"),
    [
        ("scheduling/budget.py", "len(one.out) + one.ahead + one.needed > one.most", "False", (), 2),
        ("marks/cordon.py", "return node.unschedulable and bool(signed) and signed <= _names(node, owners)",
         "return node.unschedulable", (Fault("admin-cordons", START, node=NAMES[0]),), 4),
        ("planner/with_slot.py", "if (slot.touched or slot.sick) and trouble:", "if False:",
         (Fault("chip-lost", START, node=NAMES[0]),), 8),
        ("groups/barrier.py", "late := _short_of(snapshot, reached)", "late := []",
         (Fault("pod-lingers", "cordon", node=NAMES[0], seconds=8),), 5),
        ("ledger/model.py", "if not (one.retried or one.node in self.released)}", "if False}",
         (Fault("flash-fails", START, node=NAMES[0]), Fault("failed-node-deleted", "release", seconds=8)), 11),
        ("policy/drain_rules.py", "delete_empty_dir=drain", "delete_empty_dir=True or drain",
         tuple(Fault("pod-keeps-data", START, node=name) for name in Plan(()).nodes), 12),
        ("policy/component.py", "return self.matched - self.up_to_date", "return self.failed", (), 13),
    ],
    ids=["no budget", "any cordon is ours", "no doubt", "no wait for mates", "a halt goes with its Node",
         "data is evicted", "Ready too soon"],
)  # fmt: skip
def test_the_auditor_catches_a_broken_planner(stage, tmp_path, file, right, wrong, faults, promise):
    spoil(tmp_path, f"plugin_utils/_rules/{file}", right, wrong)

    plan = Plan(
        faults, rules={kind: {"groupBy": MESH} for kind in KINDS} if file == "groups/barrier.py" else ONE_AT_A_TIME
    )
    episode = Episode(stage, plan, env={"PYTHONPATH": tmp_path}, patience=30).play(mend=False)
    assert promise in {finding.promise for finding in episode.findings}


def test_the_auditor_catches_the_repair_of_a_healthy_node(stage, tmp_path):
    spoil(tmp_path, "module_utils/_host/symptoms.py", "if device.number is None:", "if True:")
    plan = Plan(size=1, repair={"afterSeconds": 0, "maxAttempts": 1})
    episode = Episode(stage, plan, env={"PYTHONPATH": tmp_path}, patience=30).play(mend=False)
    assert any("no chip of its group was sick" in finding.text for finding in episode.findings), course(episode)


def test_the_auditor_shares_no_code_with_ttfleet():
    sources = [path.read_text() for path in (ROOT / "tests/chaos/auditor").glob("*.py")]
    imported = {name for text in sources for name in re.findall(r"(?m)^\s*(?:from|import) (\.\.|\w+)", text)}
    assert imported - sys.stdlib_module_names == {"yaml"}
