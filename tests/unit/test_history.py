"""The history in a node's record, and the report that is told from it."""

import json
import random
from dataclasses import replace
from html.parser import HTMLParser

import pytest
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import InputError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._report import destination, page
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks import node_status
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks.history import MOST_MARKS, History
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.marks.node_status import Report
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.reporting.timeline import NodeTimeline, tell
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._rules.states import State, Status
from support.builders import NOW, node, policy
from support.turns import DRIVER, FIRMWARE, say, upgraded

RECORD = "ttfleet.io/driver-status"
HOSTILE = '<script>alert("x")</script><img src=x onerror=a()> {{ 7 * 7 }} \x1b[2J\u202e\ud800 "><style>'


def history(of, kind=DRIVER.kind):
    return History.from_dict(node_status.read(of, kind).history)


def story(of, now=NOW + 1000):
    return NodeTimeline.of(of.name, node_status.read_all(of), now)


def test_both_kinds_make_one_timeline_with_one_time_out_of_service():
    one = say(node(), 0, "Pending", DRIVER, FIRMWARE)
    one = say(one, 10, "Cordoning", DRIVER, FIRMWARE, cordon=True)
    one = say(say(one, 15, "Upgrading/Installing"), 25, "Flashing", FIRMWARE)
    one = say(one, 70, "Uncordoning", DRIVER, FIRMWARE, cordon=False, new=True)
    told = story(say(one, 71, "Done", DRIVER, FIRMWARE, new=True))
    assert [(span.state, span.end - span.start, span.out) for span in told.spans] == [
        *[("Pending", 10, False), ("Cordoning", 5, True), ("Upgrading", 10, True), ("Flashing", 45, True)],
        *[("Uncordoning", 1, False), ("Done", 0, False)],
    ]
    assert (told.seconds_out, told.is_out) == (60, False)
    assert told.to_dict()["driver"] == {"policy": "fleet", "before": "2.7.0", "after": "2.8.0", "target": "2.8.0"}


def test_a_record_from_before_there_were_histories_is_read_and_not_rewritten():
    stored = {"format": 1, "policy": "fleet", "from_file": False, "target": "2.8.0", "state": "Pending"}
    stored |= {"reason": "", "message": "", "version": "2.7.0", "since": "2027-01-15T08:00:00Z", "observed_at": NOW}
    old = replace(say(node(), 0, "Pending"), annotations={RECORD: json.dumps(stored)})
    assert not node_status.marks(
        old, [Report(DRIVER, Status(State.PENDING), "2.7.0")], observed_at=NOW, now=NOW, also=None
    )
    assert story(upgraded(old, 10, 30)).seconds_out == 30


def test_a_history_causes_no_write_of_its_own():
    parked = say(say(node(), 0, "Cordoning", cordon=True), 5, "Failed/RolledBack")
    lifted_by_hand = replace(parked, unschedulable=False)
    report = Report(DRIVER, Status(State.FAILED, "RolledBack"), "2.7.0")
    assert not node_status.marks(lifted_by_hand, [report], observed_at=NOW, now=NOW + 99, also=None)


def test_a_failed_node_is_out_of_service_until_its_cordon_is_lifted():
    parked = say(say(node(), 0, "Cordoning", cordon=True), 5, "Failed/RolledBack")
    assert (story(parked).seconds_out, story(parked).is_out) == (1000, True)
    returned = story(say(parked, 8, "Failed/RolledBack", cordon=False))
    assert (returned.seconds_out, returned.is_out) == (8, False)


def test_a_failure_outlasts_its_retry():
    failed = say(node(), 0, "Failed/BuilderCrashLoop", message="no headers")
    [failure] = story(upgraded(failed, 50, 10)).failures
    assert (failure.reason, failure.message, failure.at, failure.mended) == (
        "BuilderCrashLoop",
        "no headers",
        NOW,
        True,
    )


def test_a_blink_or_the_other_kinds_turn_leaves_the_last_rollout_alone():
    done = upgraded(node(), 10, 30)
    blinked = say(say(done, 500, "Pending/HostUnreachable", new=True), 510, "Done/Ready", new=True)
    assert history(blinked) == history(say(done, 600, "Done/Ready", cordon=True, new=True)) == history(done)


