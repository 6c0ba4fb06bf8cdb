from dataclasses import replace

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.flash_record import FlashRecord
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.holders import Holder
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host.kmd import Kernel
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.components.user_tasks import for_user_tasks
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.decision import Step
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks import cordon
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.node import Patch
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import Evictions
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.planner.state_machine import decide
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy.component import HostOptions
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.forecast import forecast
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.snapshot import Fault, Peers, Run
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import Reason, State, Status
from support.builders import GATE, NOW, facts, failure, node, patched, pod, policy, slot, snapshot

DRIVER, FIRMWARE = policy("driver"), policy("firmware")
OWNERS = [(DRIVER.kind, "fleet"), (FIRMWARE.kind, "fleet")]
CORDONED = patched(node(), cordon.impose(node(), OWNERS, [GATE], NOW))
CURRENT = facts("2.8.0", ("19.8.0.0",) * 2)
CHIPS = ("0000:01:00.0", "0000:02:00.0")
WORKING = {"n1": slot(touched=True, bound=CHIPS, readable=CHIPS)}
UNREACHABLE = Status(State.PENDING, Reason.HOST_UNREACHABLE, "no route")
both_kinds = pytest.mark.parametrize("kind", ["driver", "firmware"])


def outcome(seen):
    decision = decide(seen)
    return decision.step, *(f"{status.state}/{status.reason}" for _, status in decision.verdicts)


def flash(state, **fields):
    return FlashRecord(**{"state": state, "readback": "19.8.0.0", "token": "", "chips": CHIPS, **fields})


@both_kinds
@pytest.mark.parametrize(
    ("spec", "fields", "reason"),
    [
        ({"upgrade": {"autoUpgrade": False}, "paused": True}, {}, "AutoUpgradeDisabled"),
        ({"paused": True}, {}, "Paused"),
        ({}, {"node": node(unschedulable=True)}, "ExternalCordon"),
        ({}, {"pods": (pod(owner_kind=""),)}, "PodNotEvictable"),
        ({}, {"obstacle": UNREACHABLE}, "HostUnreachable"),
        ({}, {"slots": {"n2": slot(parked="it broke")}}, "SlotsStuck"),
        ({}, {"slots": {"n2": slot(run="other", heartbeat=NOW - 600)}}, "SlotsStuck"),
        ({}, {"slots": {"n2": slot(run="other", deadline=NOW - 1)}}, "SlotsStuck"),
    ],
)
def test_what_holds_a_node_back_is_explained(kind, spec, fields, reason):
    seen = snapshot(policy(kind, **spec), **fields)
    assert outcome(seen) == (Step.IDLE, f"Pending/{reason}")
    assert decide(seen).verdicts[0][1].message


@pytest.mark.parametrize(
    ("one", "host", "status"),
    [
        (DRIVER, CURRENT, "Done/Ready"),
        (policy("driver", paused=True), CURRENT, "Done/Ready"),
        (DRIVER, facts(dkms=("/var/lib/dkms/tenstorrent",)), "HostManaged/HostManagedKMD"),
        (FIRMWARE, CURRENT, "Done/AlreadyUpToDate"),
        (FIRMWARE, replace(CURRENT, flash=flash("verified")), "Done/FlashSucceeded"),
        (policy("firmware", version="18.1.0"), facts(firmware=("80.18.1.0",)), "Done/AlreadyUpToDate"),
    ],
)
def test_nothing_to_do(one, host, status):
    assert outcome(snapshot(one, host=host, node=node(unschedulable=True))) == (Step.IDLE, status)


