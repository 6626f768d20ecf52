"""Caches built once by the real `datasets` and huggingface_hub, and copied for each test."""

import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from schemas.dataset import LAST_FLOAT32_REVISION as OLD
from tests.cache.layouts import MIRROR, NEW, OLD_MIRROR
from tests.hub.repos import REPO, mirror, release
from tests.loopback_hub import hub, running_hub  # noqa: F401

USER_SESSION = """
import sys, huggingface_hub
work, old = sys.argv[1:]
load = lambda *names, **options: datasets.load_dataset(*names, split="train", **options)

current = load("EscheWang/3dcs", "traj_energies")
current.save_to_disk(f"{work}/saved-current")
cast = current.with_format("numpy").map(lambda row: {"energies": row["energies"]})
cast.save_to_disk(f"{work}/saved-cast")

load("EscheWang/3dcs", "traj_frames", revision=old)
stale = load("EscheWang/3dcs", "traj_energies", revision=old)
stale.map(lambda row: {"lowest": min(row["energies"])}, remove_columns=["mol_type"])
stale.save_to_disk(f"{work}/data/hf/traj/energies")
datasets.DatasetDict(train=stale).save_to_disk(f"{work}/saved-dict")
load("EscheWang/3dcs-traj-energies")
huggingface_hub.snapshot_download(
    "EscheWang/3dcs", repo_type="dataset", revision=old, local_dir=f"{work}/dir"
)
"""


class Machine(NamedTuple):
    home: Path
    work: Path
    hub: Path
    datasets: Path


def publish(server):
    server.commit(REPO, release(np.float32), sha=OLD)
    server.commit(REPO, release(), sha=NEW)
    server.commit(MIRROR, mirror(release(np.float32), "traj_energies"), sha=OLD_MIRROR)


@pytest.fixture(scope="session")
def used_home(tmp_path_factory):
    with running_hub(tmp_path_factory.mktemp("used")) as server:
        publish(server)
        server.run_with_datasets(USER_SESSION, server.home / "work", OLD)
    return server.home


@pytest.fixture
def clean(hub, monkeypatch):  # noqa: F811
    """A machine with empty caches."""
    publish(hub)
    (hub.home / "work").mkdir()
    monkeypatch.chdir(hub.home / "work")
    monkeypatch.setenv("HOME", str(hub.home))
    return Machine(hub.home, hub.home / "work", hub.cache, hub.datasets_cache)


@pytest.fixture
def used(clean, used_home):
    """A machine on which USER_SESSION has run."""
    shutil.copytree(used_home, clean.home, symlinks=True, dirs_exist_ok=True)
    return clean