def test_a_new_version_starts_afresh_and_remembers_how_long_a_turn_took():
    again = history(say(upgraded(node(), 10, 30), 900, "Pending", policy("driver", version="2.9.0", file=""), new=True))
    assert (again.before, len(again.marks), again.turn_seconds) == ("2.8.0", 1, 30)


def test_a_history_stays_small_and_keeps_the_time_out_of_service():
    chance, one = random.Random(1), say(node(), 0, "Pending")
    for turn in range(3):
        one = say(one, 1000 * turn + 100, "Cordoning", cordon=True)
        for second in range(101, 200):
            one = say(one, 1000 * turn + second, f"Draining/{chance.choice(['Draining', 'EvictionBlocked'])}")
        one = say(one, 1000 * turn + 200, "Failed/DrainTimeout", cordon=False, message="x" * 900)
    assert len(history(one).marks) == MOST_MARKS
    assert len(one.annotations[RECORD]) < 3000
    assert story(one, NOW + 9000).seconds_out == 300


def test_with_more_turns_than_it_holds_a_history_never_counts_a_gap_as_time_out_of_service():
    one = say(node(), 0, "Pending")
    for turn in range(1, 40):
        one = say(say(one, 100 * turn, "Cordoning", cordon=True), 100 * turn + 1, "Failed/RolledBack", cordon=False)
    assert 0 < story(one, NOW + 9000).seconds_out <= 39


@pytest.mark.parametrize(
    "damage", ["text", [1], {"marks": [[1]]}, {"marks": [[1e99, "Done", "", 0]]}, {"marks": [[1, "?", "", 0]]}]
)
def test_a_damaged_history_costs_only_the_timeline(damage):
    done = upgraded(node(), 10, 30)
    damaged = replace(
        done, annotations={RECORD: json.dumps({**json.loads(done.annotations[RECORD]), "history": damage})}
    )
    assert (story(damaged).status.state, story(damaged).spans) == ("Done", [])


def test_the_report_is_of_the_last_rollout_unless_asked_for_more():
    week, now = 7 * 86400, NOW + 8 * 86400
    nodes = [upgraded(node("early"), 0, 30), upgraded(node("b"), week, 30), upgraded(node("a"), week + 60, 20)]
    stories = [story(one, now) for one in nodes]
    last = tell("", stories, now)
    assert [(one.name, one.seconds_out) for one in last.stories] == [("b", 30), ("a", 20), ("early", 0)]
    assert last.summary["secondsOut"] == {"total": 50, "median": 25, "longest": 30}
    assert tell("", stories, now, since=NOW).summary["secondsOut"]["total"] == 80


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


def test_names_and_messages_stay_text_in_the_page():
    def rendered(text):
        failed = say(say(node(text), 0, "Cordoning", cordon=True), 5, f"Failed/{text}", message=text)
        own = {
            kind: replace(one, policy=text, version=text, target=text)
            for kind, one in node_status.read_all(failed).items()
        }
        return page.render(tell(text, [NodeTimeline.of(text, own, NOW + 60)], NOW + 60))

    html = rendered(HOSTILE)
    hostile, plain = Parsed(html), Parsed(rendered("plain"))
    assert (hostile.tags, hostile.attributes) == (plain.tags, plain.attributes)
    assert not {"script", "link", "img"} & {*plain.tags}
    assert not {"src", "href"} & plain.attributes
    assert '<script>alert("x")</script><img src=x onerror=a()> {{ 7 * 7 }}' in hostile.text
    assert b"\x1b" not in html.encode()


def test_a_page_with_no_node_says_so():
    assert "No node was selected" in page.render(tell("", [], NOW))


def test_a_destination_is_checked_early_and_a_link_is_kept(tmp_path):
    for name, cause in ((tmp_path, "is a folder"), (tmp_path / "no/report.html", "its folder must exist")):
        with pytest.raises(InputError, match=cause):
            destination.checked(str(name), "report")
    (tmp_path / "latest").symlink_to("real")
    destination.write(str(tmp_path / "latest"), "page")
    assert (tmp_path / "real").read_text() == "page"
