"""Download with huggingface_hub in a process of its own, since nothing but its end stops a Xet transfer."""

import json
import os
import sys
import tempfile
import time
from collections.abc import Mapping
from subprocess import PIPE, Popen

from huggingface_hub import get_token

from schemas.sources.hub_store import RemoteFile, RepoCache
from schemas.sources.waiting import MIN_PROGRESS_BYTES, Progress, timeout_seconds

PROGRAM = f"""
import json, sys
from huggingface_hub import constants, hf_hub_download
constants.DOWNLOAD_CHUNK_SIZE = {MIN_PROGRESS_BYTES}  # With its usual 10 MB, a slow line would look dead.
print(flush=True)
for name in sys.argv[2:]:
    hf_hub_download(filename=name, repo_type="dataset", **json.loads(sys.argv[1]))
"""


def transfer(
    store: RepoCache, commit: str, files: Mapping[str, RemoteFile], endpoint: str, may_use_xet: bool
) -> str:
    """One attempt, which lasts while the files grow. Returns what to blame if one is still missing."""
    half = str(
        int(timeout_seconds() / 2) or 1
    )  # So the client has time to resume a stalled transfer by itself.
    env = os.environ | {"HF_HUB_ETAG_TIMEOUT": half, "HF_HUB_DOWNLOAD_TIMEOUT": half}
    env |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1"} | ({} if may_use_xet else {"HF_HUB_DISABLE_XET": "1"})
    env |= {"HF_TOKEN": get_token() or "", "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    options = {"repo_id": store.repo, "revision": commit, "cache_dir": str(store.cache), "endpoint": endpoint}
    command = [sys.executable, "-P", "-c", PROGRAM, json.dumps(options), *files]
    earlier_drafts = store.drafts(*files.values())
    with tempfile.TemporaryFile() as log, Popen(command, stdout=PIPE, stderr=log, env=env) as client:
        try:
            next(client.stdout or iter(()), None)  # The time that Python takes to start is not the Hub's.
            with Progress(sum(entry.size for entry in files.values())) as progress:
                while client.poll() is None:
                    sizes = {name: store.arrived(commit, name, entry) for name, entry in files.items()}
                    whole = sum(size == files[name].size for name, size in sizes.items())
                    if stall := progress.stall(sum(sizes.values()), whole):
                        return f"{stall}; the Hub is silent, or another process is fetching the same file"
                    time.sleep(0.05)
        finally:
            own_drafts = store.drafts(*files.values()) - earlier_drafts
            client.kill()
            client.wait()
            for path in own_drafts:
                path.unlink(missing_ok=True)
        log.seek(0)
        last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2][:300]
        return last_line if client.returncode else "the Hub sent it from another commit"
