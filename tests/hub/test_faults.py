"""Left to itself, the client would hang on many of these, or answer from its cache."""

import json
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
from huggingface_hub import constants

import checks
from schemas.sources.hub.location import locate_on_hub
from schemas.sources.hub.repo import pin
from tests.hub.repos import ENERGIES, REPO, release
from tests.loopback_hub import ctrl_c_at_a_stall, use_socks_proxy
from threedcs_common.errors import CannotRun

pytestmark = pytest.mark.usefixtures("slept")

IS_OLD_CLIENT = huggingface_hub.__version__ < "1"
REFUSALS = [
    ({"status": 401}, "401 Unauthorized; check the name and your token"),
    ({"status": 503}, "503 Service Unavailable"),
    ({"status": 429}, "429 Too Many Requests; the limit is higher after `hf auth login`"),
    (
        {"status": 402, "headers": {"X-Error-Message": "Quota used up"}},
        r"402 Payment Required \(Quota used up",
    ),
]
FAULTS = [
    *((route, *refusal) for route in ("revision", "head", "download") for refusal in REFUSALS),
    *(
        (route, {"status": 429, "headers": {"Retry-After": "9999"}}, "wait 9,999 s")
        for route in ("revision", "head")
    ),
    ("paths-info", {"status": 429, "headers": {"RateLimit": '"api";r=0;t=900'}}, "asks to wait 900 s"),
    ("revision", {"status": 403, "headers": {"X-Error-Code": "GatedRepo"}}, "gated"),
    ("revision", {"body": b"<html>Sign in</html>"}, "not what a Hub sends"),
    ("revision", {"body": b'{"id": "o/n", "sha": "../up"}'}, "not what a Hub sends"),
    ("paths-info", {"body": b"[]"}, "not what a Hub sends"),
    ("head", {"headers": {"X-Repo-Commit": "e" * 40}}, "from another commit"),
    ("head", {"status": 403, "after": 1}, "403 Forbidden"),
    ("download", {"transfer": "cut"}, r"connection to 127.0.0.1:\d+ failed"),
    ("download", {"transfer": "flip"}, "the bytes that arrived hash to"),
    ("download", {"body": b"too short"}, "not what a Hub sends"),
]


def host(url):
    return url.removeprefix("http://")


def read_energies():
    return locate_on_hub(REPO).open(["traj_energies"]).files[0].path.read_bytes()


@pytest.fixture
def stale(hub):
    """The cache holds the revision that `main` was before."""
    hub.commit(REPO, release(np.float32))
    huggingface_hub.hf_hub_download(REPO, ENERGIES, repo_type="dataset")
    commit = hub.commit(REPO, release())
    huggingface_hub.hf_hub_download(REPO, "README.md", repo_type="dataset", revision=commit)
    return hub


@pytest.mark.parametrize(("route", "fault", "message"), FAULTS)
def test_a_lasting_fault_is_named_and_the_stale_copy_is_not_served(stale, slept, route, fault, message):
    stale.fail(route, **fault)
    with pytest.raises(CannotRun, match=message):
        read_energies()
    assert max(slept, default=0) <= 300


@pytest.mark.parametrize(
    ("route", "transfer"), [("revision", "silence"), ("paths-info", "trickle"), ("head", "silence")]
)
def test_a_question_that_is_not_answered_in_time_is_given_up(stale, monkeypatch, route, transfer):
    monkeypatch.setenv("THREEDCS_TIMEOUT", "0.2")
    stale.fail(route, transfer=transfer)
    with pytest.raises(CannotRun, match=r"stalled for 0\.2 s"):
        read_energies()


@pytest.mark.parametrize("transfer", ["silence", "stall"])
def test_the_clients_own_time_out_ends_a_download_that_stops(stale, monkeypatch, transfer):
    stale.fail("download", transfer=transfer)
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.03)
        with pytest.raises(CannotRun, match="HF_HUB_DOWNLOAD_TIMEOUT sets how long"):
            pin(REPO).fetch([ENERGIES])
    stale.faults.clear()
    assert read_energies() == release()[ENERGIES]


