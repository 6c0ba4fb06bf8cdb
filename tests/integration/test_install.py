"""The playbook `install`, with the real Helm. The two other projects' charts are stand-ins."""

import json

import pytest
import yaml
from support.builders import manifest
from support.chart import helm

NAMESPACE = "ttfleet-system"
CHARTS = {"jobset": "0.12.0", "node-feature-discovery": "0.18.3"}
_KEEPS_ITS_VALUES = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Chart.Name }}}
data: {values: {{ toJson .Values | quote }}}
"""


@pytest.fixture
def rig(make_rig):
    rig = make_rig(nodes=1, instant=True)
    rig.env["PATH"] = f"{rig.lab.bin}:{rig.env['PATH']}"
    for name, version in CHARTS.items():
        (folder := rig.folder / name / "templates").mkdir(parents=True)
        (folder / "values.yaml").write_text(_KEEPS_ITS_VALUES)
        (folder.parent / "Chart.yaml").write_text(
            yaml.safe_dump({"apiVersion": "v2", "name": name, "version": version})
        )
        helm("package", folder.parent, "--destination", rig.lab.mirror)
    return rig


def install(rig, values, *, ok=True, **options):
    (rig.folder / "values.yml").write_bytes(b"\xef\xbb\xbf" + yaml.safe_dump(values, line_break="\r\n").encode())
    return rig.playbook("install", ttfleet_values="values.yml", ttfleet_install_timeout=90, ok=ok, **options)


def values_of(rig, name):
    stored = rig.api.get(f"/api/v1/namespaces/{NAMESPACE}/configmaps/{name}")
    return stored and json.loads(stored["data"]["values"])


def test_bad_input_and_check_mode_change_nothing(rig):
    assert "jobset: must be a mapping" in install(rig, {"jobset": True}, ok=False).output
    assert "replicaz" in install(rig, {"controller": {"replicaz": 1}}, ok=False).output
    assert "would miss K8S_AUTH_HOST" in install(rig, {}, env={"K8S_AUTH_HOST": rig.api.server}, ok=False).output
    assert "jobset: installed" in install(rig, {}, args=["--check"]).output
    (rig.lab.mirror / "jobset-0.12.0.tgz").unlink()
    assert "--chart jobset" in install(rig, {}, ok=False).output
    assert not rig.api.get(f"/api/v1/namespaces/{NAMESPACE}")


def test_the_stack_comes_from_a_mirror_once_and_what_runs_already_is_left_alone(rig):
    rig.ttfleet("mirror", "mirror", "-f", rig.write("fleet.yml", manifest("driver")), "--no-tools", "--chart=jobset")
    assert "/jobset:v0.12.0" in (rig.folder / "mirror/images.txt").read_text()
    rig.kubectl("create", "deployment", "nfd", "--image=example.com/node-feature-discovery:v1", "--replicas=0")
    values = {"registry": "example.com/tt", "imagePullSecrets": [{"name": "key"}], "jobset": {"note": "{{ 1 }}"}}
    values["node-feature-discovery"] = {"master": {"replicaCount": 2}}
    env = {"TTFLEET_MIRROR": str(rig.folder / "mirror")}

    said = install(rig, values, env=env).output
    assert "node-feature-discovery: left alone, as it runs in default/nfd" in said
    assert ("node-feature-discovery.master.replicaCount" in said, "jobset.note" in said) == (True, False)
    assert "The PMIx port has no authentication" in said

    image = {"repository": "example.com/tt/jobset", "pullSecrets": [{"name": "key"}]}
    assert values_of(rig, "jobset") == {"image": image, "note": "{{ 1 }}"}
    assert "ttfleet-pmix" in rig.kubectl("get", "deployments", "--namespace", NAMESPACE)
    assert install(rig, values, env=env).changed == 0

    rig.kubectl("delete", "deployment", "nfd")
    said = install(rig, values, ttfleet_jobset=False).output
    assert ("node-feature-discovery.master.replicaCount" in said, "jobset.note" in said) == (False, True)
    assert values_of(rig, "node-feature-discovery")["worker"]["config"]["core"]["labelSources"] == ["pci"]
