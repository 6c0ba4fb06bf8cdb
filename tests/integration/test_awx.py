"""AWX's side of a rollout, with the stand-ins of support/awx.py."""

import json
import ssl
import time
from pathlib import Path

import pytest
import yaml
from support import awx
from support.builders import manifest
from support.lab import NEW_DRIVER, OLD, ROOT, ControlNode, eventually
from support.sshd import cut_sessions, start_sshd

BARE = ["bare-0001", "bare-0002", "bare-0003", "bare-0004"]
TEMPLATE = "{{ 6 * 7 }}"


def set_up(node, url, *args):
    env = {"ANSIBLE_COLLECTIONS_PATH": awx.collections_path(), "CONTROLLER_HOST": url, "CONTROLLER_OAUTH_TOKEN": "t"}
    settings = f"@{ROOT}/examples/awx/settings.yml"
    return node.start("ansible-playbook", "ttfleet.tenstorrent.awx", "-e", settings, *args, **env).wait()


@pytest.fixture
def fresh_awx(tmp_path):
    with awx.api() as (url, objects):
        organization = awx.add(objects, "organizations", name="Default")["id"]
        for kind, name in (("projects", "Fleet"), ("inventories", "Tenstorrent"), ("credentials", "Fleet SSH")):
            awx.add(objects, kind, name=name, organization=organization)
        yield ControlNode(tmp_path, "localhost,", ""), url, objects


def questions(template):
    return [one["variable"] for one in template["survey_spec"]["spec"]]


def test_the_real_modules_make_a_plan_approve_roll_out_workflow(fresh_awx):
    node, url, objects = fresh_awx
    set_up(node, url, "-e", "awx_slices=3")

    by_id = {one["id"]: one for kind in objects.values() for one in kind}
    step, chain = next(one for one in objects["workflow_job_template_nodes"] if one["identifier"] == "plan"), []
    while step:
        chain.append(by_id[step["unified_job_template"]])
        assert not step.keys() & {"always_nodes", "failure_nodes"}
        step = next((by_id[number] for number in step.get("success_nodes", ())), None)
    plan, approval, rollout = chain
    (workflow,) = objects["workflow_job_templates"]
    assert (approval["type"], approval["timeout"]) == ("workflow_approval_template", 86400)
    assert [(one["job_type"], one["job_slice_count"]) for one in (plan, rollout)] == [("check", 1), ("run", 3)]
    assert json.loads(rollout["extra_vars"]) == {**json.loads(plan["extra_vars"]), "ttfleet_require_approval": True}
    assert not any(one["ask_variables_on_launch"] for one in (plan, rollout, workflow))
    assert all(one["ask_limit_on_launch"] for one in (plan, rollout, workflow))
    assert questions(workflow) == questions(plan) == ["policy", "ttfleet_retry_failed"]
    assert plan["credentials"] == rollout["credentials"] == [objects["credentials"][0]["id"]]
    assert (ROOT / "examples/awx" / rollout["playbook"]).exists()


def test_setting_up_again_changes_only_what_differs(fresh_awx):
    node, url, objects = fresh_awx
    set_up(node, url)
    assert set_up(node, url).changed == 0
    for source, asked in (("text", ["policy_text"]), ("cluster", [])):
        set_up(node, url, "-e", f"awx_policy_source={source}")
        assert questions(objects["workflow_job_templates"][0]) == [*asked, "ttfleet_retry_failed"]


