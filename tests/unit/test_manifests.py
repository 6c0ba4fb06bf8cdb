import json
import re

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import InputError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.policy_loader import read_policies
from support.builders import manifest

DRIVER = """\
apiVersion: driver.tenstorrent.com/v1alpha1
kind: TenstorrentDriverPolicy
metadata:
  name: fleet
spec:
  version: 2.8.0
  nodeAffinity: {}
"""
FROM_KUBECTL = {
    **manifest("driver"),
    "metadata": {"name": "fleet", "uid": "1", "creationTimestamp": "2026-01-01T00:00:00Z", "generation": 3},
    "status": {"summary": {"matched": 1}},
}


def read(text):
    return read_policies(text if isinstance(text, bytes) else text.encode(), "fleet.yml")


@pytest.mark.parametrize(
    "content",
    [
        DRIVER,
        "\ufeff" + DRIVER,
        DRIVER.replace("\n", "\r\n"),
        DRIVER.encode("utf-16"),
        DRIVER.replace("2.8.0", "v2.8.0"),
        f"# note\n---\n{DRIVER}---\n# nothing\n...\n",
        DRIVER + "  upgradePolicy:\n",
        json.dumps(manifest("driver"), indent="\t"),
        yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [FROM_KUBECTL]}),
        yaml.safe_dump([manifest("driver")]),
    ],
)
def test_files_as_people_save_them(content):
    assert [policy.spec for policy in read(content)] == [read(DRIVER)[0].spec]
    assert read(content)[0].version == "2.8.0"


def test_defaults_apply_when_their_parents_are_absent():
    driver, firmware = read(yaml.safe_dump_all([manifest("driver"), manifest("firmware")]))
    assert (driver.drain.timeout, driver.drain.delete_empty_dir, driver.max_parallel(50)) == (600, False, 1)
    assert driver.drain.others is not None
    assert firmware.drain.others is None
    assert (firmware.upgrade("flashTimeoutSeconds"), firmware.upgrade("haltOnFailure")) == (900, True)
    assert firmware.target == "19.8.0.0"


