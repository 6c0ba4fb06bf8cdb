"""Hosts that fail."""

from support.builders import manifest
from support.lab import NEW, NEW_DRIVER, OLD, eventually

GO_ON = {"haltOnFailure": False, "maxParallel": 4}
NOT_THE_SECOND = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["tt-0002"]}]}


def test_a_node_that_cannot_be_prepared_keeps_its_workloads(make_rig):
    rig = make_rig(nodes=4)
    for node, fault in (("tt-0001", "no-headers"), ("tt-0002", "build-fails"), ("tt-0003", "unreachable")):
        rig.add_pod(f"on-{node}", node)
        rig.fault(node, fault)

    run = rig.rollout(manifest("driver", upgrade=GO_ON), manifest("firmware", upgrade=GO_ON), ok=False)

    assert "linux-headers-6.8.0-51-generic" in run.row("tt-0001")
    assert "implicit declaration" in run.row("tt-0002")
    assert "HostUnreachable" in run.row("tt-0003")
    assert [rig.versions(f"tt-000{n}") for n in (1, 2, 3, 4)] == [OLD, OLD, OLD, NEW]
    assert (rig.cordons()[0], len(rig.pods())) == ({"tt-0004": 1}, 3)


def test_a_hung_chip_and_a_blacklist_get_no_turn_and_another_drivers_card_holds_up_none(make_rig):
    rig = make_rig(nodes=3)
    for node, fault in (("tt-0001", "chip-hung"), ("tt-0002", "blacklisted"), ("tt-0003", "card-vfio")):
        rig.fault(node, fault)
    policies = manifest("driver"), manifest("firmware", nodeAffinity=NOT_THE_SECOND)
    rig.apply(*policies)

    plan = str(rig.plan(*policies))
    run = rig.rollout(ok=False)

    for said in ("0000:01:00.0 is unreadable", "remove `blacklist tenstorrent`", "0000:02:00.0 (bound to vfio-pci)"):
        assert (said in plan, said in run.output) == (True, True)
    assert list(rig.states("driver").values()) == ["Pending/ChipUnreadable", "Pending/DriverBlacklisted", "Done/Ready"]
    assert (rig.cordons()[0], rig.is_cordoned("tt-0003"), rig.versions("tt-0003")) == ({"tt-0003": 1}, False, NEW)
    assert [event["chip"] for event in rig.happened("tt-0003", "write-begins")] == [0]


def test_a_healthy_node_returns_and_the_halt_holds_until_it_is_fixed(make_rig):
    rig = make_rig(nodes=2)
    rig.fault("tt-0001", "load-fails")
    rig.apply(manifest("driver"), manifest("firmware"))

    rig.rollout(ok=False)

    assert rig.states("driver") == {"tt-0001": "Failed/RolledBack", "tt-0002": "Pending/RolloutHalted"}
    assert (rig.cordons()[0], rig.is_cordoned("tt-0001"), rig.versions("tt-0001")) == ({"tt-0001": 1}, False, OLD)

    rig.rollout(ok=False, ttfleet_retry_failed=False)
    assert rig.cordons()[0] == {"tt-0001": 1}
    rig.apply(manifest("driver", upgrade={"maxParallel": 2}), manifest("firmware", upgrade={"maxParallel": 2}))
    rig.rollout(ok=False)
    assert rig.cordons()[0] == {"tt-0001": 2}  # the failed node goes first and alone

    rig.fault("tt-0001", "load-fails", clear=True)
    rig.rollout()
    assert (rig.versions("tt-0001"), rig.versions("tt-0002")) == (NEW, NEW)


def test_only_a_node_in_doubt_stays_cordoned_and_it_keeps_its_slot(make_rig):
    rig = make_rig(nodes=4)
    for node, fault in (("tt-0001", "flash-fails"), ("tt-0002", "flash-skips"), ("tt-0003", "chip-lost")):
        rig.fault(node, fault)
    rig.apply(manifest("firmware", upgrade={"haltOnFailure": False}))

    rig.rollout(ok=False)

    assert list(rig.states("firmware").values()) == ["Failed/FlashJobFailed"] * 3 + ["Pending/SlotsStuck"]
    assert [rig.is_cordoned(f"tt-000{n}") for n in (1, 2, 3, 4)] == [False, False, True, False]
    assert (
        "stays out of service because 0000:02:00.0 did not come back" in rig.status("firmware")["nodes"][2]["message"]
    )

    rig.rollout(ok=False, args=["--limit", "tt-0003"])
    assert rig.is_cordoned("tt-0003")
    rig.fault("tt-0003", "chip-lost", clear=True)
    rig.rollout(args=["--limit", "tt-0003"])
    assert (rig.is_cordoned("tt-0003"), rig.states("firmware")["tt-0003"]) == (False, "Done/FlashSucceeded")
    assert len(rig.happened("tt-0003", "write-begins")) == 2


