import signal

import pytest
from support import images, mpi
from support.kubelets import Cluster
from support.release import Release


@pytest.fixture(scope="session", autouse=True)
def built_images():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the fixtures still clean up
    images.build()
    images.unpack_containerd()
    mpi.install()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


@pytest.fixture(scope="module")
def release(cluster):
    """Installed, beside a workload on each node."""
    release = Release(cluster)
    release.start_workloads()
    release.stage_descriptor()
    release.install()
    release.workloads()
    return release


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when != "teardown" and (cluster := item.funcargs.get("cluster")):
        report.sections.append(("The cluster", Release(cluster).describe()))
    return report
