"""Each of these would hang, or be answered from the cache, if the client were left to itself."""

import signal
import threading
import time

import huggingface_hub
import numpy as np
import pytest

from schemas.errors import CannotRun
from schemas.sources import hub_calls
from schemas.sources.hub import locate_on_hub
from tests.hub.repos import ENERGIES, REPO, release

pytestmark = pytest.mark.usefixtures("impatient")

ROUTES = ("revision", "tree", "head", "download")
REFUSALS = [
    ({"status": 401}, "401 Unauthorized; check the name and your token"),
    ({"status": 503}, "503 Service Unavailable"),
    (
        {"status": 429, "headers": {"Retry-After": "999999"}},
        "429 Too Many Requests and asks to wait 999,999 s",
    ),
]
FAULTS = [
    *((route, fault, message) for route in ROUTES for fault, message in REFUSALS),
    *((route, {"transfer": "silence"}, "stalled") for route in ("revision", "tree", "head")),
    ("tree", {"status": 429, "headers": {"RateLimit": '"api";r=0;t=290'}}, "asks to wait 290 s"),
    ("tree", {"status": 500, "after": 1}, "500 Internal Server Error"),
    ("download", {"transfer": "trickle"}, "stalled"),
    ("revision", {"status": 403, "headers": {"X-Error-Code": "GatedRepo"}}, "gated"),
    ("revision", {"body": b"<html>Sign in</html>"}, "not what a Hub sends"),
    ("revision", {"body": b'{"id": "o/n", "sha": "../up"}'}, "not what a Hub sends"),
    ("tree", {"body": b'[{"type": "file"}]'}, "not what a Hub sends"),
    ("head", {"headers": {"X-Repo-Commit": "e" * 40}}, "of another commit"),
]


def read_energies():
    return locate_on_hub(REPO).open(["traj_energies"]).files[0].path.read_bytes()


@pytest.fixture
def stale(hub):
    """The cache holds the revision that `main` was before."""
    hub.page_size = 3
    hub.commit(REPO, release(np.float32))
    read_energies()
    hub.commit(REPO, release())
    hub.requests.clear()
    return hub


@pytest.mark.parametrize(("route", "fault", "message"), FAULTS)
def test_a_fault_is_named_and_the_stale_copy_is_not_served(stale, route, fault, message):
    stale.fail(route, path=ENERGIES if route in ("head", "download") else "", **fault)
    with pytest.raises(CannotRun, match=message):
        read_energies()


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
    for route in ("revision", "tree", "head"):
        stale.fail(route, status=503, times=1)
    stale.fail("download", transfer="cut", times=1)
    assert read_energies() == release()[ENERGIES]


def test_a_slow_download_is_not_a_stalled_one(hub, monkeypatch):
    monkeypatch.setattr(hub_calls, "MIN_PROGRESS_BYTES", 1)
    hub.commit("o/slow", {"x.npz": bytes(40)})
    hub.fail("download", transfer="trickle")  # Twice the time-out in all.
    assert locate_on_hub("o/slow").pinned.fetch(["x.npz"])[0].read_bytes() == bytes(40)


def test_a_transfer_outside_the_session_lives_by_its_progress_bar():
    def like_xet():
        with hub_calls.WatchedProgress(disable=True) as bar:
            for _ in range(15):
                time.sleep(0.1)
                bar.update(hub_calls.MIN_PROGRESS_BYTES)
        return "done"

    assert hub_calls.bounded("fetch", like_xet) == "done"


def test_ctrl_c_leaves_no_partial_file(stale, monkeypatch):
    def press_ctrl_c(watch, size):
        if list(stale.cache.rglob("*.incomplete")) and not pressed:
            pressed.append(True)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    pressed = []
    monkeypatch.setattr(hub_calls._Watch, "advance", press_ctrl_c)
    stale.fail("download", transfer="trickle")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    try:
        with pytest.raises(KeyboardInterrupt):
            read_energies()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert list(stale.cache.rglob("*.incomplete")) == []


def test_a_listing_that_never_ends_is_given_up(stale, monkeypatch):
    monkeypatch.setattr(hub_calls, "MAX_REQUESTS", 5)
    stale.fail("tree", headers={"Link": f'<{stale.url}/api/datasets/{REPO}/tree/main>; rel="next"'})
    with pytest.raises(CannotRun, match="not finished after 5 requests"):
        read_energies()


def test_the_users_own_calls_to_the_client_are_left_alone(stale):
    stale.fail("revision", status=503)
    with pytest.raises(huggingface_hub.errors.HfHubHTTPError):
        huggingface_hub.HfApi().dataset_info(REPO)


@pytest.mark.parametrize("value", ["soon", "0", "inf", "nan"])
def test_the_time_out_must_be_a_number(hub, monkeypatch, value):
    monkeypatch.setenv("THREEDCS_TIMEOUT", value)
    with pytest.raises(CannotRun, match="THREEDCS_TIMEOUT must be a number of seconds"):
        locate_on_hub(REPO)