def test_ctrl_c_ends_a_download_and_the_next_run_gets_the_whole_file(stale, command):
    stale.fail("download", transfer="stall", times=1)
    with ctrl_c_at_a_stall(stale):
        code, output, errors = command("audit", REPO, "--config", "traj_energies")
    assert code == 130
    assert not output
    assert errors.endswith("interrupted\n")
    assert IS_OLD_CLIENT or not list(stale.cache.rglob("*.incomplete"))  # The old one resumes its file.
    stale.resume()
    assert read_energies() == release()[ENERGIES]


def test_brief_faults_are_ridden_out(stale):
    for route in ("revision", "paths-info", "head", "download"):
        stale.fail(route, status=503, times=1)
    stale.fail("download", transfer="cut", times=1)
    assert read_energies() == release()[ENERGIES]
    assert [fault.times for fault in stale.faults] == [0] * 5


@pytest.mark.parametrize("route", ["revision", "download"])
def test_a_wait_is_sat_out_up_to_five_minutes(stale, slept, route):
    stale.fail(route, status=429, headers={"Retry-After": "300"}, times=1)
    assert read_energies() == release()[ENERGIES]
    assert max(slept) >= 300


def test_masked_digests_mean_a_gated_dataset(hub):
    hub.commit(REPO, {ENERGIES: b"data"})
    lfs = {"oid": "*" * 64, "size": 4, "pointerSize": 130}
    entry = {"type": "file", "path": ENERGIES, "size": 4, "oid": "a" * 40, "lfs": lfs}
    hub.fail("paths-info", body=json.dumps([entry]).encode())
    with pytest.raises(CannotRun, match="the dataset is gated"):
        read_energies()


def test_an_unreachable_hub_is_not_taken_for_offline_mode(stale):
    stale.close()
    with pytest.raises(CannotRun, match=f"connection to {host(stale.url)} failed.*HF_HUB_OFFLINE=1"):
        read_energies()


def test_a_download_host_that_cannot_be_reached_is_named(stale):
    stale.close_download_host()
    with pytest.raises(CannotRun, match=f"connection to {host(stale.download_url)} failed"):
        read_energies()


@pytest.mark.parametrize("route", ["download", "range"])
def test_a_403_of_the_download_host_is_tried_again_at_a_fresh_address(stale, route):
    stale.fail(route, status=403, times=1)
    assert checks.audit(REPO, card="none", only=["traj_energies.float64"]).exit_code == 0
    refused, answered = [one for one in stale.requests if one.route == route and one.path == ENERGIES][-2:]
    assert refused.query != answered.query


def test_a_lasting_403_of_the_download_host_does_not_blame_the_token(stale):
    stale.fail("download", status=403)
    with pytest.raises(CannotRun, match=f"{host(stale.download_url)} answers 403 Forbidden$"):
        read_energies()


def test_a_socks_proxy_without_its_library_is_named(hub, monkeypatch):
    use_socks_proxy(hub, monkeypatch)
    with pytest.raises(CannotRun, match="SOCKS proxy, which needs `pip install"):
        locate_on_hub(REPO)


def test_a_cache_that_cannot_be_written_is_named(hub):
    hub.commit(REPO, release())
    hub.cache.parent.mkdir(exist_ok=True)
    hub.cache.write_text("in the way")
    with pytest.raises(CannotRun, match=f"{hub.cache}.*: Not a directory"):
        read_energies()


def test_the_users_client_is_untouched_even_during_a_download(stale):
    def settings():
        return dict(vars(constants)), repr(getattr(huggingface_hub.get_session(), "event_hooks", None))

    before, during = settings(), []
    stale.extensions.append(SimpleNamespace(answer=lambda *_: during.append(settings())))
    read_energies()
    assert stale.downloads[-1] == (REPO, ENERGIES)
    assert during == [before] * len(during)


@pytest.mark.parametrize("value", ["soon", "0", "nan"])
def test_the_time_out_must_be_a_number(hub, monkeypatch, value):
    monkeypatch.setenv("THREEDCS_TIMEOUT", value)
    with pytest.raises(CannotRun, match="THREEDCS_TIMEOUT must be a number of seconds"):
        locate_on_hub(REPO)
