"""What the playbooks make of Ansible's command line, of a failed task, and of where the chart's pods are."""

import shlex
import sys

import pytest
import yaml
from ansible_collections.ttfleet.tenstorrent.plugins.action import rollout
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import InputError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils import _command_line
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._playbook import options, task_failures, variables
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.objects.pods import DEFAULT_NAMESPACE
from support.lab import ROLLOUT, ROOT

PARTIAL = [{"tags": ("driver",)}, {"skip_tags": ("firmware",)}, {"step": True}, {"start_at_task": "Flash*"}]


@pytest.mark.parametrize("options", PARTIAL)
@pytest.mark.parametrize(
    "playbook", [ROLLOUT, *(ROOT / one for one in ("playbooks/clean.yml", "examples/awx/rollout.yml"))]
)
def test_a_playbook_of_ours_runs_only_as_a_whole(playbook, options):
    _command_line.refuse_partial_run({"args": [str(playbook)], "tags": ("all",), "skip_tags": ("notest",)})
    with pytest.raises(InputError, match=r"^--"):
        _command_line.refuse_partial_run({"args": [str(playbook)], **options})


@pytest.mark.parametrize("more", [[{"hosts": "web"}], [{"import_playbook": ROLLOUT, "tags": ["tt"]}]])
def test_tags_may_choose_among_the_plays_of_a_larger_playbook(tmp_path, more):
    site, options = tmp_path / "site.yml", {"args": [str(tmp_path / "site.yml")], "tags": ("web",)}
    site.write_text(yaml.safe_dump([{"import_playbook": ROLLOUT}, *more]))
    assert _command_line.refuse_partial_run(options) is None
    site.write_text(yaml.safe_dump([{"import_playbook": ROLLOUT}]))
    with pytest.raises(InputError, match="--tags web"):
        _command_line.refuse_partial_run(options)


@pytest.mark.parametrize("limit", ["", " ", ",", "@hosts"])
def test_an_empty_limit_is_not_all_hosts(limit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hosts").write_text("\n")
    _command_line.refuse_empty_limit({"subset": f"{limit},a"})
    with pytest.raises(InputError, match="--limit is empty"):
        _command_line.refuse_empty_limit({"subset": limit})


@pytest.mark.parametrize("flag", [["-e", "{}"], ["-e{}"], ["--extra-vars={}"]])
@pytest.mark.parametrize(
    "text",
    [
        "ansible_become_password=hunter2",
        "policy=fleet.yml ttfleet_webhook_url='https://example.com/hunter2'",
        '{"policy": "fleet.yml", "ttfleet_kubeconfig": {"users": [{"token": "hunter2"}]}}',
        "{policy_text: !unsafe hunter2}",
        "hunter2",
    ],
)
def test_the_command_that_finishes_a_run_has_no_secret(flag, text, monkeypatch):
    ssh = "-oProxyCommand='sshpass -p hunter2 ssh'"
    given = [ROLLOUT, "-e", "@vault.yml", *(word.format(text) for word in flag), f"--ssh-common-args={ssh}"]
    monkeypatch.setattr(sys, "argv", ["/usr/bin/ansible-playbook", *given])
    options = {"extra_vars": ("@vault.yml", text), "ssh_common_args": ssh}

    command, hidden = _command_line.repeated(options, ["a", "b"], variables.may_show)

    assert "hunter2" not in command + str(hidden)
    assert shlex.split(command)[:4] == ["ansible-playbook", ROLLOUT, "-e", "@vault.yml"]
    assert ("--limit a,b" in command, "fleet.yml" in command, len(hidden)) == (True, "fleet.yml" in text, 2)


@pytest.mark.parametrize(
    ("result", "error"),
    [
        ({"msg": "non-zero return code", "rc": 2, "stderr": "a\nb", "cmd": "x", "stdout": "y"}, "exit code 2: a b"),
        ({"msg": "One or more items failed", "results": [{}, {"failed": True, "msg": "busy"}]}, "busy"),
        ({"msg": "", "rc": 0, "failed_when_result": True}, "its failed_when holds"),
        ({"msg": "no answer from https://me:a/b@host/path?key=c"}, "no answer from https://host/path"),
        ({"msg": "hunter2", "_ansible_no_log": True}, "no_log hides its error"),
    ],
)
def test_a_failed_task_is_named_with_its_error(result, error):
    failure = task_failures.with_task(result, {"name": "Leave the queue"})
    assert task_failures.fault_of(failure).message == f'a task failed: {error} (task "Leave the queue")'


class Pods:
    def __init__(self, *pods):
        self._pods = pods

    def items(self, path, labelSelector, **_):
        wanted = labelSelector.partition("=")[2]
        found = (one for one in self._pods if wanted in ("", one[1]))
        return [{"metadata": {"namespace": namespace}, "status": {"phase": phase}} for namespace, _, phase in found]


def test_the_namespace_is_where_the_charts_pods_are(monkeypatch):
    monkeypatch.delenv("OPERATOR_NAMESPACE", raising=False)
    controller, agent, old_job = ("a", "controller", "Running"), ("b", "agent", "Running"), ("c", "node", "Succeeded")
    twice = Pods(controller, ("b", "controller", "Pending"))

    assert options.operator_namespace({}, Pods(controller, agent)) == "a"
    assert options.operator_namespace({}, Pods(agent, old_job)) == "b"
    assert options.operator_namespace({}, Pods()) == DEFAULT_NAMESPACE
    assert options.operator_namespace({"operator_namespace": "mine"}, twice) == "mine"
    with pytest.raises(InputError, match="namespaces a, b"):
        options.operator_namespace({}, twice)


@pytest.mark.parametrize("given", [{"a": 1}, {"driver": 1, "devices": [], "holders": []}])
def test_facts_that_are_not_ours_are_refused_by_the_options_name(given):
    with pytest.raises(InputError, match=r"^facts must be ansible_facts\.ttfleet"):
        rollout._facts(given)
