"""The real hf_xet, against a loopback Xet server."""

import re
from pathlib import Path

import pytest

import checks
from schemas.sources.hub.repo import pin
from tests.hub.repos import ENERGIES, REPO, energies, parquet
from tests.loopback_xet import serve_xet

CONTENT = parquet(energies(frames=5000))


@pytest.fixture
def xet(hub, monkeypatch):
    serve_xet(hub, monkeypatch)
    hub.commit(REPO, {ENERGIES: CONTENT})
    return hub


def fetch_cleanly(hub):
    (path,) = pin(REPO).fetch([ENERGIES])
    assert (path.read_bytes(), list(hub.cache.rglob("*.incomplete"))) == (CONTENT, [])


def test_a_sound_transfer_goes_through_xet(xet):
    fetch_cleanly(xet)
    assert ("xorb" in {request.route for request in xet.requests}, xet.downloads) == (True, [])


def test_a_transfer_that_is_cut_once_recovers_within_xet(xet):
    xet.fail("xorb", transfer="cut", times=1)
    fetch_cleanly(xet)
    assert xet.downloads == []


@pytest.mark.parametrize(
    ("route", "fault"),
    [
        ("reconstructions", {"status": 503}),
        ("reconstructions", {"status": 403}),
        ("xorb", {"transfer": "stall"}),
    ],
)
def test_a_transfer_that_xet_cannot_finish_falls_back_to_http(xet, monkeypatch, capsys, route, fault):
    monkeypatch.setenv("THREEDCS_TIMEOUT", "2")
    xet.fail(route, **fault)
    fetch_cleanly(xet)
    assert (xet.downloads, "over plain HTTP" in capsys.readouterr().err) == ([(REPO, ENERGIES)], True)


def test_the_remedy_for_a_damaged_blob_names_the_real_file(xet):
    def checksum():
        return checks.audit(REPO, card="none", only=["files.checksum"], jobs=1)["files.checksum"]

    real = pin(REPO).fetch([ENERGIES])[0].resolve()
    real.chmod(0o644)
    real.write_bytes(CONTENT[:999] + b"!" + CONTENT[1000:])
    named = Path(re.search(r"delete (\S+)", checksum().findings[0].message)[1])
    assert (named, named.is_symlink()) == (real, False)
    named.unlink()
    assert checksum().status == "passed"