@pytest.mark.parametrize(
    "host",
    [
        facts(firmware=()),
        facts(firmware=("19.8.0.0", "19.6.0.0")),
        facts(firmware=("19.8.0.0", None)),
        replace(CURRENT, flash=flash("interrupted")),
        facts(firmware=("19.8.0.0",), flash=flash("unverified")),
    ],
    ids=["no chip", "one behind", "one unreadable", "half written", "one missing"],
)
def test_firmware_is_done_only_when_every_chip_says_so(host):
    labelled = node(labels={"firmware.tenstorrent.com/fw-version": "19.8.0.0"})
    seen = snapshot(FIRMWARE, host=host, node=labelled)
    decision = decide(seen)
    if decision.step is Step.SAVE:  # it is broken, and so out of service first
        decision = decide(replace(seen, ledger=decision.ledger))
    assert (decision.step in (Step.TAKE_SLOT, Step.ADOPT), decision.policies) == (True, (FIRMWARE,))


def test_force_write_writes_once_per_edit():
    forced = policy("firmware", flasher={"forceWrite": True})
    written = replace(CURRENT, flash=flash("verified", token=forced.revision))
    assert decide(snapshot(forced, host=CURRENT)).step is Step.TAKE_SLOT
    assert decide(snapshot(forced, host=written)).step is Step.IDLE
    edited = policy("firmware", flasher={"forceWrite": True}, bundleURL="https://mirror.test/fw")
    assert decide(snapshot(edited, host=written)).step is Step.TAKE_SLOT


def test_preparation_comes_first_and_a_first_load_ignores_cordons_and_slots():
    assert decide(snapshot(DRIVER, prepared=frozenset())).step is Step.PREPARE
    busy = {"node": node(unschedulable=True), "slots": {"n2": slot(run="other")}, "prepared": frozenset()}
    assert decide(snapshot(DRIVER, FIRMWARE, host=facts(None), **busy)).step is Step.PREPARE


class TestBudget:
    def test_the_stricter_of_two_policies_wins(self):
        wide, other = policy("driver", upgrade={"maxParallel": 5}), {"n2": slot(run="other")}
        assert decide(snapshot(wide, slots=other)).step is Step.TAKE_SLOT
        assert outcome(snapshot(wide, FIRMWARE, slots=other)) == (Step.WAIT, "Pending/", "Pending/")

    def test_another_policys_slot_counts_only_on_our_nodes(self):
        other = {"n2": slot(run="other", serves=("driver/x",), counts_for=("driver/x",))}
        assert decide(snapshot(DRIVER, slots=other)).step is Step.TAKE_SLOT
        assert decide(snapshot(DRIVER, slots=other, peers=Peers({DRIVER.key: {"n1", "n2"}}))).step is Step.WAIT

    def test_nodes_ahead_in_line_go_first(self):
        assert decide(snapshot(DRIVER, peers=Peers({DRIVER.key: {"n0", "n1"}}, ahead=("n0",)))).step is Step.WAIT

    @pytest.mark.parametrize(
        ("fields", "dead", "step"),
        [({}, (), Step.WAIT), ({"heartbeat": NOW - 61}, (), Step.ADOPT), ({}, ("other",), Step.ADOPT)],
    )
    def test_only_a_silent_holders_slot_is_adopted(self, fields, dead, step):
        seen = snapshot(DRIVER, slots={"n1": slot(run="other", **fields)}, peers=Peers(dead_runs=frozenset(dead)))
        assert decide(seen).step is step


