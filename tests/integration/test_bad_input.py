"""Each of these stops before a host is touched."""

import socket

import pytest
import yaml
from support.builders import manifest
from support.lab import NEW_DRIVER, ROOT


@pytest.fixture(scope="module")
def shared(make_module_rig):
    return make_module_rig(nodes=1)


@pytest.fixture
def rig(shared):
    files = shared.host_files()
    yield shared
    assert (shared.host_files(), shared.cordons()[0]) == (files, {})


def said(run):
    return " ".join(run.output.split())


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (manifest("driver", version=2.8), ".yml:6: spec.version: 2.8 is read as a number"),
        (
            manifest("driver", source={"sha256": "0" * 64}),
            ".yml: driver policy fleet: spec.source.sha256: wrong checksum",
        ),
        (manifest("firmware", version="19.99.0"), ".yml: firmware policy fleet: spec.version: cannot read"),
        (manifest("firmware", bundleURL="/{{ 6 * 7 }}"), "cannot read /{{ 6 * 7 }}"),
    ],
)
def test_a_bad_policy(rig, policy, message):
    assert message in said(rig.rollout(policy, ok=False))


def test_a_misspelt_service(rig):
    run = rig.rollout(manifest("driver"), ok=False, ttfleet_services=["typo"])
    rig.ttfleet("retry", "tt-0001")  # the failure would outlive this test
    assert "no service named typo" in run.row("tt-0001")


def test_plan_obeys_the_variables_of_the_run(rig):
    policy = manifest("driver", nodeAffinity={"matchLabels": {"kubernetes.io/os": "linux"}})
    assert "NodeNotFound" in rig.plan(policy, args=["--", "-e", "ttfleet_cluster=false"])["tt-0001"]["blockedBy"][0]


def test_a_policy_that_matches_nothing_says_why(rig):
    run = rig.rollout(manifest("driver", nodeAffinity={"matchLabels": {"pool": "a"}}))
    assert "matches no host (tt-0001: the selector asks for pool=a)" in said(run)


def test_an_unreachable_api(rig):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{unused.getsockname()[1]}"
        run = rig.rollout(manifest("driver"), ok=False, env={"K8S_AUTH_HOST": server})
    assert f"cannot reach the Kubernetes API at {server}" in said(run)


def test_a_node_is_not_upgraded_without_its_cluster(rig):
    assert "NodeNotFound" in rig.rollout(manifest("driver"), ok=False, env={"KUBECONFIG": None}).row("tt-0001")


def test_a_wrong_token_is_not_shown(rig):
    run = rig.rollout(manifest("driver"), ok=False, args=["-vvv"], env={"K8S_AUTH_API_KEY": "hunter2"})
    assert "does not accept the credentials" in said(run)
    assert "hunter2" not in run.output


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-f", "missing.yml"], "missing.yml: cannot read the policy file"),
        (["-f", ROOT / "examples/workload.yml"], "workload.yml: holds no policy, only"),
        (["--context", "typo"], "typo"),
        (["--kubeconfig", "nowhere"], "kubeconfig nowhere: no such file"),
        (["-i", "nowhere"], "nowhere: no such inventory"),
    ],
)
def test_plan_exits_2(rig, args, message):
    run = rig.start("ttfleet", "plan", *args).wait(ok=False)
    assert run.process.returncode == 2
    assert message in run.output


def test_older_firmware_is_refused_before_the_drain(make_rig):
    rig = make_rig(nodes=1)
    run = rig.rollout(manifest("firmware", version="18.12.1"), ok=False)
    assert "flasher.allowMajorDowngrade" in run.row("tt-0001")
    assert (rig.cordons()[0], rig.happened("tt-0001", "tt-flash")) == ({}, [])


def test_missing_rights_are_named_and_the_example_role_is_enough(make_rig):
    rig = make_rig(nodes=1)
    rig.add_pod("job", "tt-0001")
    rig.apply(manifest("driver"))
    documents = list(yaml.safe_load_all((ROOT / "examples/rbac.yml").read_text()))
    rig.apply(documents[0])
    env = {"K8S_AUTH_API_KEY": rig.kubectl("create", "token", "ttfleet", "-n", "kube-system").strip()}
    files = rig.host_files()

    run = rig.rollout(ok=False, env=env)

    assert "missing RBAC rights" in said(run)
    assert "create pods/eviction" in said(run)
    assert rig.host_files() == files
    rig.apply(*documents)
    assert "cannot" not in rig.rollout(env=env).output
    assert (rig.versions("tt-0001"), rig.states("driver")) == (NEW_DRIVER, {"tt-0001": "Done/Ready"})


def test_an_unusable_cluster_policy_holds_up_no_other(make_rig):
    rig = make_rig(nodes=1)
    rig.apply(manifest("driver"), manifest("firmware", version="19.99.0"))
    rig.apply(manifest("driver", "odd", nodeAffinity={"matchExpressions": [{"key": "a", "operator": "In"}]}))

    rig.rollout(ok=False)

    assert (rig.versions("tt-0001"), rig.states("firmware")) == (NEW_DRIVER, {"tt-0001": "Pending/InvalidPolicy"})
    assert "In on a needs values" in rig.status("driver", "odd")["conditions"][0]["message"]