@pytest.mark.parametrize(("limit", "matched", "expected"), [("10%", 25, 2), ("10%", 3, 1), ("100%", 7, 7), (4, 2, 4)])
def test_max_parallel_rounds_down_but_never_to_nothing(limit, matched, expected):
    assert read(json.dumps(manifest("driver", upgrade={"maxParallel": limit})))[0].max_parallel(matched) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DRIVER.replace("2.8.0", "2.10"), "fleet.yml:6: spec.version: 2.10 is read as a number"),
        (DRIVER.replace("2.8.0", "'2.8'"), "fleet.yml:6: spec.version: '2.8' does not match"),
        (DRIVER.replace("2.8.0", '"2.8.0\\n"'), "spec.version"),
        (DRIVER.replace("  version: 2.8.0\n", ""), "spec.version: is required"),
        (DRIVER + "  pasued: true\n", "fleet.yml:8: spec.pasued: unknown field; did you mean paused?"),
        (DRIVER + "  upgradePolicy: {drain: {enabled: no}}\n", "drain.enabled: unknown field; did you mean enable?"),
        (DRIVER + "  upgradePolicy: {canaries: 1}\n", "spec.upgradePolicy.canaries: unknown field"),
        (DRIVER + "  upgradePolicy: {maxParallel: 0}\n", "maxParallel: must be at least 1"),
        (DRIVER + "  upgradePolicy: {maxParallel: true}\n", "maxParallel: must be a whole number or text"),
        (DRIVER + "  upgradePolicy: {maxParallel: 150%}\n", "maxParallel: '150%' does not match"),
        (DRIVER + "  upgradePolicy: {drain: {podSelectorLabel: a in b}}\n", "podSelectorLabel: cannot read"),
        (DRIVER + "  paused: 'yes'\n", "spec.paused: must be true or false"),
        (DRIVER + "  source: {sha256: abc}\n", "spec.source.sha256"),
        (DRIVER + "  source: {url: 'ftp://x/y'}\n", "spec.source.url: must be an http"),
        (DRIVER + "  nodeSelector: {}\n", "spec: set exactly one of nodeAffinity and nodeSelector"),
        (DRIVER.replace("  nodeAffinity: {}\n", ""), "nodeAffinity: {} selects every node"),
        (DRIVER.replace("nodeAffinity: {}", "nodeSelector: {pool: a}"), "put pool under nodeSelector.matchLabels"),
        (DRIVER.replace("{}", "{requiredDuringSchedulingIgnoredDuringExecution: {}}"), "not a pod's affinity"),
        (DRIVER.replace("{}", "{matchLabels: {gpu: true}}"), "matchLabels.gpu: must be text, and YAML reads true"),
        (DRIVER.replace("{}", "{matchLabels: {gpu: }}"), "matchLabels.gpu: has no value"),
        (DRIVER.replace("{}", "{matchLabels: {a: '{{ x }}'}}"), "is not a valid value"),
        (DRIVER.replace("{}", "{matchExpressions: [{key: a, operator: In}]}"), "In on a needs values"),
        (DRIVER.replace("{}", "{matchExpressions: [{key: a, operator: in}]}"), "matchExpressions[0].operator"),
        (DRIVER.replace("fleet", "Fleet"), "metadata.name"),
        (DRIVER.replace("driver.", "firmware."), "apiVersion: must be driver.tenstorrent.com/v1alpha1"),
        (DRIVER.replace("TenstorrentDriverPolicy", "Pod"), "kind: must be TenstorrentDriverPolicy or"),
        (DRIVER + "paused: true\n", "fleet.yml:8: paused: unknown field"),
        (DRIVER + "  version: 2.9.0\n", "fleet.yml:8: version is given twice"),
        (DRIVER + DRIVER, "is a --- missing"),
        (DRIVER + "---\n" + DRIVER, "a second TenstorrentDriverPolicy named fleet"),
        (json.dumps(manifest("firmware", force=True)), "it has become flasher.forceWrite"),
        (DRIVER.replace("  version", "\tversion"), "YAML takes no tabs"),
        (DRIVER.encode() + b"# caf\xe9\n", "fleet.yml:8: is not UTF-8"),
        (DRIVER + "  x: !!python/object/apply:os.getpid []\n", "fleet.yml:8: a value has an unknown YAML tag"),
        (f"```yaml\n{DRIVER}```\n", "remove the Markdown fence"),
        (DRIVER.replace("apiVersion: ", "apiVersion:\xa0"), "no-break space"),
        (DRIVER + "  upgradePolicy: {maxParallel: '2'}\n", "write a number without quotes"),
        ("", "holds no policy"),
        ("just words", "expected a policy"),
        ("a: \0", "is not valid YAML"),
        pytest.param("[" * 101 + "]" * 101, "nests deeper than the limit", id="nested"),
        pytest.param("[" * 100_000, "nest", id="deep"),
        ("&a [*a]", "contains itself"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "more than the limit",
        ),
        pytest.param("#" * (9 << 20), "larger than the limit", id="large"),
    ],
)
def test_bad_input_names_the_file_the_field_and_the_cause(text, message):
    with pytest.raises(InputError) as caught:
        read(text)
    assert str(caught.value).startswith("fleet.yml")
    assert message in str(caught.value)


def upgrading(text):
    return f"{DRIVER}  upgradePolicy: {{{text}}}\n"


WINDOW = "start: '21:00', end: '05:00'"
GATE = "healthGates: [{name: g, expression: ok, object: {apiVersion: v1, kind: Pod, %s}}]"