class TestFailures:
    def test_a_failure_halts_both_kinds_unless_told_not_to(self):
        failed = [failure(DRIVER)]
        assert outcome(snapshot(DRIVER, FIRMWARE, failures=failed)) == (Step.IDLE, *["Pending/RolloutHalted"] * 2)
        bold = policy("driver", upgrade={"haltOnFailure": False})
        assert decide(snapshot(bold, failures=failed)).step is Step.TAKE_SLOT

    def test_editing_the_target_lifts_the_halt(self):
        assert decide(snapshot(policy("driver", version="2.9.0"), failures=[failure(DRIVER)])).step is Step.TAKE_SLOT

    def test_one_kinds_failure_spares_the_node_a_drain_for_the_other(self):
        seen = snapshot(DRIVER, FIRMWARE, failures=[failure(DRIVER, "n1")])
        assert outcome(seen) == (Step.IDLE, "Failed/BuilderCrashLoop", "Pending/OtherUpgradeFailed")

    def test_a_later_run_retries_the_failed_node_first(self):
        old, here = NOW - 1000, Peers(unfinished=frozenset(["n2"]))
        assert decide(snapshot(DRIVER, failures=[failure(DRIVER, "n1", old)])).step is Step.TAKE_SLOT
        assert decide(snapshot(DRIVER, failures=[failure(DRIVER, "n2", old)], peers=here)).step is Step.WAIT
        assert decide(snapshot(DRIVER, failures=[failure(DRIVER, "n2", old)])).step is Step.IDLE
        no_retry = Run("me", started=NOW, retry=False)
        assert decide(snapshot(DRIVER, failures=[failure(DRIVER, "n1", old)], run=no_retry)).step is Step.IDLE

    def test_the_failure_of_a_node_that_was_fixed_by_hand_is_forgotten(self):
        decision = decide(snapshot(DRIVER, host=CURRENT, failures=[failure(DRIVER, "n1", NOW - 1000)]))
        assert (decision.step, decision.ledger.failures) == (Step.CLEAR_FAILURE, ())

    @pytest.mark.parametrize(
        ("fault", "expected"),
        [
            (Fault("x", "driver"), ["BuilderCrashLoop"]),
            (Fault("x", "firmware"), ["FlashJobFailed"]),
            (Fault("x", "driver", Reason.BUILDER_IMAGE_PULL_FAILED), ["BuilderImagePullFailed"]),
            (Fault("x", reason=Reason.HOOK_FAILED), ["HookFailed"] * 2),
        ],
    )
    def test_a_fault_is_stored_against_its_policy(self, fault, expected):
        assert [one.reason for one in decide(snapshot(DRIVER, FIRMWARE, fault=fault)).ledger.failures] == expected


