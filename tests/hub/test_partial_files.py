"""Partial files in the cache: abandoned ones, those of other programs, and our own."""

import hashlib
import subprocess
import sys

import pytest
from huggingface_hub.utils import WeakFileLock

from schemas.sources import waiting
from schemas.sources.hub import repo as hub_repo
from schemas.sources.hub.repo import pin

REPO, NAME, CONTENT = "o/slow", "x.npz", bytes(range(250)) * 600
BLOB = hashlib.sha256(CONTENT).hexdigest()
SHARED_NAME, UNIQUE_NAME = f"{BLOB}.incomplete", f"{BLOB}.0123abcd.incomplete"
OTHER_PROGRAM = f"""
import sys
from huggingface_hub import constants, hf_hub_download
constants.DOWNLOAD_CHUNK_SIZE = 4096
print(flush=True)
sys.stdin.read()
hf_hub_download({REPO!r}, {NAME!r}, repo_type="dataset")
"""


@pytest.fixture
def pinned(hub, monkeypatch):
    """One attempt is all that a download gets."""
    monkeypatch.setattr(hub_repo, "ATTEMPTS", 1)
    hub.commit(REPO, {NAME: CONTENT})
    pinned = pin(REPO)
    (pinned.store.folder / "blobs").mkdir(parents=True)
    return pinned


def partial_files(pinned):
    return sorted(path.name for path in pinned.store.folder.glob("blobs/*.incomplete"))


def leave_behind(pinned, name):
    path = pinned.store.folder / "blobs" / name
    path.write_bytes(CONTENT[:135_000])
    return path


def fetch_until_ctrl_c(pinned, monkeypatch, is_time):
    def has_stalled(*_):
        if is_time():
            raise KeyboardInterrupt

    monkeypatch.setattr(waiting.Progress, "has_stalled", has_stalled)
    with pytest.raises(KeyboardInterrupt):
        pinned.fetch([NAME])


@pytest.mark.usefixtures("impatient")
def test_leftovers_neither_stall_a_slow_download_nor_shrink_its_size(hub, pinned, capsys):
    leave_behind(pinned, SHARED_NAME)
    leftover = leave_behind(pinned, UNIQUE_NAME)
    hub.fail("download", transfer="slow")  # It takes nearly twice the timeout.
    assert pinned.fetch([NAME])[0].read_bytes() == CONTENT
    assert "Fetching 150.0 kB in 1 file" in capsys.readouterr().err
    assert leftover.exists()


def test_a_file_that_another_commit_brought_needs_no_space(pinned):
    (pinned.store.folder / "blobs" / BLOB).write_bytes(CONTENT)
    assert pinned.store.bytes_to_fetch(pinned.commit, pinned.tree) == 0


def test_ctrl_c_deletes_our_partial_file_and_no_leftover(hub, pinned, monkeypatch):
    leave_behind(pinned, UNIQUE_NAME)
    hub.fail("download", transfer="trickle")
    fetch_until_ctrl_c(pinned, monkeypatch, lambda: len(partial_files(pinned)) == 2)
    assert partial_files(pinned) == [UNIQUE_NAME]


def test_ctrl_c_spares_a_download_that_another_program_began_after_ours(hub, pinned, monkeypatch):
    hub.fail("head", transfer="silence", times=1)  # This holds our client up, so the other one gets the lock.
    hub.fail("download", transfer="slow")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OTHER_PROGRAM], **pipes) as other:
        other.stdout.readline()

        def other_is_downloading():
            if hub.faults[0].times == 0:
                other.stdin.close()  # This lets it start.
            return partial_files(pinned)

        fetch_until_ctrl_c(pinned, monkeypatch, other_is_downloading)
    assert other.returncode == 0
    assert (pinned.root / NAME).read_bytes() == CONTENT


def test_a_shared_partial_file_belongs_to_whoever_holds_its_lock(pinned):
    """With huggingface_hub 0.36, a program that was waiting for us resumes the very file that we created."""
    leave_behind(pinned, SHARED_NAME)
    lock = pinned.store.cache / ".locks" / "datasets--o--slow" / f"{BLOB}.lock"
    lock.parent.mkdir(parents=True)
    with WeakFileLock(lock):
        pinned.store.delete_partial_file(SHARED_NAME)
    assert partial_files(pinned) == [SHARED_NAME]
    pinned.store.delete_partial_file(SHARED_NAME)
    assert partial_files(pinned) == []
