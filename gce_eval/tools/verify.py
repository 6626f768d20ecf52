"""`gce-eval verify`: check embedding files against their manifest.csv."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

from gce_eval.terminal import say, show_table
from gce_eval.tools.manifest_csv import MANIFEST, disagreement, read_manifest
from schemas import CannotRun
from schemas.errors import listed
from schemas.sources import is_hub_id
from schemas.sources.hub.repo import pin
from schemas.support.progress import showing_progress


def verify_files(source: str, task: str | None, model: str | None) -> bool:
    """Print a report on the files of this task and model, or on all files. Return whether they all agree."""
    fetch = _hub_files(source) if is_hub_id(source) else _local_files(Path(source))
    if not (manifest := fetch(MANIFEST)).is_file():
        raise CannotRun(f"there is no {MANIFEST} in {source}")
    entries = read_manifest(manifest)
    chosen = [
        entry
        for entry in entries
        if (task or entry.task).lower() == entry.task.lower()
        and (model or entry.model).lower() == entry.model.lower()
    ]
    if not chosen:
        groups = sorted({f"{entry.task}/{entry.model}" for entry in entries})
        raise CannotRun(f"the manifest has no file of that task and model, only {listed(groups)}")
    faults = []
    with showing_progress() as show:
        for done, entry in enumerate(chosen):
            show("Verifying", done, len(chosen))
            if cause := disagreement(entry, fetch(entry.path)):
                faults.append((entry, cause))
    totals = Counter(f"{entry.task}/{entry.model}" for entry in chosen)
    faulty = Counter(f"{entry.task}/{entry.model}" for entry, _ in faults)
    show_table(
        ("task/model", "files", "faulty"), ((name, str(n), str(faulty[name])) for name, n in totals.items())
    )
    for entry, cause in faults:
        say(f"{entry.path} (line {entry.line}): {cause}")
    say(f"{len(chosen) - len(faults):,} of {len(chosen):,} files agree with the manifest.")
    return not faults


def _local_files(source: Path) -> Callable[[str], Path]:
    if source.is_file():  # The user named the manifest itself, which may have any name.
        return lambda name: source if name == MANIFEST else source.parent / name
    return source.joinpath


def _hub_files(source: str) -> Callable[[str], Path]:
    repo = pin(source)

    def fetch(name: str) -> Path:
        # A file that the commit lacks must be reported as missing, whereas `fetch` would stop the command.
        lacking = repo.tree is not None and name not in repo.tree
        return repo.root / name if lacking else repo.fetch([name])[0]

    return fetch