class TestInASlot:
    def held(self, *policies, **fields):
        return snapshot(*(policies or (DRIVER, FIRMWARE)), **{"slots": {"n1": slot()}, "node": CORDONED, **fields})

    def test_the_host_is_read_again_before_the_cordon(self):
        assert decide(self.held(node=node(), observed_in=None)).step is Step.OBSERVE
        assert decide(self.held(node=node(), host=CURRENT)).step is Step.FREE_SLOT
        assert decide(self.held(node=node(), obstacle=UNREACHABLE)).step is Step.FREE_SLOT

    def test_one_patch_cordons_signs_and_gates(self):
        assert outcome(self.held(node=node())) == (Step.CORDON, *["Cordoning/Cordoning"] * 2)
        patch = decide(self.held(node=node())).patch
        assert (patch.unschedulable, patch.labels) == (True, {GATE: "false"})
        assert patch.annotations["firmware.tenstorrent.com/cordoned-by"] == "fleet"

    @both_kinds
    def test_the_states_of_a_drain(self, kind):
        one, pods = policy(kind), (pod(),)
        assert outcome(self.held(one, pods=pods)) == (Step.EVICT, "Draining/Draining")
        denied = Evictions({"job": "the budget says no"})
        assert outcome(self.held(one, pods=pods, evictions=denied)) == (Step.EVICT, "Draining/EvictionBlocked")
        assert outcome(self.held(one, pods=(pod(terminating=True),))) == (Step.WAIT, "Draining/Draining")
        assert outcome(self.held(one, pods=None)) == (Step.WAIT, "Draining/TransientAPIError")
        (late,) = decide(self.held(one, pods=pods, evictions=denied, now=NOW + 602)).ledger.failures
        assert (late.reason, late.message) == ("DrainTimeout", "drain timeout after 600s: ml/job (the budget says no)")

    def test_an_api_outage_never_becomes_a_failure(self):
        assert decide(self.held(pods=None, now=NOW + 9999)).step is Step.WAIT

    def test_driver_then_firmware_then_back(self):
        assert outcome(self.held(slots=WORKING | {"n1": replace(WORKING["n1"], drained=True)})) == (
            Step.ACTIVATE,
            "Upgrading/Installing",
        )
        drained = {"n1": replace(WORKING["n1"], drained=True)}
        assert outcome(self.held(slots=drained, host=facts("2.8.0"))) == (Step.ACTIVATE, "Flashing/Flashing")
        assert decide(self.held(slots=drained, host=CURRENT)).step is Step.RESUME
        assert outcome(self.held(slots=drained, host=CURRENT, resumed=True)) == (
            Step.UNCORDON,
            *["Uncordoning/Uncordoning"] * 2,
        )

    def test_with_drain_off_anothers_cordon_is_no_obstacle(self):
        off = policy("driver", drain={"enable": False})
        assert decide(self.held(off, node=node(unschedulable=True), pods=(pod(),))).step is Step.BEGIN

    def test_a_pause_does_not_interrupt_but_a_deletion_releases(self):
        assert decide(self.held(policy("driver", paused=True), pods=(pod(),))).step is Step.EVICT
        assert decide(replace(self.held(pods=(pod(),)), policies=())).step is Step.UNCORDON

    def test_success_that_the_host_does_not_show_is_a_failure(self):
        (failed,) = decide(self.held(DRIVER, slots=WORKING, attempted=frozenset([DRIVER.revision]))).ledger.failures
        assert "reads back 2.7.0" in failed.message

    @pytest.mark.parametrize(
        "fields",
        [
            {"host": facts(firmware=("19.6.0.0",))},
            {"host": facts(None)},
            {"host": facts(firmware=("19.6.0.0", None))},
            {"host": facts(flash=flash("damaged"))},
            {"host": facts(busy=True, flash=flash("running"))},
            {"obstacle": UNREACHABLE},
        ],
    )
    def test_a_node_in_doubt_keeps_its_cordon_and_its_slot(self, fields):
        decision = decide(self.held(FIRMWARE, slots=WORKING, failures=[failure(FIRMWARE, "n1")], **fields))
        assert decision.step is Step.PARK
        parked = decide(self.held(FIRMWARE, slots=decision.ledger.slots, failures=decision.ledger.failures, **fields))
        assert "stays out of service" in parked.verdicts[0][1].message

    def test_a_flash_that_outlived_its_run_is_waited_for_even_with_no_policy(self):
        assert decide(replace(self.held(slots=WORKING, host=facts(busy=True)), policies=())).step is Step.OBSERVE

    def test_a_holder_that_no_drain_would_stop_fails_the_node_before_its_cordon(self):
        def held_by(holder, *policies, **fields):
            return decide(
                self.held(*policies, node=node(), host=facts(holders=(holder,)), **{"now": NOW + 11, **fields})
            )

        daemon = pod("agent", owner_kind="DaemonSet")
        failed = held_by(Holder(7, "probe", "agent"), pods=(daemon,)).ledger.failures[0]
        assert "pid 7 (probe) in pod ml/agent" in failed.message
        assert held_by(Holder(7, "blip"), now=NOW + 1).step is Step.OBSERVE
        assert held_by(Holder(7, "job", "job"), pods=(pod(),)).step is Step.CORDON
        assert held_by(Holder(7, "service"), options=HostOptions(has_hooks=True)).step is Step.CORDON
        assert held_by(Holder(7, "doomed"), policy("driver", upgrade={"forceUnload": True})).step is Step.CORDON


