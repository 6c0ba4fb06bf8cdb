"""A known secret in every URL of a fleet reaches none of its outputs. tests/unit/test_secret_inputs.py has more forms."""

import json
import tarfile

from support.builders import manifest
from support.controller import Controller
from support.sites import Site, encoded

SECRET = "Zq7PLANTED"


def test_no_output_has_a_secret(make_rig):
    rig = make_rig(nodes=4)

    def answer(asked):
        name = asked.path.partition("?")[0].rpartition("/")[2]
        if name.startswith("ttkmd"):
            return 200, (rig.lab.mirror / name).read_bytes()
        return (200, {}) if name == "hook" else (404, {"error": f"no {asked.path}"}, {"reason": asked.path})

    def on(node, kind, name, **fields):
        return manifest(kind, name, nodeAffinity={"matchLabels": {"kubernetes.io/hostname": f"tt-000{node}"}}, **fields)

    with Site(answer) as site:

        def url(name):
            return f"http://me:{SECRET}@127.0.0.1:{site.port}/{SECRET}/{name}?token={SECRET}"

        gates = [{"name": "g", "prometheus": {"url": url("metrics"), "query": "up"}}]
        usable = [
            on(1, "driver", "works", source={"url": url("ttkmd-2.8.0.tar.gz")}),
            on(2, "firmware", "missing", bundleURL=url("fw")),
            on(3, "driver", "gated", upgrade={"healthGates": gates}),
            # Its node has the version, but only a download could tell from which source.
            on(4, "driver", "plain", version="2.7.0", source={"url": f"http://me:{SECRET}@files.example/a"}),
        ]
        broken = on(4, "firmware", "broken", bundleURL=f"http://me:Ab3x/{SECRET}@127.0.0.1:{site.port}/fw")
        rig.apply(*usable, broken)
        rig.env |= {"TTFLEET_MIRROR": url(""), "TTFLEET_WEBHOOK_URL": url("hook"), "HTTPS_PROXY": url("")}
        controller = Controller(rig, "--log-level=debug")
        wanted = {
            ("driver", "works"): {"tt-0001": "Done/Ready"},
            ("firmware", "missing"): {"tt-0002": "Pending/InvalidPolicy"},
            ("driver", "gated"): {"tt-0003": "Pending/HealthGateClosed"},
            ("firmware", "broken"): {"tt-0004": "Pending/InvalidPolicy"},
            ("driver", "plain"): {"tt-0004": "Pending/InvalidPolicy"},
        }
        for (kind, name), states in wanted.items():
            controller.until(lambda: rig.states(kind, name) == states, f"{states} under {name}")  # noqa: B023
        assert rig.condition("driver", "plain")["reason"] == "InvalidPolicy"
        outputs = {"metrics": controller.page("metrics")}
        controller.stop(quiet=True)

        file = rig.write("fleet.yml", *usable)
        match = {"ttfleet.tenstorrent.policy_match": {"policy": file}}
        rig.play(match, {"ttfleet.tenstorrent.policy_match": {}}, args=["-vvv"])
        variables = rig.write("variables.yml", {"ttfleet_webhook_url": url("hook"), "ttfleet_gate_timeout": 0})
        args = ["-vvv", "--limit=tt-0002,tt-0003", "-e", f"@{variables}"]
        rig.rollout(ok=False, args=args, ttfleet_report="report.html")
        values = rig.write("values.yml", {"mirror": {"url": f"htp://me:{SECRET} x@files.example"}})
        stack = {"ttfleet.tenstorrent.stack": {"values": values, "jobset": False, "nfd": False}}
        rig.env["PATH"] += f":{rig.lab.bin}"
        assert "does not match pattern" in " ".join(rig.play(stack, args=["-vvv"], ok=False).output.lower().split())
        for command in (["plan", "--from-labels", "-o", "json"], ["status", "-o", "json"], ["report"]):
            rig.ttfleet(*command)
        rig.ttfleet("doctor", "--from-labels", "--try-downloads", ok=False)
        rig.ttfleet("must-gather", "--from-labels", "-f", file, "-o", "gathered.tgz")
        outputs["notifications"] = b"".join(one.body for one in site.requests).decode()

    with tarfile.open(rig.folder / "gathered.tgz") as archive:
        outputs |= {one.name: archive.extractfile(one).read().decode() for one in archive if one.isfile()}
    outputs |= {str(run.process.args): run.output for run in rig.runs}
    outputs["report"] = (rig.folder / "report.html").read_text()
    outputs |= {f"status of {name}": json.dumps(rig.status(kind, name)) for kind, name in wanted}
    outputs["nodes"] = json.dumps(rig.history)
    for path in ("/api/v1/events", "/api/v1/configmaps", "/apis/ttfleet.io/v1alpha1/nodereports"):
        outputs[path] = json.dumps(list(rig.api.items(path)))

    assert "tt-0001" in outputs["notifications"]
    forms = (SECRET, encoded(f"me:{SECRET}").rstrip("="))
    lines = ((name, line) for name, text in outputs.items() for line in text.splitlines())
    assert [(name, line[:2000]) for name, line in lines if any(form in line for form in forms)] == []