def test_a_host_lost_in_mid_turn_stays_cordoned_until_a_run_can_see_it(make_rig):
    rig = make_rig(nodes=2)
    rig.fault("tt-0001", "slow-load=2")
    policies = manifest("driver"), manifest("firmware")
    run = rig.start_rollout(*policies, ttfleet_reconnect_timeout=1)
    eventually(lambda: rig.happened("tt-0001", "rmmod"), "the unload")
    rig.fault("tt-0001", "unreachable")

    assert "stays out of service because it cannot be reached" in run.wait(ok=False).row("tt-0001")
    assert rig.cordons()[0] == {"tt-0001": 1}

    rig.fault("tt-0001", "unreachable", clear=True)
    rig.rollout(*policies)
    assert (rig.versions("tt-0001"), rig.versions("tt-0002"), rig.cordons()) == (
        NEW,
        NEW,
        ({"tt-0001": 1, "tt-0002": 1}, 1),
    )


class TestHooksWithoutACluster:
    def hooks(self, rig, *extra):
        def note(word):
            line = {"path": str(rig.folder / "hooks.log"), "line": word + " {{ inventory_hostname }}", "create": True}
            return {"ansible.builtin.lineinfile": line}

        return {
            "ttfleet_drain_tasks": rig.write("drain.yml", [note("drain"), *extra]),
            "ttfleet_resume_tasks": rig.write("resume.yml", [note("resume")]),
        }

    def log(self, rig):
        return (rig.folder / "hooks.log").read_text().splitlines()

    def test_a_failed_hook_is_undone_and_halts(self, make_rig):
        rig = make_rig(cluster=False, bare_hosts=2)
        hooks = self.hooks(rig, {"ansible.builtin.fail": {"msg": "{% raw %}busy {{ 6 * 7 }}{% endraw %}"}})

        run = rig.rollout(manifest("driver"), ok=False, **hooks)

        assert self.log(rig) == ["drain bare-0001", "resume bare-0001"]
        assert "HookFailed a task failed: busy {{ 6 * 7 }}" in run.row("bare-0001")
        assert "busy 42" not in run.output
        assert (rig.versions("bare-0001"), rig.versions("bare-0002")) == (OLD, OLD)

    def test_a_host_that_drops_out_in_a_hook_is_called_back(self, make_rig):
        rig = make_rig(cluster=False, bare_hosts=2)
        once = rig.folder / "once"
        # ssh's own exit code, the first time only
        drop = {"ansible.builtin.raw": f"test -e {once} || {{ touch {once}; exit 255; }}"}

        run = rig.rollout(manifest("driver"), ok=False, **self.hooks(rig, drop))

        assert "UNREACHABLE" in run.output
        assert self.log(rig) == ["drain bare-0001", "resume bare-0001", "drain bare-0002", "resume bare-0002"]
        assert (rig.versions("bare-0001"), rig.versions("bare-0002")) == (NEW_DRIVER, NEW_DRIVER)

    def test_a_hook_that_does_not_parse_stops_the_run_first(self, make_rig):
        rig = make_rig(cluster=False, bare_hosts=1)
        files = rig.host_files()
        run = rig.rollout(manifest("driver"), ok=False, **self.hooks(rig, {"no_such_module": {}}))
        assert "no_such_module" in run.output
        assert rig.host_files() == files

    def test_services_are_resumed_after_a_kill_though_the_policy_is_paused(self, make_rig):
        rig = make_rig(cluster=False, bare_hosts=1)
        rig.on_host("bare-0001", "systemctl", "start", "tt-workload")
        rig.fault("bare-0001", "slow-load=2")
        run = rig.start_rollout(manifest("driver"), ttfleet_services=["tt-workload"])
        eventually(lambda: rig.happened("bare-0001", "rmmod"), "the unload")
        run.kill()

        rig.rollout(manifest("driver", paused=True))

        assert "ActiveState=active" in rig.on_host("bare-0001", "systemctl", "show", "tt-workload")
