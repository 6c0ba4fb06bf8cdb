"""Stand-ins for AWX, which cannot run here: its way of calling ansible-runner, and a store behind its API's paths."""

import base64
import json
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import yaml
from ansible_collections.ttfleet.tenstorrent.apps.lab._layout import cache_folder
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._files import locked

from .lab import ROOT

_PACKAGE = "ansible==12.3.0"  # which holds awx.awx 24.6.1


def collections_path():
    folder = cache_folder() / _PACKAGE
    with locked(cache_folder() / "ansible.lock", timeout=600):
        if not (folder / "ansible_collections/awx/awx").exists():
            install = ["install", "--quiet", "--no-deps", "--no-compile", "--upgrade", f"--target={folder}", _PACKAGE]
            subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    return str(folder)


class _Unsafe(yaml.SafeDumper):
    """AWX marks every string of a survey or an artifact so, keys too."""

    def represent_data(self, data):
        return self.represent_scalar("!unsafe", data) if isinstance(data, str) else super().represent_data(data)


class Job:
    """It shares with no other job a home, a temporary folder, a state folder or a copy of the project."""

    def __init__(self, rig, variables, *, check=False, part=(0, 1), env=None, ca=None, ssh_key=None, user="root"):
        self.id = 100 + len(rig.runs)
        self.folder = folder = rig.folder / f"awx_{self.id}"
        for name in ("env", "inventory", "home", "project"):
            (folder / name).mkdir(parents=True)
        self._short = tempfile.TemporaryDirectory(prefix="awx")  # for sockets, whose paths have a limit
        for path in (ROOT / "examples/awx/rollout.yml", *rig.folder.glob("fleet*.yml")):
            shutil.copy(path, folder / "project")
        script = folder / "inventory/hosts"
        script.write_text(f"#!{sys.executable} -S\nprint({json.dumps(_slice(rig, *part))!r})\n")
        script.chmod(0o700)
        own = {
            "JOB_ID": str(self.id),
            "INVENTORY_ID": "1",
            "PROJECT_REVISION": "a" * 40,
            "AWX_PRIVATE_DATA_DIR": str(folder),
            "ANSIBLE_HOST_KEY_CHECKING": "False",
            "ANSIBLE_NOCOLOR": "true",
            **(env or {}),
        }
        if ca:
            (folder / "env/tmpca").write_text(ca)
            own |= {"K8S_AUTH_VERIFY_SSL": "True", "K8S_AUTH_SSL_CA_CERT": str(folder / "env/tmpca")}
        if ssh_key:
            shutil.copy(ssh_key, folder / "env/ssh_key")  # ansible-runner hands it to an ssh-agent
        (folder / "env/envvars").write_text(json.dumps(own))
        (folder / "env/cmdline").write_text(f"-u {user}" + " --check" * check)
        (folder / "env/extravars").write_text(yaml.dump({**variables, "awx_job_id": self.id}, Dumper=_Unsafe))
        self.run = rig.start(
            *("ansible-runner", "run", folder, "--playbook", "rollout.yml", "--ident", self.id),
            HOME=str(folder / "home"),
            TMPDIR=self._short.name,
            ANSIBLE_LOCAL_TEMP=self._short.name,
            TTFLEET_STATE_DIR=str(folder / "state"),
            KUBECONFIG=None,
            ANSIBLE_INVENTORY=None,
        )

    def wait(self, ok=True):
        self.output = " ".join(self.run.wait(ok=ok).output.split())
        self._short.cleanup()
        return self

    @property
    def artifacts(self):
        events = (json.loads(path.read_text()) for path in self.folder.glob("artifacts/*/job_events/*.json"))
        return next(one["event_data"]["artifact_data"] for one in events if one["event"] == "playbook_on_stats")


def _slice(rig, number, count):
    inventory = yaml.safe_load(rig.lab.inventory.read_text())["all"]
    hosts = {name: own for group in inventory["children"].values() for name, own in group["hosts"].items()}
    names = sorted(hosts)[number::count]
    return {
        "all": {"hosts": names, "vars": inventory["vars"]},
        "_meta": {"hostvars": {one: hosts[one] for one in names}},
    }


class _Api(BaseHTTPRequestHandler):
    """It keeps what it is sent, and checks nothing."""

    def log_message(self, *_):
        pass

    def _reply(self, status, body=None):
        self.send_response(status)
        self.send_header("X-API-Product-Name", "AWX")
        self.send_header("X-API-Product-Version", "24.6.1")
        self.end_headers()
        self.wfile.write(b"" if body is None else json.dumps(body).encode())

    def _route(self):
        kind, number, part = (*urlsplit(self.path).path.strip("/").split("/")[2:], "", "")[:3]
        kind = kind.replace("unified_", "")
        return kind, next((one for one in self.server.objects[kind] if str(one["id"]) == number), None), part

    def _body(self):
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def do_GET(self):
        kind, item, part = self._route()
        if item and part in ("", "survey_spec"):
            return self._reply(200, item.get(part, {}) if part else item)
        query = dict(parse_qsl(urlsplit(self.path).query))
        found = [one for one in self.server.objects[kind] if all(str(one.get(k)) == v for k, v in query.items())]
        found = [{"id": number} for number in item.get(part, ())] if item else found
        return self._reply(200, {"count": len(found), "next": None, "results": found})

    def do_POST(self):
        kind, item, part = self._route()
        if not item:
            return self._reply(201, add(self.server.objects, kind, **self._body()))
        if part == "create_approval_template":
            approval = add(self.server.objects, "workflow_approval_templates", **self._body())
            item["related"]["unified_job_template"], item["unified_job_template"] = approval["url"], approval["id"]
            return self._reply(201, approval)
        if part == "survey_spec":
            item[part] = self._body()
            return self._reply(200, {})
        item.setdefault(part, []).append(self._body()["id"])
        return self._reply(204)

    def do_PATCH(self):
        item = self._route()[1]
        item.update(self._body())
        self._reply(200, item)


def add(objects, kind, **fields):
    number = 1 + sum(map(len, objects.values()))
    url = f"/api/v2/{kind}/{number}/"
    related = {"survey_spec": f"{url}survey_spec/"}
    objects[kind].append({"id": number, "type": kind.removesuffix("s"), "url": url, "related": related, **fields})
    return objects[kind][-1]


@contextmanager
def api():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Api) as server:
        server.objects = defaultdict(list)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", server.objects
        server.shutdown()


def kubernetes_credential(rig):
    """For the service account of examples/rbac.yml: its variables, and the CA that AWX would put in a file."""
    rig.kubectl("apply", "-f", ROOT / "examples/rbac.yml")
    token = rig.kubectl("create", "token", "ttfleet", "-n", "kube-system").strip()
    view = json.loads(rig.kubectl("config", "view", "--flatten", "-o", "json"))["clusters"][0]["cluster"]
    authority = base64.b64decode(view["certificate-authority-data"]).decode()
    return {"K8S_AUTH_HOST": view["server"], "K8S_AUTH_API_KEY": token}, authority
