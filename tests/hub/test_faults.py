"""Each of these would hang, or be answered from the cache, if the client were left to itself."""

import json

import huggingface_hub
import numpy as np
import pytest

from schemas.errors import CannotRun
from schemas.sources import waiting
from schemas.sources.hub import repo as hub_repo
from schemas.sources.hub.location import locate_on_hub
from tests.hub.repos import ENERGIES, REPO, release

pytestmark = pytest.mark.usefixtures("impatient")

DOWNLOAD = ("head", "download", "range")
REFUSALS = [
    ({"status": 401}, "401 Unauthorized; check the name and your token"),
    ({"status": 503}, "503 Service Unavailable"),
    (
        {"status": 429, "headers": {"Retry-After": "999999"}},
        "429 Too Many Requests and asks to wait 999,999 s",
    ),
]
FAULTS = [
    *((routes, *refusal) for routes in (["revision"], ["paths-info"], DOWNLOAD) for refusal in REFUSALS),
    *(([route], {"transfer": "silence"}, "stalled") for route in ("revision", "paths-info", "head")),
    (["paths-info"], {"status": 429, "headers": {"RateLimit": '"api";r=0;t=290'}}, "asks to wait 290 s"),
    (["paths-info"], {"transfer": "trickle"}, "stalled"),
    (["download"], {"transfer": "trickle"}, "stalled"),
    (["revision"], {"status": 403, "headers": {"X-Error-Code": "GatedRepo"}}, "gated"),
    (["revision"], {"body": b"<html>Sign in</html>"}, "not what a Hub sends"),
    (["revision"], {"body": b'{"id": "o/n", "sha": "../up"}'}, "not what a Hub sends"),
    (["paths-info"], {"body": b'[{"type": "file"}]'}, "not what a Hub sends"),
    (["paths-info"], {"body": b"[]"}, "not what a Hub sends"),
    (["head"], {"headers": {"X-Repo-Commit": "e" * 40}}, "from another commit"),
]


def read_energies():
    return locate_on_hub(REPO).open(["traj_energies"]).files[0].path.read_bytes()


@pytest.fixture
def stale(hub):
    """The cache holds the revision that `main` was before."""
    hub.commit(REPO, release(np.float32))
    huggingface_hub.hf_hub_download(REPO, ENERGIES, repo_type="dataset")
    commit = hub.commit(REPO, release())
    huggingface_hub.hf_hub_download(REPO, "README.md", repo_type="dataset", revision=commit)
    hub.requests.clear()
    return hub


@pytest.mark.parametrize(("routes", "fault", "message"), FAULTS)
def test_a_fault_is_named_and_the_stale_copy_is_not_served(stale, monkeypatch, routes, fault, message):
    monkeypatch.setattr(hub_repo, "ATTEMPTS", 1)
    for route in routes:
        stale.fail(route, **fault)
    with pytest.raises(CannotRun, match=message):
        read_energies()
    assert list(stale.cache.rglob("*.incomplete")) == []


def test_masked_digests_mean_a_gated_dataset(hub):
    hub.commit(REPO, {ENERGIES: b"data"})
    lfs = {"oid": "*" * 64, "size": 4, "pointerSize": 130}
    entry = {"type": "file", "path": ENERGIES, "size": 4, "oid": "a" * 40, "lfs": lfs}
    hub.fail("paths-info", body=json.dumps([entry]).encode())
    with pytest.raises(CannotRun, match="the dataset is gated"):
        read_energies()


def test_a_wait_of_over_thirty_seconds_is_sat_out_up_to_five_minutes(stale, monkeypatch, capsys):
    monkeypatch.delenv("THREEDCS_TIMEOUT")
    slept = []
    monkeypatch.setattr(waiting.time, "sleep", slept.append)
    stale.fail("revision", status=429, headers={"Retry-After": "300"}, times=1)
    locate_on_hub(REPO)
    assert (300 in slept, "asks to wait 300 s" in capsys.readouterr().err) == (True, True)
    stale.fail("revision", status=429, headers={"Retry-After": "301"})
    with pytest.raises(CannotRun, match="asks to wait 301 s"):
        locate_on_hub(REPO)


def test_a_wait_that_a_download_is_asked_for_outlasts_the_time_out(stale):
    for route in ("download", "range"):
        stale.fail(route, status=429, headers={"Retry-After": "2"}, times=1)
    assert read_energies() == release()[ENERGIES]


def test_a_stalled_download_leaves_nothing_that_blocks_the_next_run(stale):
    stale.fail("download", transfer="stall")
    stale.fail("range", transfer="silence")
    with pytest.raises(CannotRun, match="stalled"):
        read_energies()
    assert list(stale.cache.rglob("*.incomplete")) == []
    stale.faults.clear()
    assert read_energies() == release()[ENERGIES]


def test_an_unreachable_hub_is_not_taken_for_offline_mode(stale):
    stale.close()
    with pytest.raises(CannotRun, match=r"connection to the Hub failed.*HF_HUB_OFFLINE=1"):
        read_energies()


def test_brief_faults_are_ridden_out(stale, monkeypatch):
    monkeypatch.setenv("THREEDCS_TIMEOUT", "5")
    for route in ("revision", "paths-info", "head"):
        stale.fail(route, status=503, times=1)
    stale.fail("download", transfer="cut", times=1)
    assert read_energies() == release()[ENERGIES]


def test_a_slow_download_is_not_a_stalled_one(hub):
    hub.commit("o/slow", {"x.npz": bytes(170_000)})
    hub.fail("download", transfer="slow")  # Twice the time-out in all.
    assert locate_on_hub("o/slow").pinned.fetch(["x.npz"])[0].read_bytes() == bytes(170_000)
    assert len(hub.downloads) == 1


def test_the_users_client_and_its_files_are_left_alone(stale):
    session = huggingface_hub.get_session()
    hooks = repr(getattr(session, "event_hooks", None) or session.hooks)
    read_energies()
    assert repr(getattr(session, "event_hooks", None) or session.hooks) == hooks
    assert list(stale.cache.glob("*/trees")) == []


@pytest.mark.parametrize("value", ["soon", "0", "inf", "nan"])
def test_the_time_out_must_be_a_number(hub, monkeypatch, value):
    monkeypatch.setenv("THREEDCS_TIMEOUT", value)
    with pytest.raises(CannotRun, match="THREEDCS_TIMEOUT must be a number of seconds"):
        locate_on_hub(REPO)
