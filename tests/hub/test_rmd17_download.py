import hashlib
import json

import pytest

import checks
from checks.rules.traj_energies.rmd17 import ENERGIES
from checks.rules.traj_frames import COORDINATES
from schemas.sources.rmd17 import download as rmd17_download
from schemas.sources.rmd17.download import OfficialFile, download_rmd17
from tests.loopback_hub import ctrl_c_at_a_stall, use_socks_proxy
from tests.shared_data import shared
from threedcs_common.errors import CannotRun

HOSTS = ("files", "api")
CONTENTS = {"rmd17_aspirin.npz": b"a" * 3000, "rmd17_benzene.npz": b"b" * 2000}


@pytest.fixture
def figshare(hub, monkeypatch, slept):
    hub.static |= {f"{host}/{name}": data for host in HOSTS for name, data in CONTENTS.items()}
    files = {
        name: OfficialFile(
            tuple(f"{hub.url}/static/{host}/{name}" for host in HOSTS),
            hashlib.md5(content).hexdigest(),
            len(content),
        )
        for name, content in CONTENTS.items()
    }
    monkeypatch.setattr(rmd17_download, "OFFICIAL_FILES", files)
    return hub


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_addresses_and_checksums_are_the_official_ones():
    official = json.loads(shared("real/rmd17/official_files.json").read_text())["version_4_files"]
    assert {name: (file.urls[0], file.md5) for name, file in rmd17_download.OFFICIAL_FILES.items()} == {
        name: (file["url"], file["md5"]) for name, file in official.items()
    }


def test_sound_files_are_reused_and_a_damaged_one_is_replaced(figshare, capsys):
    folder = download_rmd17()
    assert folder == figshare.home / "3dcs-check" / "rmd17"
    assert contents(folder) == CONTENTS
    assert capsys.readouterr().err.startswith("Fetching about 5.0 kB")
    assert download_rmd17() == folder
    assert len(figshare.requests) == 2
    assert capsys.readouterr().err == ""

    (folder / "rmd17_benzene.npz").write_bytes(b"c" * 2000)
    assert contents(download_rmd17()) == CONTENTS
    assert [request.path for request in figshare.requests[2:]] == ["files/rmd17_benzene.npz"]


def test_a_cut_transfer_is_tried_again(figshare):
    figshare.fail("static", path="files/rmd17_benzene", transfer="cut", times=2)
    assert contents(download_rmd17()) == CONTENTS
    assert [request.path for request in figshare.requests[1:]] == ["files/rmd17_benzene.npz"] * 3


def test_the_second_address_stands_in_for_the_first(figshare):
    figshare.fail("static", path="files/", status=202)
    assert contents(download_rmd17()) == CONTENTS


def test_a_failure_costs_the_rmd17_checks_alone(figshare, sample):
    figshare.fail("static", status=503)
    report = checks.audit(sample.folder, card=sample.card, rmd17="download", only=["traj_*"], jobs=1)
    not_run = [result for result in report.checks if result.status == "not_run"]
    assert [result.id for result in not_run] == [COORDINATES.id, ENERGIES.id]
    assert report.exit_code == 2
    assert "503 Server Error" in not_run[0].reason


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"transfer": "flip"}, "MD5 .* does not match"),
        ({"transfer": "cut"}, "Connection broken"),
        ({"status": 429, "headers": {"Retry-After": "999999"}}, "429"),
    ],
)
def test_a_bad_transfer_leaves_only_the_sound_files(figshare, fault, message):
    folder = download_rmd17()
    (folder / "rmd17_benzene.npz").write_bytes(b"damaged")
    figshare.fail("static", **fault)
    with pytest.raises(CannotRun, match=f"cannot fetch rmd17_benzene.npz .*{message}.*--rmd17"):
        download_rmd17()
    assert list(contents(folder)) == ["rmd17_aspirin.npz"]


def test_a_server_that_stops_sending_is_given_up(figshare, monkeypatch):
    monkeypatch.setenv("THREEDCS_TIMEOUT", "0.05")
    figshare.fail("static", transfer="stall")
    with pytest.raises(CannotRun, match=r"stalled for 0\.05 s"):
        download_rmd17()


def test_ctrl_c_leaves_no_partial_file(figshare):
    figshare.fail("static", path="benzene", transfer="stall")
    with pytest.raises(KeyboardInterrupt), ctrl_c_at_a_stall(figshare):
        download_rmd17()
    assert list(contents(rmd17_download.rmd17_folder())) == ["rmd17_aspirin.npz"]


def test_a_socks_proxy_without_its_library_is_named(figshare, monkeypatch):
    use_socks_proxy(figshare, monkeypatch)
    with pytest.raises(CannotRun, match="SOCKS proxy, which needs `pip install"):
        download_rmd17()


def test_a_cache_that_cannot_be_written_is_named(figshare):
    (figshare.home / "3dcs-check").write_text("in the way")
    with pytest.raises(CannotRun, match="3dcs-check/rmd17: Not a directory"):
        download_rmd17()


def test_an_answer_without_the_file_is_named(figshare):
    figshare.fail("static", status=202)
    with pytest.raises(CannotRun, match="answers 202 Accepted, without the file"):
        download_rmd17()


def test_a_reference_that_could_not_be_fetched_is_not_called_bad(figshare, sample):
    figshare.fail("static", status=404)
    result = checks.audit(sample.folder, rmd17="download", only=[ENERGIES.id], jobs=1)[ENERGIES.id]
    assert result.status == "not_run"
    assert result.reason.startswith("cannot fetch")
    assert "bad" not in result.reason