class Coordinated:
    """Bare hosts, and a coordination host behind a real sshd."""

    def __init__(self, rig):
        self.rig, self.folder = rig, rig.folder / "slots"
        self.server, login = start_sshd(rig)
        self.user, self.key = login["ansible_user"], login["ansible_ssh_private_key_file"]
        self.address = f"127.0.0.1:{login['ansible_port']}{self.folder}"
        self.ssh_args = f"-F none -o UserKnownHostsFile={rig.folder / 'known_hosts'}"

    def job(self, variables, **options):
        where = {"ttfleet_coordination_host": self.address, "ttfleet_coordination_ssh_args": self.ssh_args}
        return awx.Job(self.rig, variables | where, ssh_key=self.key, user=self.user, **options)

    def ttfleet(self, *args):
        self.rig.env["TTFLEET_COORDINATION_SSH_ARGS"] = f"{self.ssh_args} -i {self.key}"
        return self.rig.ttfleet(*args, "--coordination-host", f"{self.user}@{self.address}")

    def ledger(self):
        path = self.folder / "slots.json"
        return json.loads(path.read_text()) if path.exists() else {"slots": {}}

    def watch(self, *jobs):
        """Every set of hosts that held slots together."""
        seen = set()
        while any(job.run.process.poll() is None for job in jobs):
            seen.add(frozenset(self.ledger()["slots"]))
            time.sleep(0.05)
        return seen


def test_slices_without_a_cluster_share_one_canary_and_the_whole_fleets_budget(make_rig):
    site = Coordinated(rig := make_rig(cluster=False, bare_hosts=4))
    for host in BARE:
        rig.fault(host, "slow-load=2")
    policy = manifest("driver", upgrade={"maxParallel": "50%", "canary": {"nodes": 1, "soakSeconds": 2}})
    policy["metadata"]["annotations"] = {"note": "{{ this is no template"}
    survey = {"policy_text": yaml.safe_dump(policy), "ttfleet_retry_failed": "true"}

    plan = site.job(survey, check=True).wait().artifacts
    assert [one["wave"] for one in plan["ttfleet_plan"]["nodes"]] == [1, 2, 2, 3]
    assert not site.folder.exists()

    slices = [site.job({**survey, **plan, "ttfleet_require_approval": True}, part=(n, 2)) for n in range(2)]
    together = site.watch(*slices)

    results = [one.wait().artifacts[f"ttfleet_result_{one.id}"] for one in slices]
    assert [(one["complete"], one["counts"]) for one in results] == [(True, {"Done": 2})] * 2
    assert [rig.versions(host) for host in BARE] == [NEW_DRIVER] * 4
    assert max(map(len, together)) == 2  # half of a slice would be 1
    ((name, canary),) = site.ledger()["rollouts"]["driver/fleet"]["canaries"].items()
    assert min(rig.happened(host, "rmmod")[0]["time"] for host in BARE if host != name) > canary["since"] + 2
    assert not list(rig.folder.glob("awx_*/state"))


def test_a_job_is_refused_with_no_place_for_its_slots_or_with_a_plan_that_was_not_approved(make_rig):
    site = Coordinated(rig := make_rig(cluster=False, bare_hosts=2))
    survey = {"policy": rig.write("fleet.yml", manifest("driver"))}
    homeless, unapproved = awx.Job(rig, survey), site.job({**survey, "ttfleet_require_approval": True})
    plan = site.job(survey, check=True, part=(0, 2)).wait().artifacts

    assert "set ttfleet_coordination_host" in homeless.wait(ok=False).output
    assert "no plan has been approved" in unapproved.wait(ok=False).output
    assert "bare-0002 needs work that the plan did not show" in site.job(survey | plan).wait(ok=False).output
    assert [rig.versions(host) for host in BARE[:2]] == [OLD] * 2


def test_what_changes_after_the_plan_is_not_rolled_out(make_rig):
    site = Coordinated(rig := make_rig(cluster=False, bare_hosts=1))
    survey = {"policy": rig.write("fleet.yml", manifest("driver"))}
    approved = survey | site.job(survey, check=True).wait().artifacts

    assert "project has moved" in site.job(approved, env={"PROJECT_REVISION": "b" * 40}).wait(ok=False).output
    rig.write("fleet.yml", manifest("driver", version="2.9.0"))
    assert "driver/fleet has been edited" in site.job(approved).wait(ok=False).output
    rig.write("fleet.yml", manifest("driver"))
    (rig.lab.mirror / "ttkmd-2.8.0.tar.gz").write_bytes((rig.lab.mirror / "ttkmd-2.9.0.tar.gz").read_bytes())
    assert "download of policy driver/fleet" in site.job(approved).wait(ok=False).output
    assert f"x{TEMPLATE}: cannot read" in site.job({"policy": f"x{TEMPLATE}"}).wait(ok=False).output
    assert rig.versions("bare-0001") == OLD


