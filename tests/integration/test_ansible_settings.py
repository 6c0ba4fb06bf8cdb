"""A user's Ansible settings, options and variables either work, or are refused before a host is touched."""

import json

import pytest
import yaml
from support.builders import manifest
from support.lab import LINGERS, NEW, OLD, ROOT, eventually
from support.meshes import KEY, grouped

ONE, TWO = HOSTS = ["bare-0001", "bare-0002"]


@pytest.fixture(scope="module")
def shared(make_module_rig):
    rig = make_module_rig(cluster=False, bare_hosts=2)
    rig.write("fleet.yml", manifest("driver"))
    return rig


@pytest.fixture
def rig(shared):
    files = shared.host_files()
    yield shared
    assert shared.host_files() == files


def said(run):
    return " ".join(run.output.split())


def with_variables(rig, **hosts):
    """The options for the lab's inventory, with more variables for `one` or `two`."""
    groups = {name: {"hosts": {{"one": ONE, "two": TWO}[name]: None}, "vars": own} for name, own in hosts.items()}
    return ["-i", rig.lab.inventory, "-i", rig.write("more.yml", groups)]


@pytest.mark.parametrize(
    ("playbook", "args", "message"),
    [
        ("rollout", ["--tags=driver"], "--tags driver"),
        ("migrate_dkms", ["--start-at-task=*Load the driver*"], "--start-at-task would"),
        ("clean", ["-e", "ttfleet_hosts="], "ttfleet_hosts is empty"),
        ("rollout", ["-e", "kmd_version=2.9.0"], "kmd_version is set"),
        ("rollout", ["-e", '{"policy": null}'], "policy is empty"),
    ],
)
def test_an_option_that_cannot_work_is_refused(rig, playbook, args, message):
    command = ["ansible-playbook", f"ttfleet.tenstorrent.{playbook}", "-e", "policy=fleet.yml", *args]
    assert message in said(rig.start(*command, ANSIBLE_NO_LOG="true").wait(ok=False))


@pytest.mark.parametrize(
    ("one", "two", "message"),
    [
        (
            {"policy": "{{ pool }}.yml", "pool": "fleet"},
            {"policy": "{{ pool }}.yml", "pool": "other"},
            f"'fleet.yml' for {ONE} and 'other.yml' for {TWO}",
        ),
        (
            {"policy": "fleet.yml"},
            {"policy": "fleet.yml", "ttfleet_webhook_url": "http://127.0.0.1:9/hunter2"},
            f"ttfleet_webhook_url is for the whole run, but it is not set for {ONE} and a secret value for {TWO}",
        ),
        ({"policy": "fleet.yml", "ttfleet_hosts": "one"}, {"policy": "fleet.yml"}, f"the play also has {TWO}"),
    ],
)
def test_hosts_must_agree_on_a_variable_for_the_whole_run(rig, one, two, message):
    run = rig.rollout(ok=False, args=with_variables(rig, one=one, two=two))
    assert message in said(run)
    assert "hunter2" not in run.output


def test_values_agree_however_they_are_written(rig):
    common = {"ttfleet_report": "{{ 1000000 | random }}.html", "kmd_version": "for the role alone"}
    one = {**common, "policy": "fleet.yml", "ttfleet_work_timeout": 60, "ttfleet_retry_failed": True}
    two = {**common, "policy": "{{ 'fleet' }}.yml", "ttfleet_work_timeout": "60", "ttfleet_retry_failed": "yes"}
    assert "driver 2.7.0 -> 2.8.0" in rig.rollout(args=["--check", *with_variables(rig, one=one, two=two)]).output


def test_a_group_with_a_member_that_is_left_out_is_blocked(make_rig):
    rig = make_rig(cluster=False, bare_hosts=2)
    member = {"ttfleet_labels": {KEY: "a"}}
    inventory = with_variables(rig, one=member, two=member)

    plan = rig.plan(grouped("driver"), args=[*map(str, inventory), "--limit", ONE])
    run = rig.rollout(grouped("driver"), args=inventory, ttfleet_hosts=ONE)

    assert plan[ONE]["blockedBy"][0].startswith("GroupBlocked")
    assert "GroupBlocked" in run.row(ONE)
    assert (TWO in run.row(ONE), rig.versions(ONE)) == (True, OLD)


