"""The forms that the installed libraries do not write against the loopback Hub, and ways to look at them."""

import hashlib
import io
import json
import os
from pathlib import Path

import huggingface_hub
import numpy as np
import pyarrow as pa
import pytest

from checks import scan_caches
from checks.cache.removal import plan_removals
from schemas.dataset import LAST_FLOAT32_REVISION as OLD
from tests.hub.repos import ENERGIES, REPO, release

MIRROR = f"{REPO}-traj-energies"
MIRRORED = "data/train-00000-of-00001.parquet"
NEW, OLD_MIRROR = "b" * 40, "c" * 40
STALE, CURRENT = release(np.float32)[ENERGIES], release()[ENERGIES]
STALE_SHA = hashlib.sha256(STALE).hexdigest()
XET_HASH = "ab" * 32


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def arrow(table, new_writer=pa.ipc.new_stream):
    buffer = io.BytesIO()
    with new_writer(buffer, table.schema) as writer:
        writer.write_table(table)
    return buffer.getvalue()


def download(repo=REPO, name=ENERGIES, revision=OLD):
    return Path(huggingface_hub.hf_hub_download(repo, name, repo_type="dataset", revision=revision))


def share(cache):
    """Move the stale blobs into the shared store, as the client does after a Xet transfer."""
    store = pytest.importorskip(
        "huggingface_hub.utils._shared_blobs", reason="this client has no shared store"
    )
    for blob in sorted(cache.glob(f"*/blobs/{STALE_SHA}")):
        assert store.publish_blob_to_shared_store(
            blob_path=str(blob), xet_hash=XET_HASH, cache_dir=cache, expected_size=len(STALE)
        )
    return cache / "blobs" / XET_HASH[:2] / XET_HASH


def old_style_download(folder, url=f"hf://datasets/{REPO}@{OLD}/{ENERGIES}"):
    """As `datasets` 2.x kept one."""
    name = hashlib.sha256(url.encode()).hexdigest()
    put(folder / name, STALE)
    put(folder / f"{name}.json", json.dumps({"url": url, "etag": None}))
    return folder / name


def clone(folder, content=STALE):
    put(folder / ".git/config", f'[remote "origin"]\n\turl = https://hub.invalid/datasets/{REPO}\n')
    put(folder / ".git/HEAD", "ref: refs/heads/main\n")
    put(folder / ".git/packed-refs", f"# pack-refs\n{OLD} refs/heads/main\n")
    return put(folder / ENERGIES, content)


def state(folder):
    """Every file's bytes and every link's target."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    return {path: path.readlink() if path.is_symlink() else path.read_bytes() for path in paths}


def fix(paths=None):
    for removal in plan_removals(scan_caches(paths)):
        removal.carry_out()