class TestCordons:
    def test_a_handover_makes_the_cordon_ours(self):
        handed = node(
            unschedulable=True, cordon_manager="kubectl", annotations={"driver.tenstorrent.com/cordoned-by": "fleet"}
        )
        assert decide(snapshot(DRIVER, node=handed)).step is Step.TAKE_SLOT
        signed = patched(handed, cordon.impose(handed, OWNERS[:1], [], NOW))
        assert not patched(signed, cordon.lift(signed, [])).unschedulable

    def test_a_cordon_that_an_admin_set_over_our_marks_stays(self):
        lifted = patched(CORDONED, Patch(unschedulable=False))
        again = patched(lifted, Patch(unschedulable=True), manager="kubectl")
        after = patched(again, cordon.lift(again, OWNERS))
        assert (after.unschedulable, after.annotations, after.labels) == (True, {}, node().labels)

    def test_an_admin_can_take_a_cordon_over_by_signing_it(self):
        taken = patched(CORDONED, Patch(annotations={"driver.tenstorrent.com/cordoned-by": "ops"}))
        assert patched(taken, cordon.lift(taken, OWNERS)).unschedulable

    def test_our_cordon_with_no_slot_is_recovered(self):
        assert decide(snapshot(policy("driver", paused=True), node=CORDONED)).step is Step.TAKE_SLOT


def test_the_forecast_orders_waves_and_shows_blockers():
    wide = policy("driver", upgrade={"maxParallel": 2})
    shared = {"failures": [failure(wide, "e", NOW - 1000)], "peers": Peers(unfinished=frozenset("abcdef"))}
    nodes = [snapshot(wide, node=node(name), **shared) for name in "abce"]
    nodes += [
        snapshot(wide, node=node("d", unschedulable=True), **shared),
        snapshot(wide, node=node("f"), host=CURRENT),
    ]
    plan = forecast(nodes, [])
    assert [(one.name, one.wave) for one in plan] == [("e", 1), ("a", 2), ("b", 2), ("c", 3), ("d", None), ("f", None)]
    assert plan[1].steps == ["cordon", "drain", "driver 2.7.0 -> 2.8.0", "uncordon"]
    assert [one.name for one in plan if one.blocked_by] == ["d"]
    assert plan[-1].steps == []


class TestWhatALostRecordLeavesBehind:
    def test_stopped_services_are_resumed(self):
        decision = decide(snapshot(DRIVER, host=replace(CURRENT, stopped_services=("inference",))))
        assert (decision.step, decision.ledger.slots["n1"].touched) == (Step.TAKE_SLOT, True)

    def test_the_host_itself_remembers_a_lost_chip(self):
        before = tuple(f"0000:{n:02x}:00.0" for n in range(1, 33))
        devices = tuple(replace(CURRENT.devices[0], address=address) for address in before[1:])
        host = replace(CURRENT, devices=devices, flash=flash("unverified", chips=before))
        seen = snapshot(
            FIRMWARE, host=host, node=CORDONED, slots={"n1": slot(touched=True)}, failures=[failure(FIRMWARE, "n1")]
        )
        assert decide(seen).ledger.slots["n1"].parked == "0000:01:00.0 did not come back"


class TestMaintenance:
    def decide(self, **fields):
        run = Run("me", started=NOW - 100, maintenance=True)
        return decide(snapshot(for_user_tasks(DRIVER), run=run, **fields))

    def test_it_leaves_a_rollouts_failures_and_slots_alone(self):
        failed = (failure(DRIVER, "n1", NOW - 1000),)
        assert self.decide(failures=failed).ledger.failures == failed
        assert self.decide(slots={"n1": slot(run="other", heartbeat=0)}).step is Step.IDLE

    def test_it_stays_off_a_half_written_host(self):
        assert self.decide(host=facts(flash=flash("damaged"))).step is Step.IDLE


def test_applying_a_file_to_the_cluster_is_no_edit():
    assert replace(FIRMWARE, uid="new", file="").revision == FIRMWARE.revision


def test_a_wait_for_another_run_names_it():
    ((_, status),) = decide(snapshot(DRIVER, slots={"n2": slot(run="other")})).verdicts
    assert (status.routine, "n2 (run other, due back by" in status.message) == (False, True)