def test_a_group_whose_member_fails_before_the_plan_is_blocked(rig):
    member = {"ttfleet_labels": {KEY: "a"}}
    load = {"step": "load", "policy": rig.write("grouped.yml", grouped("driver"))}
    tasks = [
        {"ttfleet.tenstorrent.rollout": load, "run_once": True},
        {"fail": None, "when": f"inventory_hostname == '{TWO}'"},
        *({"ttfleet.tenstorrent.rollout": {"step": step}} for step in ("observe", "plan")),
    ]
    run = rig.play(*tasks, hosts="all", args=["--check", *with_variables(rig, one=member, two=member)], ok=False)
    assert "blocked by GroupBlocked" in run.output


def test_a_playbook_that_would_not_run_the_hooks_is_refused(rig):
    steps = [{"step": "load", "policy": "fleet.yml", "maintenance": True}, {"step": "observe"}, {"step": "plan"}]
    tasks = [{"ttfleet.tenstorrent.rollout": one, "run_once": one["step"] != "observe"} for one in steps]

    run = rig.play(*tasks, hosts="all", args=["-e", '{"ttfleet_services": ["tt-workload"]}'], ok=False)

    assert "has ttfleet_services, which this playbook does not act on" in said(run)
    plan = rig.play(*tasks, hosts="all").output
    assert ("your tasks" in plan, "hooks" in plan) == (True, False)


def test_settings_strand_no_member_of_a_group_in_which_a_hook_fails(make_rig):
    rig = make_rig(cluster=False, bare_hosts=2)
    for host in HOSTS:
        rig.on_host(host, "systemctl", "start", "tt-workload")
    stale = {"ttfleet_turn": {"granted": True, "driver": {"version": "2.9.0"}}, "ttfleet": {"stopped_services": ["x"]}}
    settings = {
        "ANSIBLE_ANY_ERRORS_FATAL": "true",
        "ANSIBLE_ENABLE_TASK_DEBUGGER": "true",
        "ANSIBLE_STRATEGY": "debug",
        "ANSIBLE_INJECT_FACT_VARS": "false",
        "ANSIBLE_HASH_BEHAVIOUR": "merge",
        "ANSIBLE_ERROR_ON_UNDEFINED_VARS": "false",
        "ANSIBLE_GATHERING": "implicit",
        "ANSIBLE_FORCE_HANDLERS": "true",
        "ANSIBLE_PRIVATE_ROLE_VARS": "true",
        "ANSIBLE_HOST_PATTERN_MISMATCH": "error",
        "ANSIBLE_CACHE_PLUGIN": "jsonfile",
        "ANSIBLE_CACHE_PLUGIN_CONNECTION": str(rig.folder / "facts"),
        "ANSIBLE_FORKS": "1",
    }
    seed = [{"hosts": "all", "gather_facts": False, "tasks": [{"set_fact": {**stale, "cacheable": True}}]}]
    rig.start("ansible-playbook", rig.write("seed.yml", seed), **settings).wait()
    hook = {"name": "Empty the queue", "shell": "echo still busy >&2; exit 3", "when": f"inventory_hostname == '{TWO}'"}
    variables = {"ttfleet_labels": {KEY: "a"}, "ttfleet_services": ["tt-workload"]}

    run = rig.rollout(
        grouped("driver"), ok=False, env=settings, ttfleet_drain_tasks=rig.write("hook.yml", [hook]), **variables
    )

    assert 'exit code 3: still busy (task "Empty the queue")' in run.row(TWO)
    for host in HOSTS:
        assert "stays out of service" not in run.row(host)
        assert "ActiveState=active" in rig.on_host(host, "systemctl", "show", "tt-workload")
        assert rig.versions(host) == OLD


