"""Write the advice that tells the user how to replace a float32 or unreadable copy."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from checks.cache.forms import Origin
from checks.cache.report import Cause, Form
from schemas.dataset import PUBLISHED_REPO

LOAD = f'load_dataset("{PUBLISHED_REPO}", "traj_energies", split="train")'
OWN_CAST = (
    "your own code cast these values, so downloading again will not cure it: stop casting "
    '(with_format("numpy") and "torch" do, unless given a float64 dtype)'
)
MAYBE_CAST = (
    'if the new copy is float32 too, look for a cast, such as with_format("numpy") or a float32 feature in '
    "the README"
)
FOR_UNOPENED = (
    "it was not opened, as the scan loads no pickle, database or other such format, but it may hold "
    "energies; if so, save them with numpy.save and scan that file"
)


def command(*words: str | Path) -> str:
    return f"`{shlex.join(map(str, words))}`"


def for_float32(path: Path, place: Origin, cause: Cause, obstacle: str | None, named: Sequence[Path]) -> str:
    """Return the advice for a float32 copy.

    `obstacle` is the reason why `--fix` would leave it, if any. `named` are the paths that the user gave.
    """
    if obstacle is None:
        removal = f"run {command('3dcs-check', 'cache', *named, '--fix')}"
        if cause == "own-cast":
            return f"{OWN_CAST}, then {removal}"
        steps = f"{removal}, then load the dataset again while online, at its current revision"
    else:
        steps = _by_hand(path, place) or f"--fix leaves it, as {obstacle}; {_delete(place)}"
    if cause == "own-cast":
        return f"{OWN_CAST}; then {steps}"
    return f"{steps}; {MAYBE_CAST}" if cause == "unknown" else steps


def for_unreadable(path: Path, place: Origin) -> str:
    if place.form == Form.PARTIAL_DOWNLOAD:
        return f"nothing loads it; unless a download is under way, free its space with {command('rm', path)}"
    return _by_hand(path, place) or _delete(place)


def _by_hand(path: Path, place: Origin) -> str | None:
    """Return the steps that replace a copy outside a cache, or None for one inside a cache."""
    git = ("git", "-C", place.home)
    match place.form:
        case Form.SAVED_DATASET:
            is_dict = place.home != path.parent
            load = LOAD.replace(', split="train"', "") if is_dict else LOAD
            return f"move {place.home} aside and, while online, run {load}.save_to_disk({str(place.home)!r})"
        case Form.LOCAL_DIR:
            repo = f"{PUBLISHED_REPO}-traj-energies" if place.name.startswith("data/") else PUBLISHED_REPO
            download = ("hf", "download", repo, place.name, "--repo-type", "dataset", "--force-download")
            return f"run {command(*download, '--local-dir', place.home)}"
        case Form.GIT_CLONE | Form.LFS_POINTER:
            return f"run {command(*git, 'pull')} and {command(*git, 'lfs', 'pull')}"
        case Form.LFS_OBJECT:
            return f"run {command(*git, 'pull')}, then {command(*git, 'lfs', 'prune')} to drop old versions"
        case Form.FILE:
            return f"make it again, while online, from {LOAD}"
    return None


def _delete(place: Origin) -> str:
    if place.form == Form.ARROW_CACHE:
        what = f"the folder {place.home}"
    else:
        what = "it and the links to it" if place.form in (Form.HUB_BLOB, Form.SHARED_BLOB) else "it"
    return f"if you can do without it, delete {what}; then, while online, run {LOAD}"
