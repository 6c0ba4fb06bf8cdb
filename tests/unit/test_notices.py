"""Stalls, and what the webhook is told."""

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import InputError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._engine import webhook
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting import notices, stall
from support.builders import policy
from support.receiver import TOKEN

POLICY = policy("driver")


def entries(text):
    pairs = (word.partition("/")[::2] for word in text.split())
    return [{"name": f"n{at}", "state": state, "reason": reason} for at, (state, reason) in enumerate(pairs)]


@pytest.mark.parametrize(
    ("states", "is_stalled", "reason"),
    [
        ("Done/Ready", False, "Idle"),
        ("Upgrading Pending Failed/RolledBack", False, "Moving"),
        ("Done Pending/CanarySoaking", False, "Moving"),
        ("Pending/OutsideWindow", False, "OutsideWindow"),
        ("Pending/HostUnreachable Pending/OutsideWindow", False, "OutsideWindow"),
        ("Pending/WaitingForCanary", False, "WaitingForCanary"),
        ("Pending/WaitingForCanary Pending/ExternalCordon", True, "ExternalCordon"),
        ("Draining/WaitingForCompletion Pending/SlotsStuck", True, "WaitingForCompletion"),
        ("Pending/Paused", False, "Paused"),
        ("Failed/RolledBack Pending/RolloutHalted", True, "RolloutHalted"),
        ("Draining/EvictionBlocked Pending", True, "EvictionBlocked"),
        ("Pending/ExternalCordon Pending/HealthGateClosed", True, "HealthGateClosed"),
        ("Done Failed/DrainTimeout", True, "DrainTimeout"),
    ],
)
def test_what_counts_as_a_stall(states, is_stalled, reason):
    found = stall.of_policy(POLICY, entries(states))
    assert (found.is_stalled, found.reason) == (is_stalled, reason)


def told(tracker, *looks):
    return [one.event for now, states in looks for one in tracker.news(POLICY, entries(states), now)]


def test_each_thing_is_said_once_and_a_brief_stall_not_at_all():
    halted, shut = "Failed/RolledBack Pending/RolloutHalted", "Done Pending/HealthGateClosed"
    looks = [(0, "Pending Pending"), (1, "Draining Pending"), (2, halted), (99, halted), (100, "Upgrading Pending")]
    looks += [(101, shut), (110, "Done Pending"), (111, shut), (140, shut), (141, shut), (999, shut)]
    looks += [(1000, "Done Done"), (1001, "Done Done"), (1002, "Done Done Pending"), (1003, "Done Done Done")]
    assert told(notices.Tracker(), *looks) == ["start", "failure", "halt", "stall", "completion"]


def test_a_new_leader_repeats_nothing_and_still_tells_of_the_end():
    halted = "Done Failed/RolledBack Pending/RolloutHalted"
    tracker = notices.Tracker.taking_over(POLICY, entries(halted), 0)
    assert told(tracker, (1, halted), (2, "Done Done Upgrading"), (3, "Done Done Done")) == ["completion"]


def test_a_rollout_is_complete_without_a_released_node_and_a_quick_one_is_not_missed():
    assert told(notices.Tracker(), (0, "Draining Pending"), (1, "Pending/Released Done")) == ["start", "completion"]
    tracker, looks = notices.Tracker(), (("Pending", "2.7.0"), ("Done", "2.8.0"))
    news = [
        list(tracker.news(POLICY, [{"name": "n", "state": state, "currentVersion": has}], 0)) for state, has in looks
    ]
    assert [[one.event for one in each] for each in news] == [[], ["start", "completion"]]


def deliver(receiver, form="auto", message="it broke"):
    ends = []
    hook = webhook.Webhook(
        webhook.Receiver.at(f"{receiver.url}\n", form, "url"), lambda _, problem: ends.append(problem)
    )
    hook.send(notices.failure(POLICY, ["n1"], "RolledBack", message))
    hook.drain(60)
    return ends


def test_a_refusal_that_may_pass_is_tried_again_and_another_is_reported(receiver, monkeypatch):
    monkeypatch.setattr(webhook, "_PAUSES", (0, 0))
    receiver.refusals += [503, 429, 200, 404]
    assert (deliver(receiver), deliver(receiver)) == ([""], ["HTTP 404"])
    (body,) = receiver.bodies
    assert (
        body.items() >= {"format": 1, "event": "failure", "kind": "driver", "policy": "fleet", "nodes": ["n1"]}.items()
    )


def test_slack_gets_a_hosts_output_as_text(receiver):
    deliver(receiver, "slack", "<!channel> & co")
    assert receiver.bodies[0]["text"].endswith("(RolledBack): &lt;!channel&gt; &amp; co")
    assert webhook.Receiver.at("https://hooks.slack.com/services/x", "auto", "url").is_slack


@pytest.mark.parametrize("url", [f"ftp://host/{TOKEN}", f"http://host/a {TOKEN}", TOKEN, f"http://host:{TOKEN}/"])
def test_a_bad_url_is_refused_and_not_shown(url):
    with pytest.raises(InputError, match=r"^url: must be an http or https URL$"):
        webhook.Receiver.at(url, "auto", "url")