def test_a_task_timeout_cuts_no_wait_and_the_charts_own_pods_stay(make_rig):
    rig = make_rig(nodes=1)
    rig.add_pod("slow", "tt-0001", metadata=LINGERS)
    rig.kubectl("create", "namespace", "ttfleet-system")
    rig.apply(*yaml.safe_load_all((ROOT / "examples/rbac.yml").read_text()))
    labels = {"ttfleet.io/component": "controller"}
    spec = {"nodeSelector": {"kubernetes.io/hostname": "tt-0001"}, "containers": [{"name": "main", "image": "none"}]}
    rig.apply(
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "controller", "namespace": "ttfleet-system"},
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
        }
    )
    rig.kubectl("rollout", "status", "deployment/controller", "-n", "ttfleet-system")
    ours = rig.kubectl("get", "pods", "-n", "ttfleet-system", "-o", "name")
    rig.fault("tt-0001", "slow-build=2")
    rig.fault("tt-0001", "slow-flash=1")
    token = rig.kubectl("create", "token", "ttfleet", "-n", "kube-system").strip()
    env = {"ANSIBLE_TASK_TIMEOUT": "1", "ANSIBLE_NO_LOG": "true", "K8S_AUTH_API_KEY": token}

    run = rig.start_rollout(manifest("driver"), manifest("firmware"), env=env)
    first = eventually(lambda: run.process.poll() is not None or rig.slots().get("tt-0001"), "the slot")
    assert run.process.poll() is None, run.output
    eventually(lambda: run.process.poll() is not None or rig.api.now() > first["since"] + 3, "the timeout to pass")
    rig.kubectl("patch", "pod", "slow", "-p", json.dumps({"metadata": {"finalizers": None}}))

    assert "Done" in run.wait().row("tt-0001")
    assert (rig.versions("tt-0001"), rig.is_cordoned("tt-0001")) == (NEW, False)
    assert rig.kubectl("get", "pods", "-n", "ttfleet-system", "-o", "name") == ours


def test_a_failed_resume_hook_is_named(shared, tmp_path):
    rig = shared  # the turn goes into the host's history, which `rig` would take for a change
    hook = {"name": "Rejoin {{ inventory_hostname }}", "fail": {"msg": "no {{ item }}"}, "loop": ["queue"]}
    options = {"ttfleet_resume_tasks": rig.write("hook.yml", [hook]), "ttfleet_state_dir": str(tmp_path)}

    run = rig.rollout(
        playbook=ROOT / "examples/maintenance.yml",
        ok=False,
        args=["--limit", ONE],
        policy="fleet.yml",
        command="true",
        **options,
    )

    assert f'no queue (task "Rejoin {ONE}")' in run.row(ONE)
    assert (tmp_path / "slots.json").exists()


@pytest.mark.parametrize(("setting", "seconds"), [("", 0.01), ("internal_poll_interval = 0.002", 0.002)])
def test_ansible_polls_less_often_unless_the_user_has_said_how_often(rig, setting, seconds):
    (rig.folder / "polling.cfg").write_text(f"[defaults]\n{setting}\n")
    (plugins := rig.folder / "lookup_plugins").mkdir(exist_ok=True)
    (plugins / "polling.py").write_text(
        "from ansible import constants\nfrom ansible.plugins.lookup import LookupBase\n"
        "class LookupModule(LookupBase):\n"
        "    def run(self, *_, **__): return [constants.DEFAULT_INTERNAL_POLL_INTERVAL]\n"
    )
    show = {"hosts": ONE, "gather_facts": False, "tasks": [{"debug": {"msg": "every {{ lookup('polling') }} s"}}]}
    playbook = rig.write("polling.yml", [{"import_playbook": "ttfleet.tenstorrent.rollout"}, show])
    settings = {"ANSIBLE_CONFIG": str(rig.folder / "polling.cfg")}

    run = rig.rollout(playbook=playbook, args=["--check"], env=settings, policy=str(rig.folder / "fleet.yml"))

    assert f"every {seconds} s" in run.output
