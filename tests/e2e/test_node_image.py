"""The node image's own way to a host: a Debian with real kernel headers, and with no Python, make or compiler."""

import json
import shlex
import shutil

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab import _mirror
from support import images
from support.isolation import OWN_MACHINE
from support.kubelets import SCRIPTS
from support.vm_image import SOURCES, kbuild, run

PRELUDE = """
import json, os, pathlib, shutil, subprocess
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._host import kmd, kmd_build, signing, system, tools
host = system.Host("/host", [os.environ["TTFLEET_COMMAND_PREFIX"]])
def report(*values):
    print(json.dumps(values))
"""
SUITES = {"bookworm": ("12.", "gcc-12 "), "trixie": ("13.", "gcc-14 ")}  # the release, and its kernel's compiler


@pytest.fixture(scope="module", params=["bookworm", pytest.param("trixie", marks=pytest.mark.slow)])
def suite(request):
    return request.param


@pytest.fixture(scope="module")
def host(tmp_path_factory, suite):
    root = tmp_path_factory.mktemp("host") / "root"
    hook = f'--customize-hook={shlex.quote(str(SCRIPTS / "unpack-headers"))} "$1"'
    run("mmdebstrap", *images.SLIM, "--include=kmod,mount", hook, suite, root)
    card = root / "sys/bus/pci/devices/0000:01:00.0"
    card.mkdir(parents=True)
    (card / "vendor").write_text("0x1e52\n")
    (card / "device").write_text("0x401e\n")
    yield root
    shutil.rmtree(root)


@pytest.fixture(scope="module")
def job(host):
    """Runs Python in the image, and returns what it reports."""
    environment = ["/usr/bin/env", "-i", *images.inspect(images.NODE)["config"]["Env"]]

    def start(code):
        command = [*OWN_MACHINE, "--net", SCRIPTS / "run-job", host, *environment, "python", "-c", PRELUDE + code]
        return json.loads(images.with_root(images.NODE, *command))

    return start


def outcomes(job, *commands):
    return job(f"report(*([done.code, done.output] for done in (host.run(*command) for command in {commands})))")


def test_the_host_has_no_tools_and_says_so(job):
    missing = ["python3", "gcc", "gcc-99", "/usr/bin/gcc-12", "/opt/tt-flash/bin/tt-flash", "ttfleet"]
    found = outcomes(job, *([name, "--version"] for name in missing), ["make", "CC=gcc"], ["make", "CC=gcc-99"])
    assert found == [[127, f"{name}: command not found\n"] for name in (*missing, "make", "make")]


def test_commands_run_on_the_host_but_for_those_that_the_image_brings(job, suite):
    ours = {"gcc-12": " 12.", "gcc-13": " 13.", "gcc-14": " 14.", "make": "GNU", "tt-flash": "4.1.0", "tt-smi": "6.8.0"}
    release, bmc, *versions = outcomes(
        job, ["cat", "/etc/debian_version"], ["sudo", "-n", "ipmitool", "-V"], *([name, "--version"] for name in ours)
    )
    assert release[1].startswith(SUITES[suite][0])
    assert bmc[0] == 0
    assert "ipmitool version" in bmc[1]
    for (code, output), expected in zip(versions, ours.values(), strict=True):
        assert code == 0
        assert expected in output


@pytest.mark.parametrize(
    "shell", [["sh", "-c"], ["make", "--silent", "--file=/dev/null", "--eval"]], ids=["host", "image"]
)
def test_a_command_takes_the_place_of_the_prefix(job, shell):
    """So it keeps the device lock, and its death by a signal is seen as that."""
    script = "readlink /proc/self/fd/{lock}; kill -KILL {pid}"
    script = script.replace("{pid}", "$$") if shell[0] == "sh" else "all:;@" + script.replace("{pid}", "$$PPID")
    output, code = job(f"""
with host.device_lock(1) as lock:
    process = host.spawn([*{shell}, {script!r}.format(lock=lock)], subprocess.PIPE, keep=[lock])
    report(process.communicate()[0].decode(), process.returncode)
""")
    assert output.endswith("/var/lib/ttfleet/devices.lock\n")
    assert code == -9


def test_the_images_commands_see_devices_come_and_leave_no_mount(job):
    seen, before, after = job("""
before = pathlib.Path("/proc/self/mounts").read_text()
recipe = "all:;@touch /host/dev/returned; ls /dev"
report(host.check("make", "--file=/dev/null", "--eval", recipe).output, before, pathlib.Path("/proc/self/mounts").read_text())
""")
    assert "returned" in seen.split()
    assert before == after


@pytest.mark.parametrize(
    "key",
    ["path='/etc/keys/mok.key'", "secret=host.path('/etc/keys/mok.key').read_bytes()"],
    ids=["host-key", "secret"],
)
def test_a_signed_driver_is_built_with_the_images_compiler(host, job, suite, key):
    # Only the host can follow these links.
    for link, target in (("var/cache/tt-kmd", "/srv/cache"), ("etc/keys", "/srv/keys")):
        shutil.rmtree(host / target[1:], ignore_errors=True)
        (host / target[1:]).mkdir()
        (host / link).unlink(missing_ok=True)
        (host / link).symlink_to(target)
    pair = ("-keyout", host / "srv/keys/mok.key", "-out", host / "srv/keys/mok.crt")
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=Test key", *pair)
    files = {"Makefile": kbuild("tenstorrent", "2.8.0"), "tenstorrent.c": (SOURCES / "tenstorrent.c").read_text()}
    (host / "tmp/source.tar.gz").write_bytes(_mirror.archive(files))

    record, info = job(f"""
key = signing.Key(host.path("/etc/keys/mok.crt").read_bytes(), {key})
build = kmd_build.Build(kmd.Wanted("2.8.0"), host.path("/tmp/source.tar.gz"), key=key)
kmd_build.prepare(host, build, check_mode=False, warn=print)
module = kmd.cached_module(host.kernel, "2.8.0")
report(vars(kmd.build_record(host.kernel, "2.8.0").load(host)), host.check("modinfo", module).output)
""")
    fields = {name: value.strip() for name, _, value in (line.partition(":") for line in info.splitlines())}
    assert SUITES[suite][1] in record["compiler"]
    assert (fields["version"], fields["signer"]) == ("2.8.0", "Test key")
    assert fields["vermagic"].split()[0] == (host / "etc/running-kernel").read_text().strip()


def test_the_copied_tt_smi_runs_on_the_host(job):
    direct, linked, snapshot = job("""
tree = os.environ["TTFLEET_TT_SMI"]
shutil.copytree(tree, host.path(tree), symlinks=True)
host.check("ln", "-s", f"{tree}/bin/tt-smi", "/usr/local/bin/")
as_nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "tt-smi")
report(host.check(f"{tree}/bin/tt-smi", "--version").output, host.check(*as_nobody, "--version").output,
       host.run("/usr/local/bin/tt-smi", "-s", "--snapshot_no_tty").output)
""")
    assert direct == linked == "6.8.0\n"
    assert "No Tenstorrent driver detected" in snapshot