@pytest.mark.parametrize(
    ("text", "field"),
    [
        (DRIVER.replace(" {}", "\n    matchLabels:\n      # pool: a"), "fleet.yml:8: spec.nodeAffinity.matchLabels"),
        (DRIVER.replace(" {}", ""), "spec.nodeAffinity"),
        (DRIVER + "  nodeSelector:\n", "spec.nodeSelector"),
        *((DRIVER.replace("{}", f"{{matchExpressions: {blank}}}"), "matchExpressions") for blank in ("", "[]")),
        (DRIVER.replace("{}", "{matchLabels: {a: b}, matchExpressions: }"), "matchExpressions"),
        *((f"{DRIVER}  {key}:\n", f"spec.{key}") for key in ("source", "paused", "signing")),
        *((f"{DRIVER}  source: {{{key}: }}\n", f"source.{key}") for key in ("url", "sha256")),
        *(
            (upgrading(f"{key}: "), f"upgradePolicy.{key}")
            for key in ("windows", "healthGates", "canary", "maxUnavailable", "perDomain", "groupBy", "autoUpgrade")
        ),
        (upgrading("canary: {soakSeconds: }"), "soakSeconds"),
        (upgrading("windows: []"), "windows"),
        *((upgrading(f"windows: [{{{WINDOW}, days: {blank}}}]"), "windows[0].days") for blank in ("", "[]")),
        (upgrading(f"windows: [{{{WINDOW}, timeZone: }}]"), "timeZone"),
        *((upgrading(f"drain: {{{key}: }}"), key) for key in ("podSelectorLabel", "fullNode", "waitForCompletion")),
        (upgrading("drain: {waitForCompletion: {podSelector: ''}}"), "podSelector"),
        (upgrading("drain: {waitForCompletion: {podSelector: {matchExpressions: []}}}"), "matchExpressions"),
        (upgrading(GATE % "selector: ' '"), "object.selector"),
        (upgrading(GATE % "selector: {matchLabels: }"), "selector.matchLabels"),
        (upgrading(GATE % "name: a, namespace: "), "object.namespace"),
    ],
)
def test_a_field_left_empty_never_gets_the_widest_reading(text, field):
    with pytest.raises(InputError, match=rf"{re.escape(field)}: (has no value|is empty)"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        DRIVER.replace("{}", "{matchLabels: {}}"),
        DRIVER.replace("{}", "{matchLabels: {}, matchExpressions: []}"),
        upgrading("healthGates: [], maxParallel: , drain: {force: , podSelectorLabel: ''}"),
        DRIVER + "  installer: {image: }\n",
    ],
)
def test_what_is_empty_on_purpose_or_does_no_harm_is_taken(text):
    assert read(text)[0].selector.matches({})


def test_a_time_of_day_needs_no_quotes():
    assert read(upgrading("windows: [{start: 21:00, end: 5:00}]"))[0].upgrade("windows") == [
        {"start": "21:00", "end": "5:00"}
    ]


OTHERS = [
    "apiVersion: v1\nkind: Service\nmetadata:\n  labels: {app: a, app: a}\n",
    "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\n",
    "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\n",
    "apiVersion: ttfleet.io/v1alpha1\nkind: NodeReport\n",
    "apiVersion: v1\nkind: List\nitems: [{apiVersion: v1, kind: Pod}]\n",
    f"apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nenum: [=]\nspec: {'{a: ' * 45}1{'}' * 45}\n",
]


def test_other_kinds_in_a_charts_output_are_passed_over():
    assert [one.key for one in read("---\n# Source: a.yaml\n".join(["", *OTHERS, DRIVER, *OTHERS]))] == ["driver/fleet"]
    with pytest.raises(InputError, match="holds no policy, only NetworkPolicy"):
        read(OTHERS[1])


@pytest.mark.parametrize(
    ("api", "kind"),
    [
        ("driver.tenstorrent.com/v1alpha1", "DriverPolicy"),
        ("driver.tenstorrent.com/v1alpha1", "tenstorrentdriverpolicy"),
        ("driver.tenstorent.com/v1alpha1", "DriverPolicy"),
        ("tenstorrent.com/v1", "TenstorentFirmwarePolicy"),
        ("v1", "TenstorrentDriverPolicy"),
        ("ttfleet.io/v1alpha1", "RepairPolcy"),
        ("kustomize.config.k8s.io/v1beta1", "Kustomization"),
    ],
)
def test_what_may_be_meant_as_a_policy_is_not_passed_over(api, kind):
    with pytest.raises(InputError, match=r"fleet.yml:(9|10): "):
        read(f"{DRIVER}---\napiVersion: {api}\nkind: {kind}\n")


def test_a_policy_that_runs_into_another_object_is_not_passed_over():
    with pytest.raises(InputError, match="is a --- missing"):
        read(f"{DRIVER}---\n{DRIVER.replace('fleet', 'two')}{OTHERS[1]}")


@pytest.mark.parametrize(
    ("kind", "spec", "field"),
    [
        ("driver", {"installer": {"image": "my image"}}, "spec.installer.image"),
        ("firmware", {"flasher": {"imagePullPolicy": "always"}}, "spec.flasher.imagePullPolicy"),
    ],
)
def test_what_no_pod_could_be_made_of_is_refused(kind, spec, field):
    with pytest.raises(InputError, match=field):
        read(json.dumps(manifest(kind, **spec)))
