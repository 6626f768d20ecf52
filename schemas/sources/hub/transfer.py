"""Download with huggingface_hub in a child process, because only killing it stops a stalled Xet transfer."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from subprocess import PIPE, Popen

from huggingface_hub import get_token

from schemas.sources.hub.store import RemoteFile, RepoCache
from schemas.sources.waiting import MIN_PROGRESS_BYTES, Progress, stalled, timeout_seconds

POLL_SECONDS = 0.05
PROGRAM = f"""
import json, os, sys
from huggingface_hub import constants, hf_hub_download

def note_new_partial_file(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".incomplete") and not os.path.exists(arguments[0]):
        print(os.path.basename(arguments[0]), file=created, flush=True)

created = open(sys.argv[1], "w")
sys.addaudithook(note_new_partial_file)
constants.DOWNLOAD_CHUNK_SIZE = {MIN_PROGRESS_BYTES}  # With its usual 10 MB, a slow line would look dead.
print(flush=True)
for name in sys.argv[3:]:
    hf_hub_download(filename=name, repo_type="dataset", **json.loads(sys.argv[2]))
"""
"""The child process. It lists the partial files that it creates, so that we never delete anyone else's."""


def transfer(
    store: RepoCache, commit: str, files: Mapping[str, RemoteFile], endpoint: str, may_use_xet: bool
) -> str:
    """Make one attempt to download the files, and stop it if it stalls.

    The result is the cause to report if a file is still missing afterwards.
    """
    options = {"repo_id": store.repo, "revision": commit, "cache_dir": str(store.cache), "endpoint": endpoint}
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as log:
        created = Path(scratch, "created")
        created.touch()
        command = [sys.executable, "-P", "-c", PROGRAM, str(created), json.dumps(options), *files]
        with Popen(command, stdout=PIPE, stderr=log, env=_environment(may_use_xet)) as client:
            try:
                has_stalled = _wait_for(client, store, commit, files)
            finally:
                client.kill()
                client.wait()
                for name in created.read_text().split():
                    store.delete_partial_file(name)
        if has_stalled:
            return f"{stalled()}; the Hub is silent, or another process is fetching the same file"
        log.seek(0)
        last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2][:300]
        return last_line if client.returncode else "the Hub sent it from another commit"


def _environment(may_use_xet: bool) -> dict[str, str]:
    # The client gets half of our timeout, which leaves it time to resume a stalled transfer by itself.
    client_timeout = str(max(int(timeout_seconds() / 2), 1))
    environment = os.environ | {
        "HF_HUB_ETAG_TIMEOUT": client_timeout,
        "HF_HUB_DOWNLOAD_TIMEOUT": client_timeout,
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "HF_TOKEN": get_token() or "",
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }
    if not may_use_xet:
        environment["HF_HUB_DISABLE_XET"] = "1"
    return environment


def _wait_for(client: Popen[bytes], store: RepoCache, commit: str, files: Mapping[str, RemoteFile]) -> bool:
    """Wait until the client exits or the download stalls, and say whether it stalled.

    A partial file counts as progress only once its size has changed, so an abandoned one is ignored. The
    file of another process counts too, because the client waits for that process to finish.
    """
    sizes_at_start = store.partial_file_sizes(files.values())
    largest_sizes: dict[Path, int] = {}
    next(client.stdout or iter(()), None)  # The timeout starts once the child has imported the client.
    with Progress(store.bytes_to_fetch(commit, files)) as progress:
        while client.poll() is None:
            for path, size in store.partial_file_sizes(files.values()).items():
                if size != sizes_at_start.get(path):
                    largest_sizes[path] = max(size, largest_sizes.get(path, 0))
            finished = sum(store.has_content(commit, name, entry) for name, entry in files.items())
            if progress.has_stalled(sum(largest_sizes.values()), finished):
                return True
            time.sleep(POLL_SECONDS)
    return False