def test_a_long_turn_keeps_its_heartbeat_through_an_outage_and_the_command_line_reaches_the_slots(make_rig):
    site = Coordinated(rig := make_rig(cluster=False, bare_hosts=2))
    rig.fault("bare-0001", "slow-load=15")
    survey = {"policy": rig.write("fleet.yml", manifest("driver"))}
    job = site.job(survey)
    first = eventually(lambda: site.ledger()["slots"], "the slot")["bare-0001"]
    assert "on the coordination host 127.0.0.1" in site.ttfleet("pause")
    cut_sessions(site.server)

    eventually(lambda: site.ledger()["slots"]["bare-0001"]["heartbeat"] > first["heartbeat"] + 5, "a heartbeat")
    result = job.wait().artifacts["ttfleet_result"]
    assert (result["complete"], [one["reason"] for one in result["hosts"]]) == (False, ["Ready", "Paused"])

    site.ttfleet("resume")
    rig.fault("bare-0002", "load-fails")
    assert site.job(survey).wait(ok=False).artifacts["ttfleet_result"]["failed"] == ["bare-0002"]
    assert "bare-0002 will be tried again" in site.ttfleet("retry")
    site.ttfleet("release", "bare-0002")
    assert list(site.ledger()["released"]) == ["bare-0002"]


def test_slices_share_a_clusters_budget_through_awxs_credential(make_rig):
    rig = make_rig(nodes=2)
    env, authority = awx.kubernetes_credential(rig)
    nodes = ["tt-0001", "tt-0002"]
    for name in nodes:
        rig.fault(name, "slow-load=3")
    rig.apply(manifest("driver", upgrade={"maxParallel": "50%"}))

    # Without a CA, AWX turns verification off.
    plan = awx.Job(rig, {}, check=True, env=env | {"K8S_AUTH_VERIFY_SSL": "False"}).wait()
    slices = [awx.Job(rig, plan.artifacts, part=(n, 2), env=env, ca=authority) for n in range(2)]

    assert not any(env["K8S_AUTH_API_KEY"] in one.wait().output + json.dumps(one.artifacts) for one in slices)
    assert (plan.output.count("is not verified"), plan.output.count("InsecureRequestWarning")) == (1, 0)
    assert (rig.cordons(), rig.states("driver")) == ((dict.fromkeys(nodes, 1), 1), dict.fromkeys(nodes, "Done/Ready"))


def test_a_wrong_ca_is_refused_and_an_edit_in_mid_run_is_not_followed(make_rig):
    rig = make_rig(nodes=2)
    env, authority = awx.kubernetes_credential(rig)
    rig.apply(manifest("driver"))
    other = Path(ssl.get_default_verify_paths().cafile).read_text()
    assert "certificate verify failed" in awx.Job(rig, {}, env=env, ca=other).wait(ok=False).output

    rig.fault("tt-0001", "slow-load=4")
    job = awx.Job(rig, awx.Job(rig, {}, check=True, env=env, ca=authority).wait().artifacts, env=env, ca=authority)
    eventually(lambda: rig.happened("tt-0001", "rmmod"), "the first turn")
    rig.apply(manifest("driver", version="2.9.0"))

    assert "not the policy that was approved" in job.wait(ok=False).output
    assert (rig.versions("tt-0001"), rig.versions("tt-0002"), rig.slots()) == (NEW_DRIVER, OLD, {})
    assert not rig.is_cordoned("tt-0001")