@pytest.mark.parametrize(
    ("driver", "options", "step"),
    [
        ({"newer_kernels": (Kernel("7.0", headers=True, driver=None),)}, {}, Step.PREPARE),
        ({"newer_kernels": (Kernel("7.0", headers=False, driver=None),)}, {"install_packages": True}, Step.PREPARE),
        ({"newer_kernels": (Kernel("7.0", headers=False, driver=None),)}, {}, Step.IDLE),
        ({"installed": "2.7.0"}, {}, Step.PREPARE),
        ({"parameters": ("a=1",)}, {}, Step.IDLE),
        ({"parameters": ("a=1",)}, {"parameters": ("a=2",)}, Step.IDLE),
    ],
)
def test_what_unloads_nothing_ignores_a_cordon(driver, options, step):
    host = replace(CURRENT, driver=replace(CURRENT.driver, **driver))
    seen = snapshot(
        DRIVER, host=host, options=HostOptions(**options), prepared=frozenset(), node=node(unschedulable=True)
    )
    assert decide(seen).step is step


@pytest.mark.parametrize(
    ("drain", "driver", "step"),
    [
        ({}, {}, Step.REBOOT),
        ({"enable": False}, {}, Step.FAIL),
        ({}, {"installed": None}, Step.FAIL),
        ({}, {"ban": "it is blacklisted"}, Step.FAIL),
        ({}, {"newer_kernels": (Kernel("7.0", headers=False, driver=None),)}, Step.FAIL),
    ],
)
def test_a_reboot_needs_a_drain_and_a_driver_to_come_back_to(drain, driver, step):
    allowed = policy("firmware", upgrade={"allowReboot": True}, drain=drain)
    host = facts(flash=flash("unverified"))
    host = replace(host, driver=replace(host.driver, **driver))
    seen = snapshot(allowed, host=host, node=CORDONED, slots=WORKING, attempted=frozenset([allowed.revision]))
    assert decide(seen).step is step


def test_winding_down_finishes_only_what_has_begun():
    leaving = Run("me", winding_down=True)
    assert decide(snapshot(FIRMWARE, run=leaving)).step is Step.IDLE
    assert decide(snapshot(FIRMWARE, run=leaving, node=CORDONED, slots={"n1": slot()})).step is Step.UNCORDON
    begun = {"n1": replace(WORKING["n1"], drained=True)}
    assert decide(snapshot(FIRMWARE, run=leaving, node=CORDONED, slots=begun)).step is Step.ACTIVATE


@pytest.mark.parametrize(("host", "step"), [(CURRENT, Step.ADOPT), (facts("2.8.0", ("19.8.0.0",)), Step.IDLE)])
def test_the_controller_returns_a_parked_node_only_once_it_is_whole(host, step):
    parked = {"n1": replace(WORKING["n1"], parked="a chip did not come back")}
    assert decide(snapshot(FIRMWARE, host=host, node=CORDONED, slots=parked, run=Run("new", retry=False))).step is step


@pytest.mark.parametrize(("firmware", "step"), [("19.6.0.0", Step.TAKE_SLOT), (None, Step.IDLE)])
def test_the_vendors_leftover_cordon_goes_only_if_every_chip_answers(firmware, step):
    signature = {f"firmware.tenstorrent.com/cordoned-{key}": value for key, value in (("by", "fleet"), ("at", "x"))}
    left = node(unschedulable=True, annotations=signature)
    seen = snapshot(policy("firmware", paused=True), node=left, host=facts(firmware=("19.6.0.0", firmware)))
    assert decide(seen).step is step


def test_a_tasks_cordon_is_no_leftover():
    by_task = patched(node(), cordon.impose(node(), [(DRIVER.kind, "by-hand")], [GATE], NOW, by_task=True))
    assert decide(snapshot(DRIVER, node=by_task, host=CURRENT)).step is Step.IDLE
