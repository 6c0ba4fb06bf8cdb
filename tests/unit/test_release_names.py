"""Whatever a host may run can be written in a policy, and is looked for under the vendor's name."""

from itertools import pairwise

import pytest
from ansible_collections.ttfleet.tenstorrent.apps.lab import _mirror
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils import _versions
from ansible_collections.ttfleet.tenstorrent.plugins.module_utils._errors import InputError
from ansible_collections.ttfleet.tenstorrent.plugins.plugin_utils._downloads import artifacts
from support.builders import policy

TAGS, ASSETS = "tt-kmd/archive/refs/tags", "tt-system-firmware/releases/download"
RELEASES = [
    ("driver", "1.33", "1.33", f"{TAGS}/ttkmd-1.33.tar.gz"),
    ("driver", "1.27.1", "1.27.1", f"{TAGS}/ttkmd-1.27.1.tar.gz"),
    ("driver", "2.10.0-rc2", "2.10.0-rc2", f"{TAGS}/ttkmd-2.10.0-rc2.tar.gz"),
    ("driver", "2.9.99-testing", "2.9.99-testing", f"{TAGS}/ttkmd-2.9.99-testing.tar.gz"),
    ("firmware", "80.17.0.0", "80.17.0.0", "tt-firmware/raw/v80.17.0.0/fw_pack-80.17.0.0.fwbundle"),
    ("firmware", "80.18.1", "80.18.1.0", "tt-firmware/raw/v80.18.1.0/fw_pack-80.18.1.0.fwbundle"),
    ("firmware", "18.2.0", "18.2.0.0", "tt-firmware/raw/v18.2.0/fw_pack-18.2.0.0.fwbundle"),
    ("firmware", "19.6.0-rc1", "19.6.0.1", f"{ASSETS}/v19.6.0-rc1/fw_pack-19.6.0-rc1.fwbundle"),
    ("firmware", "19.6.0.1", "19.6.0.1", f"{ASSETS}/v19.6.0-rc1/fw_pack-19.6.0-rc1.fwbundle"),
    ("firmware", "19.8.0.0", "19.8.0.0", f"{ASSETS}/v19.8.0/fw_pack-19.8.0.fwbundle"),
]


@pytest.mark.parametrize(("kind", "version", "reported", "path"), RELEASES)
def test_a_release_can_be_named(monkeypatch, kind, version, reported, path):
    monkeypatch.delenv("TTFLEET_MIRROR", raising=False)
    one = policy(kind, version=version)
    assert (one.defect, one.target) == (None, reported)
    assert artifacts.location_of(one) == f"https://github.com/tenstorrent/{path}"
    assert getattr(_versions, f"{kind}_release")(f"v{version}") == version


@pytest.mark.parametrize("kind", ["driver", "firmware"])
@pytest.mark.parametrize("version", ["2.8", "latest", "2.8.0-", "2.8.0-rc1/..", "2.8.0.0.0"])
def test_what_is_no_release_is_refused_by_policies_and_modules_alike(kind, version):
    assert "spec.version" in policy(kind, version=version).defect.message
    with pytest.raises(InputError, match="such as"):
        getattr(_versions, f"{kind}_release")(version)


@pytest.mark.parametrize("name", ["fw_pack-18.2.0.0.fwbundle", "fw_pack-18.2.0.fwbundle"])
def test_a_mirror_may_hold_a_bundle_under_the_vendors_name_or_the_policys(monkeypatch, tmp_path, name):
    (tmp_path / name).write_bytes(_mirror.firmware_bundle("18.2.0"))
    monkeypatch.setenv("TTFLEET_MIRROR", str(tmp_path))
    assert artifacts.fetch_for(policy("firmware", version="18.2.0"), tmp_path / "downloads") == tmp_path / name


def test_a_drivers_candidates_come_before_its_release():
    ascending = ["1.34", "2.9.99-testing", "2.10.0-rc1", "2.10.0-rc2", "2.10.0"]
    for old, new in pairwise(ascending):
        assert _versions.is_downgrade(new, old, firmware=False)
        assert not _versions.is_downgrade(old, new, firmware=False)
