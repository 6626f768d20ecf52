import hashlib
import json

import pytest

import checks
from checks.kinds.traj_energies.rmd17 import ENERGIES
from checks.kinds.traj_frames.rmd17 import COORDINATES
from schemas.errors import CannotRun
from schemas.sources.rmd17 import download as rmd17_download
from schemas.sources.rmd17.download import OfficialFile, download_rmd17
from tests.shared_data import shared

HOSTS = ("files", "api")
CONTENTS = {"rmd17_aspirin.npz": b"a" * 3000, "rmd17_benzene.npz": b"b" * 2000}


@pytest.fixture
def figshare(hub, monkeypatch):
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
    monkeypatch.setenv("THREEDCS_TIMEOUT", "0.4")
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
    assert (folder, contents(folder)) == (figshare.home / "3dcs-check" / "rmd17", CONTENTS)
    assert capsys.readouterr().err.startswith("Fetching about 5.0 kB")
    assert (download_rmd17(), len(figshare.requests), capsys.readouterr().err) == (folder, 2, "")

    (folder / "rmd17_benzene.npz").write_bytes(b"c" * 2000)
    assert contents(download_rmd17()) == CONTENTS
    assert [request.path for request in figshare.requests[2:]] == ["files/rmd17_benzene.npz"]


@pytest.mark.parametrize("transfer", ["cut", "stall"])
def test_a_broken_transfer_is_resumed(figshare, transfer):
    figshare.fail("static", path="files/rmd17_benzene", transfer=transfer, times=1)
    figshare.fail("static", path="files/rmd17_benzene", body=b"b" * 1000)  # Only the second half.
    assert (contents(download_rmd17()), len(figshare.requests)) == (CONTENTS, 3)


@pytest.mark.parametrize("fault", [{"status": 202}, {"status": 503}, {"transfer": "flip"}])
def test_the_second_address_stands_in_for_the_first(figshare, fault):
    figshare.fail("static", path="files/", **fault)
    assert contents(download_rmd17()) == CONTENTS


def test_a_failure_costs_the_rmd17_checks_alone(figshare, sample):
    figshare.fail("static", status=503)
    report = checks.audit(sample.folder, card=sample.card, rmd17="download", jobs=1)
    not_run = [result for result in report.checks if result.status == "not_run"]
    assert [result.id for result in not_run] == [COORDINATES.id, ENERGIES.id]
    assert (report.exit_code, "answers 503" in not_run[0].reason) == (2, True)


def test_a_redirect_is_followed(figshare):
    figshare.static["moved"] = figshare.static.pop("files/rmd17_benzene.npz")
    figshare.fail("static", path="benzene", status=302, headers={"Location": "/static/moved"})
    assert contents(download_rmd17()) == CONTENTS


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"transfer": "flip"}, "its MD5 is .*, not the official"),
        ({"transfer": "cut"}, "without sending complete message body"),
        ({"transfer": "silence"}, "it stalled"),
        ({"transfer": "trickle"}, "it stalled"),
        ({"status": 202}, "answers 202"),
        ({"status": 503}, "answers 503"),
        ({"body": b"<html>", "headers": {"Content-Type": "text/html"}}, "an HTML page"),
        ({"body": b"b" * 9000}, "larger than any rMD17 file"),
    ],
)
def test_a_bad_transfer_leaves_only_the_sound_files(figshare, monkeypatch, fault, message):
    monkeypatch.setattr(rmd17_download, "MAX_NPZ_BYTES", 8000)
    figshare.fail("static", path="benzene", **fault)
    with pytest.raises(CannotRun, match=f"cannot fetch rmd17_benzene.npz .*{message}.*--rmd17"):
        download_rmd17()
    assert list(contents(figshare.home / "3dcs-check" / "rmd17")) == ["rmd17_aspirin.npz"]


def test_a_cache_that_cannot_be_written_is_named(figshare):
    (figshare.home / "3dcs-check").write_text("in the way")
    with pytest.raises(CannotRun, match=r"cannot write .*3dcs-check"):
        download_rmd17()
