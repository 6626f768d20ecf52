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
    assert path.read_bytes() == CONTENT
    assert list(hub.cache.rglob("*.incomplete")) == []


def test_the_clients_own_setting_chooses_plain_http(xet, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
    fetch_cleanly(xet)
    assert xet.downloads == [(REPO, ENERGIES)]


def test_xet_is_used_by_default(xet, monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_XET")
    fetch_cleanly(xet)
    assert "xorb" in {request.route for request in xet.requests}
    assert xet.downloads == []


def test_a_file_is_streamed_over_xet(xet):
    report = checks.audit(REPO, card="none", only=["*.float64", "files.checksum"], stream=True, jobs=1)
    assert report.verdict == "pass"
    assert "xorb" in {request.route for request in xet.requests}
    assert not xet.cache.exists()


def test_the_remedy_for_a_damaged_blob_names_the_real_file(xet):
    def checksum():
        return checks.audit(REPO, card="none", only=["files.checksum"], jobs=1)["files.checksum"]

    real = pin(REPO).fetch([ENERGIES])[0].resolve()
    real.chmod(0o644)
    real.write_bytes(CONTENT[:999] + b"!" + CONTENT[1000:])
    named = Path(re.search(r"delete (\S+)", checksum().findings[0].message)[1])
    assert named == real
    assert not named.is_symlink()
    named.unlink()
    assert checksum().status == "passed"
